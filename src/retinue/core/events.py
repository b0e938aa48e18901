"""One family of events for every member. All but the deltas are also the journal's entries."""

import re
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from retinue.core.failures import Failure
from retinue.core.files import File
from retinue.core.jsonio import dumps
from retinue.core.messages import Message, ModelResponse
from retinue.core.pauses import Request
from retinue.core.usage import NO_USAGE, Usage
from retinue.core.values import copy_json, to_json

Purpose = Literal["reply", "speaker", "summary", "other"]  # of a model call
ToolStatus = Literal["ok", "error", "denied", "failed", "unknown"]

_PLAIN = frozenset({str, int, float, bool, type(None)})


def _tag(name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", name.removesuffix("Event")).lower()


# A run keeps every event, and they are in no cycle, so `gc=False` spares the collector from going over them.
class Event(Struct, frozen=True, tag=_tag, omit_defaults=True, gc=False):
    """Something that happened in a tree.

    `seq` rises through the tree and across resumes, with gaps. `time` is in seconds since the epoch.
    `step` is an opaque key that the events of one call share within their run. On a run's own start and end, it is
    the key of the parent's step that called it; a step inside another has the outer key and "/" as its prefix.
    """

    run_id: str = ""
    parent_run_id: str | None = None
    root_run_id: str = ""
    path: tuple[str, ...] = ()
    session_id: str | None = None
    user_id: str | None = None
    metadata: dict[str, Any] | None = None
    tenant: str | None = None
    seq: int = 0
    time: float = 0.0
    step: str = ""

    @property
    def type(self) -> str:
        """The name in snake case, such as "run_completed"."""
        return str(self.__struct_config__.tag)

    def to_dict(self) -> dict[str, Any]:
        """Every field as JSON values, and `type`."""
        return {"type": self.type, **_fields(self)}

    def to_json(self) -> str:
        """`to_dict`, as one line of JSON."""
        return dumps(self.to_dict()).decode()


def _fields(struct: Struct) -> dict[str, Any]:
    fields = asdict(struct)
    for name in struct.__struct_fields__:
        if name[0] == "_":
            del fields[name]
        elif type(value := fields[name]) not in _PLAIN:  # checked here, as a server does this for every token
            fields[name] = public_json(value)
    return fields


def public_json(value: object) -> Any:
    """A value as JSON for people and other programs: no field is left out for having its default."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, Usage):
        return value.to_dict()
    if isinstance(value, list | tuple):
        return [public_json(item) for item in value]
    if isinstance(value, Struct) and type(value).__module__.startswith("retinue."):
        return _fields(value)
    return to_json(value)


class RunStartedEvent(Event, frozen=True, kw_only=True):
    """An attempt at a run began. A `resumed` one does not repeat the input."""

    kind: str
    input: Any = None
    resumed: bool = False


class RunCompletedEvent(Event, frozen=True, kw_only=True):
    """A run gave its output. `usage` covers the run and everything beneath it."""

    output: Any = None
    usage: Usage = NO_USAGE


class RunFailedEvent(Event, frozen=True, kw_only=True):
    """An attempt at a run failed. `error.path` says where the failure began."""

    error: Failure
    usage: Usage = NO_USAGE


class RunPausedEvent(Event, frozen=True, kw_only=True):
    """An attempt at a run ended to wait for the answers to `pending`, the requests at or beneath it."""

    pending: tuple[Request, ...] = ()
    usage: Usage = NO_USAGE


class RunCancelledEvent(Event, frozen=True, kw_only=True):
    """An attempt at a run was stopped. With the reason "interrupted", its process ended and the run can go on."""

    reason: Literal["cancelled", "interrupted"] = "cancelled"
    usage: Usage = NO_USAGE


class TextDeltaEvent(Event, frozen=True):
    """A piece of a model's reply. It is not stored."""

    text: str = ""


class ReasoningDeltaEvent(Event, frozen=True):
    """A piece of a model's reasoning. It is not stored."""

    text: str = ""


class PartialOutputEvent(Event, frozen=True):
    """As much of a typed output as the model has written, as JSON that is not validated yet. It is not stored."""

    output: Any = None


class TextResetEvent(Event, frozen=True):
    """The model call is starting over: drop the text and reasoning that it has streamed. It is not stored."""


class StateChangedEvent(Event, frozen=True):
    """The whole of `ctx.state`, soon after a change. Only a run with a `frontend` has it, and it is not stored."""

    state: dict[str, Any] = {}


class ModelCallStartedEvent(Event, frozen=True, kw_only=True):
    """A model was called. `instructions` is None if they are those of the run's last call with this purpose."""

    model: str
    provider: str
    purpose: Purpose = "reply"
    instructions: str | None = None


class ModelCallCompletedEvent(Event, frozen=True, kw_only=True):
    """A model replied. `routing` holds the positions of the tool calls that only pass the conversation on.

    `replaced_by` names the kind of hook that gave this response, if it is not the model's own.
    """

    response: ModelResponse
    purpose: Purpose = "reply"
    routing: tuple[int, ...] = ()
    replaced_by: Literal["before_model", "after_model"] | None = None

    @property
    def usage(self) -> Usage:
        """What this call used."""
        return self.response.usage


class ToolCallStartedEvent(Event, frozen=True, kw_only=True):
    """A tool began. A call that was denied, or whose arguments were wrong, completes without starting."""

    call_id: str
    tool: str
    arguments: dict[str, Any]


class ToolCallCompletedEvent(Event, frozen=True, kw_only=True):
    """A tool call got the result that the model sees.

    `status` is "ok", "error" (the model should correct it), "denied", "failed" (a contained failure) or "unknown".
    `changed_arguments` are those that an approver put in place of the model's.
    """

    call_id: str
    tool: str
    result: Any = None
    status: ToolStatus = "ok"
    files: tuple[File, ...] = ()
    changed_arguments: dict[str, Any] | None = None


class StepStartedEvent(Event, frozen=True, kw_only=True):
    """A `ctx.step` began. `arguments` is a preview: long values are cut short, and secrets are left out."""

    name: str
    arguments: dict[str, Any] | None = None


class StepCompletedEvent(Event, frozen=True, kw_only=True):
    """A `ctx.step` returned."""

    name: str
    result: Any = None


class CallFailedEvent(Event, frozen=True, kw_only=True):
    """A model call, tool call or step raised. `usage` is set if the model was paid for an unusable reply."""

    error: Failure
    usage: Usage | None = None


class CallInterruptedEvent(Event, frozen=True, kw_only=True):
    """A model call, tool call or step that had started was stopped, by a pause or else by a cancel."""

    paused: bool = False


class FailureContainedEvent(Event, frozen=True, kw_only=True):
    """A failure was reported, ignored, or caught by a workflow, and the run went on."""

    error: Failure
    action: Literal["report", "ignore", "caught"]


class InputRequestedEvent(Event, frozen=True, kw_only=True):
    """Something began to wait: for a person, a timer or a signal."""

    request: Request


class InputAnsweredEvent(Event, frozen=True, kw_only=True):
    """A request was answered. `approved` is None for a question or an `Outcome`; `value` is the reply or reason.

    `by` is the user id of whoever answered, if that is known. `arguments` are those that an approver changed a call to.
    A timer's end and a signal's value come this way too. `expired` says that nothing came in time. `reply_metadata` is
    that of a session's message which was the reply.
    """

    request_id: str
    approved: bool | None = None
    value: Any = None
    arguments: dict[str, Any] | None = None
    by: str | None = None
    expired: bool = False
    reply_metadata: dict[str, Any] | None = None


class MessageReceivedEvent(Event, frozen=True, kw_only=True):
    """The user sent the run a message as it worked. A `MessageEvent` follows if an agent reads it."""

    text: str


class MessageEvent(Event, frozen=True, kw_only=True):
    """A message that is neither a model's reply nor a tool's result joined the run's conversation."""

    message: Message


class HistoryCondensedEvent(Event, frozen=True, kw_only=True):
    """From here on the model sees `summary` in place of all but the last `kept` messages.

    `after_overflow` says that the model had refused a request as too long.
    """

    summary: str
    kept: int
    after_overflow: bool = False


class HistoryShortenedEvent(Event, frozen=True, kw_only=True):
    """From here on the model sees only so many `characters` of some messages, or with 0 a one-line stub.

    `handles` are the names by which it can read them whole.
    """

    handles: tuple[str, ...]
    characters: int
    after_overflow: bool = False


class HandoffEvent(Event, frozen=True, kw_only=True):
    """The conversation passed from one member to another."""

    source: str
    target: str


class UsageAddedEvent(Event, frozen=True, kw_only=True):
    """From `ctx.add_usage`: a tool or a hook paid for a call of its own, such as an embedder's."""

    usage: Usage


class CustomEvent(Event, frozen=True, kw_only=True):
    """From `ctx.emit`."""

    name: str
    data: Any = None


_PAYLOADS: dict[type[Event], str] = {
    RunStartedEvent: "input",
    ModelCallCompletedEvent: "response",
    ToolCallStartedEvent: "arguments",
    ToolCallCompletedEvent: "result",
    StepStartedEvent: "arguments",
    StepCompletedEvent: "result",
    InputRequestedEvent: "request",
    InputAnsweredEvent: "value",
    CustomEvent: "data",
}


def detached(event: Event) -> Event:
    """An event for a reader, who may redact it in place without changing what the run does or stores."""
    if (field := _PAYLOADS.get(type(event))) is None:
        return event
    if type(event) is InputAnsweredEvent and event.arguments:
        field = "arguments"
    value = copy = getattr(event, field)
    if type(value) is ModelResponse and value.tool_calls:
        copy = replace(value, tool_calls=[replace(c, arguments=copy_json(c.arguments)) for c in value.tool_calls])
    else:
        copy = replace(value, arguments=copy_json(value.arguments)) if type(value) is Request else copy_json(value)
    return event if copy is value else replace(event, **{field: copy})


RUN_ENDINGS = (RunCompletedEvent, RunFailedEvent, RunPausedEvent, RunCancelledEvent)
TRANSIENT = (StateChangedEvent, TextDeltaEvent, ReasoningDeltaEvent, PartialOutputEvent, TextResetEvent)
