"""Rebuilds what a model call was sent, from the journal."""

from collections.abc import Sequence

from retinue.core import events as e
from retinue.core.errors import NotFoundError
from retinue.core.messages import Message, ModelRequest
from retinue.engine.format.conversation import Conversation, opening
from retinue.engine.format.history import SessionView
from retinue.engine.format.inputs import said_instead
from retinue.engine.format.keys import BEFORE_RUN
from retinue.engine.format.records import Record, read_request
from retinue.stores.base import RunRow


def request_sent(row: RunRow, records: Sequence[Record], session: SessionView, seq: int) -> ModelRequest:
    records = [record for record in records if record.event.seq <= seq]
    if (
        not records
        or records[-1].event.seq != seq
        or not isinstance(call := records[-1].event, e.ModelCallStartedEvent)
    ):
        raise NotFoundError(f"The run {row.run_id!r} has no model call at {seq}.")
    whole = _conversation(row, records, session, call.run_id).messages
    parts = records[-1].sent
    messages = whole if parts is None else [m for part in parts for m in _expand(part, whole)]
    started = (r.event for r in reversed(records) if isinstance(r.event, e.ModelCallStartedEvent))
    alike = (s for s in started if (s.run_id, s.purpose) == (call.run_id, call.purpose))
    return ModelRequest(
        instructions=next(s.instructions for s in alike if s.instructions is not None), messages=messages
    )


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
