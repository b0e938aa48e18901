"""What each API accepts: its official SDK's request types, and the rules about order that types cannot state."""

import json
import re
from collections import abc
from functools import cache
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from typing_extensions import NotRequired, Required, get_type_hints, is_typeddict  # noqa: UP035


def assert_valid(api, body):
    {"openai-chat": _chat, "openai-responses": _responses, "anthropic": _anthropic, "gemini": _gemini}[api](body)


@cache
def _hints(kind):
    return get_type_hints(kind, include_extras=True)


def fits(value, kind):
    """Stricter than pydantic: no unknown key, no coercion, and iterables are checked at once."""
    origin, arguments = get_origin(kind), get_args(kind)
    if kind in (Any, object):
        return True
    if origin in (Required, NotRequired, Annotated):
        return fits(value, arguments[0])
    if origin in (Union, UnionType):
        return any(fits(value, option) for option in arguments)
    if origin is Literal:
        return value in arguments
    if is_typeddict(kind):
        hints = _hints(kind)
        required = {name for name, hint in hints.items() if get_origin(hint) is Required}
        keys_fit = isinstance(value, dict) and required <= value.keys() <= hints.keys()
        return keys_fit and all(fits(item, hints[name]) for name, item in value.items())
    if origin is dict:
        return isinstance(value, dict) and all(fits(item, arguments[1]) for item in value.values())
    if origin in (list, abc.Iterable, abc.Sequence):
        return isinstance(value, list) and all(fits(item, arguments[0]) for item in value)
    return isinstance(value, (int | float) if kind is float else origin or kind)


def _chat(body):
    from openai.types.chat.completion_create_params import CompletionCreateParams

    # reasoning_content is DeepSeek's addition.
    messages = [{k: v for k, v in message.items() if k != "reasoning_content"} for message in body["messages"]]
    assert fits({**body, "messages": messages}, CompletionCreateParams), body
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
            continue
        assert not waiting
        assert message["content"] is not None or message["tool_calls"]
        for call in message.get("tool_calls", []):
            assert len(call["id"]) <= 40 and re.fullmatch(r"[\w-]+", call["function"]["name"])
            assert isinstance(json.loads(call["function"]["arguments"]), dict)
            waiting.append(call["id"])
    assert not waiting and messages[-1]["role"] != "assistant"


def _responses(body):
    from openai.types.responses.response_create_params import ResponseCreateParams

    assert fits(body, ResponseCreateParams), body
    items = body["input"]
    calls = [item["call_id"] for item in items if item.get("type") == "function_call"]
    assert calls == [item["call_id"] for item in items if item.get("type") == "function_call_output"]
    assert all(0 < len(id) <= 64 for id in calls)
    for item, following in zip(items, [*items[1:], {}], strict=True):
        assert item.get("type") != "reasoning" or "id" in following


def _anthropic(body):
    from anthropic.types.message_create_params import MessageCreateParams

    # The SDK has dropped the sampling options, which only older models take.
    assert fits({k: v for k, v in body.items() if k not in ("temperature", "top_p")}, MessageCreateParams), body
    turns = body["messages"]
    assert [turn["role"] for turn in turns] == ["user", "assistant"] * (len(turns) // 2) + ["user"]
    assert json.dumps(body).count('"cache_control"') <= 4
    waiting, seen = [], []
    for turn in turns:
        blocks = turn["content"]
        assert blocks and blocks[-1]["type"] != "thinking"
        assert all(block["text"].strip() for block in blocks if block["type"] == "text")
        assert [block.get("tool_use_id") for block in blocks[: len(waiting)]] == waiting
        assert all(block["type"] != "tool_result" for block in blocks[len(waiting) :])
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        seen += waiting
    assert all(re.fullmatch(r"[a-zA-Z0-9_-]+", id) for id in seen) and len(set(seen)) == len(seen)


def _gemini(body):
    from google.genai import types

    kinds = {
        "contents": types.Content,
        "systemInstruction": types.Content,
        "tools": types.Tool,
        "toolConfig": types.ToolConfig,
        "generationConfig": types.GenerationConfig,
    }
    for name, value in body.items():
        for item in value if isinstance(value, list) else [value]:
            kinds[name].model_validate_json(json.dumps(item))
    turns = body["contents"]
    assert turns[0]["role"] == turns[-1]["role"] == "user"
    waiting, role = [], None
    for turn in turns:
        parts = turn["parts"]
        assert parts and not role == turn["role"] == "model"
        answered = [part["functionResponse"]["name"] for part in parts if "functionResponse" in part]
        assert answered == waiting and len(answered) in (0, len(parts))
        calls = [part for part in parts if "functionCall" in part]
        assert not calls or calls[0]["thoughtSignature"]
        waiting, role = [part["functionCall"]["name"] for part in calls], turn["role"]
