"""How an attempt ends in the store, and how a run that nobody is running gets closed."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any

from retinue.core import events as e
from retinue.core.errors import RetinueError, RunError
from retinue.core.failures import Failure, describe, failure_of
from retinue.core.jsonio import dumps
from retinue.core.messages import ModelResponse, citations_for
from retinue.core.pauses import Request
from retinue.core.usage import NO_USAGE
from retinue.engine.execution.journal import CRASH_GAP
from retinue.engine.format.history import SessionView
from retinue.engine.format.records import Decoder, Record, RunOutcome, TurnData, encode, place_of, read_request
from retinue.engine.format.writes import difference
from retinue.engine.reading.reader import RunReader
from retinue.engine.reading.result import RunResult
from retinue.engine.replay.index import Index
from retinue.stores.base import Ending, Lease, RunRow, Status, Waits

# A session's state is copied into each run's outcome only while it is this small, or storage would grow as a square.
SMALL_STATE = 1024
_IN_OUTCOME = frozenset({e.FailureContainedEvent, e.ModelCallCompletedEvent, e.HandoffEvent})
WAKE_TOPIC = "wake"  # on the hub: a run may be due sooner than was known


def ending_of(
    row: RunRow, records: Sequence[Record], status: Status, session: SessionView, state: dict[str, Any], *, close: bool
) -> tuple[Ending, RunOutcome]:
    outcome, turn = RunOutcome(turn=session.turns), TurnData()
    citing: list[ModelResponse] = []
    for record in records:
        if type(event := record.event) not in _IN_OUTCOME:
            continue
        if type(event) is e.FailureContainedEvent:
            outcome.errors.append(event.error)
        elif type(event) is e.ModelCallCompletedEvent and event.response.citations and record.role == "public":
            citing.append(event.response)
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
    if citing:
        outcome.citations = citations_for(outcome.output, citing)
    if row.session_id is not None and state is not session.state:
        turn.changes = difference(session.state, state)
    if row.session_id is None or not state or len(dumps(state)) <= SMALL_STATE:
        outcome.state = state
    else:
        outcome.changes = turn.changes
    return Ending(status=status, outcome=dumps(outcome), close=close, turn=dumps(turn)), outcome


def waits_of(pending: Sequence[Request], mail_seen: int) -> Waits:
    return Waits(
        until=min((request.until for request in pending if request.until is not None), default=None),
        signals=[request.name for request in pending if request.name],
        approvers=[role for request in pending for role in request.approvers],
        person=any(request.is_for_person for request in pending),
        seen=mail_seen,
    )


def after_crash(records: Sequence[Record], index: Index, *, gap: int = CRASH_GAP) -> list[Record]:
    """An end for each call and run that a dead process left open, children first."""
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


def _closing_records(row: RunRow, records: list[Record], failure: Failure | None) -> list[Record]:
    """The records that cancel or fail a run without running it: an attempt that does nothing else."""
    index = Index().catch_up(records)
    added = after_crash(records, index)
    seq = (added or records)[-1].event.seq if records else 0
    place = row.run_id, None, row.run_id, (row.member,), row.session_id, row.user_id, Decoder(row).metadata, row.tenant
    request, now = read_request(row.request), time.time()
    usage = index.root.run.tally.usage() if index.root.run else NO_USAGE
    input = None if records else request.input
    added.append(Record(e.RunStartedEvent(*place, seq + 1, now, kind=request.kind, input=input, resumed=bool(records))))
    if failure:
        return [*added, Record(e.RunFailedEvent(*place, seq + 2, now, error=failure, usage=usage))]
    return [*added, Record(e.RunCancelledEvent(*place, seq + 2, now, usage=usage))]


async def close_run(
    reader: RunReader,
    lease: Lease,
    publish: Callable[[e.Event], None],
    cause: BaseException | None = None,
    *,
    resumable: bool = False,
) -> RunResult[Any]:
    """End a run without running it. It fails if there is a `cause` or it had failed before, and else is cancelled."""
    row, failure = lease.row, None
    if cause:
        error = RunError(describe(cause), path=(row.member,), run_id=row.run_id)
        error.__cause__ = cause
        failure = failure_of(error)
    async with holding(lease):
        records, session = await reader.records(row), await reader.session_of(row, journals=False)
        stays_failed = row.status == "failed" and failure is None
        added = [] if stays_failed else _closing_records(row, records, failure)
        state = Index().catch_up(records).committed_state(session.state)
        status: Status = "failed" if failure or stays_failed else "cancelled"
        ending, _ = ending_of(row, records + added, status, session, state, close=not resumable)
        ending.entries = [encode(record) for record in added]
    await lease.release(ending)
    for record in added:
        publish(record.event)
    return await reader.latest_result(row)


class holding:
    """Use a lease inside this, so that a failure gives the run back. A leaked lease blocks its session until exit."""

    def __init__(self, lease: Lease) -> None:
        self._lease = lease

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            with contextlib.suppress(RetinueError):
                await give_back(self._lease)


async def give_back(lease: Lease) -> None:
    """Release a lease and leave its run as it was. A lease that is already released is left alone."""
    await lease.release(Ending(status=lease.row.status))
