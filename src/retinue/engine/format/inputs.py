"""A run's input, as it is stored and as its member gets it."""

from typing import Any

from retinue.core.chat_dicts import read_chat
from retinue.core.classes import UnknownClass
from retinue.core.context import Callee
from retinue.core.errors import ConfigError
from retinue.core.jsonio import loads
from retinue.core.messages import Message
from retinue.core.objects import Unstorable
from retinue.core.validation import explain, validate
from retinue.core.values import freeze, thaw, thaw_as, to_json
from retinue.engine.format.conversation import MESSAGES, as_messages, opening
from retinue.engine.format.records import Record, RunRequest

# Other members pass their input on, or give it to the user's own code.
_CONVERSING = ("agent", "team", "handoff", "group_chat")


def freeze_input(input: object, member: Callee[Any]) -> tuple[Any, Any]:
    """Raises ConfigError."""
    if type(input) is str:
        return input, None
    try:
        messages = as_messages(input)
        if messages is None and member.input_type is None and getattr(member, "kind", None) in _CONVERSING:
            messages = read_chat(input, warn_for=member.name)
        if messages is None:
            return freeze(input)
        _check_messages(messages)
        return to_json(messages), MESSAGES
    except Unstorable as error:
        raise ConfigError(
            f"The input of {member.name!r} cannot be stored: {error}. Pass live objects and secrets as dependencies."
        ) from None


def _check_messages(messages: list[Message]) -> None:
    if messages[-1].role != "user":
        raise ConfigError("An input that is a list of messages must end with the user's.")
    waiting: list[str] = []
    for position, message in enumerate(messages):
        if message.role == "tool" and message.call_id in waiting:
            waiting.remove(message.call_id)
        elif message.role not in ("user", "assistant") or waiting:
            raise ConfigError(
                f"Message {position} of the input is out of place. Roles are user, assistant and tool, and each tool "
                "call is followed by exactly one result."
            )
        else:
            waiting = [call.id for call in message.tool_calls]


def said_instead(record: Record | None) -> Message | None:
    """The message that a run's `before_run` hooks put in its input's place."""
    if record is None or getattr(record.event, "result", None) is None:
        return None
    try:
        messages = as_messages(value := thaw(record.event.result, record.shape)) or read_chat(value)
    except (UnknownClass, ValueError):
        messages = None
    return (messages or opening(record.event.result, None))[-1]


def read_input(data: Any, shape: Any, member: Callee[Any]) -> Any:
    """Raises ConfigError if the input does not fit the member's `input_type`."""
    if shape == MESSAGES:
        last = opening(data[-1:], shape)[0]
        if last.files:
            return last
        data, shape = last.text, None
    wanted = member.input_type
    try:
        if wanted is None or type(data) is wanted:
            return thaw(data, shape)
        try:
            return thaw_as(data, shape, wanted)
        except ValueError:
            if not isinstance(data, str) or data.lstrip()[:1] not in ("{", "["):
                raise
            return validate(loads(data), wanted)  # JSON as text, as from a command line
    except (ValueError, UnknownClass) as error:
        cause = explain(error) if isinstance(error, ValueError) else error
        raise ConfigError(f"The input of {member.name!r} does not fit its type: {cause}.") from None


def answer_in(request: RunRequest) -> Any:
    """A new message, as the reply to a pending question."""
    return opening(request.input, request.shape)[-1].text
