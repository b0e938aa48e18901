"""What a run adds to its session's conversation."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from retinue.core import events as e
from retinue.core.jsonio import as_text
from retinue.core.messages import Message
from retinue.engine.format import keys
from retinue.engine.format.conversation import Conversation, opening
from retinue.engine.format.inputs import said_instead
from retinue.engine.format.records import KINDS_WITH_CONVERSATION, Record, read_request
from retinue.stores.base import RunRow

_WORK = (
    e.ModelCallStartedEvent,
    e.ToolCallStartedEvent,
    e.StepStartedEvent,
    e.InputRequestedEvent,
    e.RunCompletedEvent,
)


def append_run_to_history(
    conversation: Conversation, row: RunRow, records: Sequence[Record], *, ended: bool = True
) -> None:
    """Add a root run's part to its session's conversation. What a guardrail stopped stays out of it."""
    own = {record.event.step: record for record in records if record.event.run_id == row.run_id}
    passed = keys.BEFORE_RUN in own and isinstance(own[keys.BEFORE_RUN].event, e.StepCompletedEvent)
    if not records or (keys.GUARDED in own and not passed):
        return
    if ended and not any(isinstance(record.event, _WORK) for record in records):
        return  # nothing acted on its input, and a guardrail may not have passed it
    request = read_request(row.request)
    *before, said = opening(request.input, request.shape)
    for message in [*before, said_instead(own.get(keys.BEFORE_RUN)) or said]:
        conversation.add(_without_files(message) if message.files and ended and _was_refused(records) else message)
    speakers = {row.run_id}
    for record in records:
        if record.joins == "shares" and record.event.parent_run_id == row.run_id:
            speakers.add(record.event.run_id)
    conversation.absorb(_without_futile_shrinking([r for r in records if r.event.run_id in speakers]))
    if request.kind not in KINDS_WITH_CONVERSATION and keys.CONVERSATION not in own:
        conversation.messages += _exchanges(records)
    if ended:
        conversation.close()
        last, answered = records[-1].event, conversation.messages[-1].role == "assistant"
        if not answered and isinstance(last, e.RunCompletedEvent) and last.output not in (None, ""):
            conversation.add(Message("assistant", as_text(last.output), row.member))
        conversation.messages += [Message("user", text) for _, text in unread_messages(records)]


def _was_refused(records: Sequence[Record]) -> bool:
    """Whether the run failed because a provider would not take its request, and no model ever replied."""
    last = records[-1].event
    refused = isinstance(last, e.RunFailedEvent) and last.error.kind in ("bad_request", "too_large")
    return refused and not any(type(record.event) is e.ModelCallCompletedEvent for record in records)


def _without_files(message: Message) -> Message:
    """A file that a provider cannot read or fetch would otherwise fail every later turn of the session too."""
    names = ", ".join(file.name or file.media_type for file in message.files)
    note = f"[Attachments were left out, because the request that had them was refused: {names}.]"
    return replace(message, text=f"{message.text}\n{note}".lstrip(), files=())


def _without_futile_shrinking(records: list[Record]) -> Iterator[Record]:
    """If a message could not be made to fit, later turns need not do without what was given up for it."""
    replies = (r.event for r in reversed(records) if type(r.event) is e.ModelCallCompletedEvent)
    last = next((event.seq for event in replies if event.purpose == "reply"), 0)
    return (r for r in records if r.event.seq <= last or not getattr(r.event, "after_overflow", False))


def _exchanges(records: Iterable[Record]) -> Iterator[Message]:
    """What a person was asked, replied and sent, for a run that keeps no conversation of its own."""
    asked: set[str] = set()
    for record in records:
        event = record.event
        if type(event) is e.InputRequestedEvent and event.request.question:
            asked.add(event.request.id)
            yield Message("assistant", event.request.question, event.path[-1])
        elif type(event) is e.InputAnsweredEvent and event.request_id in asked:
            yield Message("user", as_text(event.value))
        elif type(event) is e.MessageEvent and record.shape:
            yield event.message


def unread_messages(records: Iterable[Record]) -> list[tuple[str, str]]:
    """The messages that were sent in mid-run and that no agent has taken, each with its id."""
    waiting: dict[str, str] = {}
    for record in records:
        event = record.event
        if type(event) is e.MessageReceivedEvent:
            waiting[event.step.removeprefix(keys.RECEIVED)] = event.text
        elif type(event) is e.StepCompletedEvent and event.step.startswith(keys.RECEIVED):  # as format 1 has it
            waiting[event.name] = event.result
        elif type(event) is e.MessageEvent and record.shape:
            waiting.pop(record.shape, None)
    return list(waiting.items())


class SessionView(Struct):
    """A session as a run finds it. It is never changed once made, so runs on any thread can share it."""

    conversation: Conversation = field(default_factory=Conversation)
    state: dict[str, Any] = {}
    holders: dict[str, str] = {}  # by root member: who it last handed off to
    turns: int = 0
    revision: str = ""
    # If the conversation lacks the oldest turns, this reads their messages, and blocks while it does.
    read_oldest: Callable[[], list[Message]] | None = None
