"""Reads a list of {"role": ..., "content": ...} dicts, the form of OpenAI's API and most others, as messages."""

import base64
from typing import Any

from retinue.core.files import File
from retinue.core.jsonio import loads
from retinue.core.log import log
from retinue.core.messages import Message, ToolCall

_ROLES = ("system", "developer", "user", "assistant", "tool")
# Any other key may be data that a message would lose.
_KEYS = frozenset(
    {"role", "content", "name", "id", "type", "status", "tool_calls", "tool_call_id", "reasoning_content"}
)


def read_chat(value: object, *, warn_for: str | None = None) -> list[Message] | None:
    """None unless it is a conversation that ends with the user's message. `warn_for` names who gets it as JSON then."""
    if not (isinstance(value, list | tuple) and value and all(map(_looks_like_a_message, value))):
        return None
    try:
        if value[-1]["role"] != "user":
            raise ValueError("the last one is not the user's")
        tools: dict[str, str] = {}
        return [_message(item, tools) for item in value]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        if warn_for:
            reason = error if type(error) is ValueError else "one has a form that is not known"
            log.warning(
                "The input of %r looks like messages, but %s. It is sent as one message of JSON.", warn_for, reason
            )
        return None


def _looks_like_a_message(item: object) -> bool:
    return isinstance(item, dict) and item.get("role") in _ROLES and ("content" in item or "tool_calls" in item)


def _message(item: dict[str, Any], tools: dict[str, str]) -> Message:
    """`tools` gathers the tool's name for each call's id."""
    if unknown := [key for key, value in item.items() if key not in _KEYS and value not in (None, [])]:
        raise ValueError(f"one has the key {unknown[0]!r}")
    content = item.get("content") or ""
    parts = [content] if isinstance(content, str) else [_part(part) for part in content[:]]
    text = "\n".join(part for part in parts if isinstance(part, str))
    files = tuple(part for part in parts if isinstance(part, File))
    match item["role"]:
        case "assistant":
            calls = tuple(map(_call, item.get("tool_calls") or ()))
            tools.update({call.id: call.name for call in calls})
            return Message("assistant", text, tool_calls=calls)
        case "tool":
            return Message("tool", text, files=files, call_id=item["tool_call_id"], tool=tools[item["tool_call_id"]])
    # An input never replaces an agent's instructions, so a system message is a note in the conversation.
    return Message("user", text, files=files, note=item["role"] != "user")


def _call(item: dict[str, Any]) -> ToolCall:
    arguments = item["function"].get("arguments") or {}
    return ToolCall(
        str(item["function"]["name"]), {**(loads(arguments) if type(arguments) is str else arguments)}, str(item["id"])
    )


def _part(part: Any) -> str | File:
    if isinstance(part, str | File):
        return part
    if part["type"] in ("text", "input_text", "output_text"):
        return str(part["text"])
    if part["type"] not in ("image_url", "input_image"):
        raise ValueError(f"one has a part of type {part['type']!r}")
    url = part["image_url"] if isinstance(part["image_url"], str) else part["image_url"]["url"]
    head, is_inline, data = url.partition(";base64,")
    if is_inline and head.startswith("data:"):
        return File(media_type=head.removeprefix("data:"), data=base64.b64decode(data))
    import mimetypes

    return File(media_type=mimetypes.guess_type(url.partition("?")[0])[0] or "image/jpeg", url=url)
