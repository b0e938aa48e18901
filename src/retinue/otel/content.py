"""The opt-in attributes, which hold what was said. Messages take the JSON form of the GenAI conventions."""

import contextlib
from collections.abc import Iterable
from typing import Any

import msgspec

from retinue.core import events
from retinue.core.errors import ConfigError
from retinue.core.events import Event, public_json
from retinue.core.files import File
from retinue.core.jsonio import as_text
from retinue.core.messages import Message, ModelRequest, ModelResponse
from retinue.core.objects import Unstorable
from retinue.otel.attributes import Values, finish_reason

_Json = dict[str, Any]
_MESSAGE_FIELDS = frozenset(Message.__struct_fields__)


def of(event: Event, request: ModelRequest | None) -> Values:
    match event:
        case events.RunStartedEvent() if not event.resumed:
            return {"gen_ai.input.messages": _input(event.input)}
        case events.RunCompletedEvent():
            output = {"role": "assistant", "parts": [_value(event.output)], "finish_reason": "stop"}
            return {"gen_ai.output.messages": [output]}
        case events.ModelCallStartedEvent() if request:
            tools = [
                {"type": "function", "name": tool.name, "description": tool.description, "parameters": tool.parameters}
                for tool in request.tools
            ]
            return {
                "gen_ai.system_instructions": [_value(request.instructions)] if request.instructions else None,
                "gen_ai.input.messages": [_message(message) for message in request.messages],
                "gen_ai.tool.definitions": tools or None,
            }
        case events.ModelCallCompletedEvent(response=response):
            output = {"role": "assistant", "parts": _parts(response), "finish_reason": finish_reason(response)}
            return {"gen_ai.output.messages": [output]}
        case events.ToolCallStartedEvent():
            return {"gen_ai.tool.call.arguments": _text(event.arguments)}
        case events.ToolCallCompletedEvent() if event.status == "ok":
            return {"gen_ai.tool.call.result": _text(event.result)}
        case events.InputRequestedEvent():
            return {"retinue.request.question": event.request.question}
        case events.CustomEvent():
            return {"retinue.data": _text(event.data)}
    return {}


def _input(value: object) -> list[_Json]:
    """An input of messages or files comes here as its messages' JSON."""
    with contextlib.suppress(msgspec.ValidationError, ConfigError):
        if (
            isinstance(value, list)
            and value
            and all(isinstance(item, dict) and item.keys() <= _MESSAGE_FIELDS for item in value)
        ):
            return [_message(message) for message in msgspec.convert(value, list[Message])]
    return [{"role": "user", "parts": [_value(value)]}]


def _message(message: Message) -> _Json:
    if message.role == "tool":
        parts = [{"type": "tool_call_response", "id": message.call_id, "response": message.text}]
    else:
        parts = _parts(message)
    named = {"name": message.author} if message.author else {}
    return {"role": message.role, "parts": [*parts, *map(_value, message.files)], **named}


def _parts(said: Message | ModelResponse) -> list[_Json]:
    # A reasoning item's `data` is private to its provider.
    reasoning: Iterable[_Json] = ({"type": "reasoning", "content": item.text} for item in said.reasoning if item.text)
    calls = ({"type": "tool_call", "id": c.id, "name": c.name, "arguments": c.arguments} for c in said.tool_calls)
    return [*reasoning, *([_value(said.text)] if said.text else []), *calls]


def _value(value: object) -> _Json:
    if isinstance(value, File):
        # Only its type: the bytes would swamp a trace, and a URL may be signed.
        return {"type": "text", "content": f"[{value.media_type} file]"}
    return {"type": "text", "content": _text(value)}


def _text(value: object) -> str:
    try:
        return as_text(public_json(value))
    except Unstorable:
        return f"[{type(value).__name__}]"
