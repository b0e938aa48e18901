"""How an attempt ends in the store, and how a run that nobody is running gets closed."""

import time
from collections.abc import Sequence
from typing import Any

from retinue.core import events as e
from retinue.core.failures import Failure
from retinue.core.jsonio import dumps
from retinue.core.usage import NO_USAGE
from retinue.engine.journal import CRASH_GAP
from retinue.engine.past import Index
from retinue.engine.records import Decoder, Record, RunOutcome, TurnData, encode, place_of, read_request
from retinue.engine.sessions import SessionView
from retinue.engine.state import changed, changes
from retinue.stores.base import Ending, RunRow, Status

# A session's state is copied into each run's outcome only while it is this small, or storage would grow as a square.
SMALL_STATE = 1024


def committed_state(base: dict[str, Any], index: Index) -> dict[str, Any]:
    """The state that a run's finished steps leave."""
    writes = sorted(index.root.writes(), key=lambda write: write.tick)
    state: dict[str, Any] = changed({"state": base}, writes)["state"]
    return state


def ending_of(
    row: RunRow, records: Sequence[Record], status: Status, session: SessionView, state: dict[str, Any], *, close: bool
) -> tuple[Ending, RunOutcome]:
    outcome, turn = RunOutcome(turn=session.turns), TurnData()
    for record in records:
        event = record.event
        if type(event) is e.FailureContainedEvent:
            outcome.errors.append(event.error)
        elif type(event) is e.HandoffEvent and event.parent_run_id is None:
            turn.holders = {row.member: event.target}
    last = records[-1].event if records else None
    outcome.usage = getattr(last, "usage", None) or NO_USAGE
    if isinstance(last, e.RunCompletedEvent):
        outcome.output, outcome.shape = last.output, records[-1].shape
    elif isinstance(last, e.RunFailedEvent):
        outcome.error = last.error
    elif isinstance(last, e.RunPausedEvent):
        outcome.pending = list(last.pending)
    if row.session_id is not None and state is not session.state:
        turn.changes = changes(session.state, state)
    if row.session_id is None or not state or len(dumps(state)) <= SMALL_STATE:
        outcome.state = state
    else:
        outcome.changes = turn.changes
    return Ending(status=status, outcome=dumps(outcome), close=close, turn=dumps(turn)), outcome


def after_crash(records: Sequence[Record], index: Index, *, gap: int = CRASH_GAP) -> list[Record]:
    """The ends that a dead process left unwritten, children first."""
    seq, moment = (records[-1].event.seq + gap, records[-1].event.time) if records else (0, 0.0)
    unended: list[tuple[e.Event, type[e.Event], dict[str, Any]]] = [
        (event, e.CallInterruptedEvent, {}) for event in index.open_calls.values()
    ]
    for run in index.runs.values():
        if run.attempt:
            unended.append((run.attempt, e.RunCancelledEvent, {"reason": "interrupted", "usage": run.tally.usage()}))
    unended.sort(key=lambda item: -item[0].seq)
    return [
        Record(kind(*place_of(event), seq + count, moment, event.step, **fields))
        for count, (event, kind, fields) in enumerate(unended, 1)
    ]


def closing_records(row: RunRow, records: list[Record], failure: Failure | None) -> list[Record]:
    """The records that cancel or fail a run without running it: an attempt that does nothing else."""
    index = Index().catch_up(records)
    added = after_crash(records, index)
    seq = (added or records)[-1].event.seq if records else 0
    place = row.run_id, None, row.run_id, (row.member,), row.session_id, row.user_id, Decoder(row).metadata
    request, now = read_request(row.request), time.time()
    usage = index.root.run.tally.usage() if index.root.run else NO_USAGE
    input = None if records else request.input
    added.append(Record(e.RunStartedEvent(*place, seq + 1, now, kind=request.kind, input=input, resumed=bool(records))))
    if failure:
        return [*added, Record(e.RunFailedEvent(*place, seq + 2, now, error=failure, usage=usage))]
    return [*added, Record(e.RunCancelledEvent(*place, seq + 2, now, usage=usage))]


def closing(
    row: RunRow, records: list[Record], session: SessionView, failure: Failure | None = None, *, close: bool = True
) -> tuple[Ending, RunOutcome, list[Record]]:
    """End a run that is not running. A failed one stays failed, and any other is cancelled or given `failure`."""
    stays_failed = row.status == "failed" and failure is None
    added = [] if stays_failed else closing_records(row, records, failure)
    state = committed_state(session.state, Index().catch_up(records))
    status: Status = "failed" if failure or stays_failed else "cancelled"
    ending, outcome = ending_of(row, records + added, status, session, state, close=close)
    ending.entries = [encode(record) for record in added]
    return ending, outcome, added
