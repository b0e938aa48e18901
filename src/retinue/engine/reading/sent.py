"""Rebuilds what a model call was sent, from the journal."""

from collections.abc import Sequence

from msgspec import Struct

from retinue.core import events as e
from retinue.core.errors import NotFoundError
from retinue.core.messages import Message, ModelRequest, ModelResponse
from retinue.engine.format.conversation import Conversation, opening
from retinue.engine.format.history import SessionView
from retinue.engine.format.inputs import said_instead
from retinue.engine.format.instructions import without_quotes
from retinue.engine.format.keys import BEFORE_RUN
from retinue.engine.format.offers import offered_tools
from retinue.engine.format.records import Record, read_request
from retinue.stores.base import RunRow


class Erased(Struct):
    """Messages that were sent, and that a deleted turn makes it impossible to show. They came before `position`."""

    position: int
    count: int | None  # None if an older journal cannot tell how many there were, or whether there were any


class SentRequest(ModelRequest, kw_only=True):
    """A request as it was sent, and any reply to it that the run did not use."""

    erased: Erased | None = None
    has_offer: bool = False  # older journals did not keep the tools and the output schema
    unused_reply: ModelResponse | None = None  # it was cut off or refused, or a hook replaced or rejected it


def request_sent(
    row: RunRow, records: Sequence[Record], session: SessionView, seq: int, intact: SessionView | None = None
) -> SentRequest:
    """If an earlier turn has been deleted, `intact` is the part of the session that came after the last such turn."""
    earlier = [record for record in records if record.event.seq <= seq]
    if not earlier or (call := earlier[-1].event).seq != seq or not isinstance(call, e.ModelCallStartedEvent):
        raise NotFoundError(f"The run {row.run_id!r} has no model call at {seq}.")
    messages, erased = _messages(row, earlier, session, intact)
    alike = [r for r in earlier if type(r.event) is type(call) and r.event.purpose == call.purpose]
    told = [r for r in alike if r.event.run_id == call.run_id and r.event.instructions is not None]
    offers = [record.offer for record in alike if record.offer and record.event.path == call.path]
    return SentRequest(
        instructions=without_quotes(quoting, session.state)
        if (quoting := told[-1].quoting)
        else told[-1].event.instructions,
        messages=messages,
        tools=offered_tools(offers),
        tool_choice=offers[-1].tool_choice if offers else None,
        output_schema=offers[-1].output_schema if offers else None,
        erased=erased,
        has_offer=bool(offers),
        unused_reply=_unused_reply(call, records[len(earlier) :]),
    )


def _messages(
    row: RunRow, records: Sequence[Record], session: SessionView, intact: SessionView | None
) -> tuple[list[Message], Erased | None]:
    """Slices count from the conversation's end, so one that passes a deleted turn would now find other messages."""
    call, length = records[-1], records[-1].conversation_length
    whole = _conversation(row, records, session, call.event.run_id).shown
    if intact is None and length is not None and row.session_id is None:
        intact = SessionView()  # a fork, whose session may have lost a turn before it was made
    if intact is None or length == len(whole) or not _has_history(records, call.event.run_id):
        return (whole if call.sent is None else [m for part in call.sent for m in _expand(part, whole)]), None
    tail = _conversation(row, records, intact, call.event.run_id).shown
    if call.sent is None or call.sent == [(length, 0)]:  # all of it was sent, so all that is left of it was
        return whole, Erased(len(whole) - len(tail), length and length - len(whole))
    messages: list[Message] = []
    erased = None
    for part in call.sent:
        if isinstance(part, tuple) and (lost := part[0] - max(part[1], len(tail))) > 0:
            erased = erased or Erased(len(messages), 0)
            erased.count = (erased.count or 0) + lost
        messages += _expand(part, tail)
    return messages, erased


def _has_history(records: Sequence[Record], run_id: str) -> bool:
    """Whether the run's conversation began with the session's. A delegate's does not."""
    first = next(record for record in records if record.event.run_id == run_id)
    parent = first.event.parent_run_id
    return parent is None or (first.joins is not None and _has_history(records, parent))


def _unused_reply(call: e.ModelCallStartedEvent, later: Sequence[Record]) -> ModelResponse | None:
    reply = None
    for record in later:
        event = record.event
        if (event.run_id, event.step) != (call.run_id, call.step):
            continue
        if isinstance(event, e.ModelCallStartedEvent):
            break  # the next attempt
        if isinstance(event, e.ModelCallCompletedEvent) and record.role == "public":
            return reply if event.replaced_by == "after_model" else None
        reply = reply or (event.response if record.role == "draft" else record.unusable_reply)
    return reply


def _expand(part: tuple[int, int] | Message, whole: list[Message]) -> list[Message]:
    return [part] if isinstance(part, Message) else whole[max(len(whole) - part[0], 0) : max(len(whole) - part[1], 0)]


def _conversation(row: RunRow, records: Sequence[Record], session: SessionView, run_id: str) -> Conversation:
    position, first = next((i, record) for i, record in enumerate(records) if record.event.run_id == run_id)
    start = first.event
    hooked = [r for r in records if (r.event.run_id, r.event.step) == (run_id, BEFORE_RUN)]
    instead = said_instead(hooked[-1] if hooked else None)
    if first.joins:
        conversation = _conversation(row, records[:position], session, start.parent_run_id)
        conversation.close()
        if first.joins == "hears":
            conversation = conversation.heard_by(start.path[-1])
        if instead:
            conversation.replace_latest(instead)
    else:
        is_root = start.parent_run_id is None
        conversation = session.conversation.copy() if is_root else Conversation()
        *before, said = opening(start.input, read_request(row.request).shape if is_root else first.shape)
        conversation.messages += [*before, instead or said]
    speakers = {run_id, *(r.event.run_id for r in records if r.joins == "shares" and r.event.parent_run_id == run_id)}
    conversation.absorb(record for record in records[position:] if record.event.run_id in speakers)
    return conversation
