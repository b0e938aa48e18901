"""The ways into a run. Each gets a lease and the session's turn, and then they all go the same way.

Whoever takes a lease uses it inside `holding`. One that leaked would block its run and its session until exit.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Mapping
from typing import Any

from retinue.core.errors import BusyError, ConfigError, NotFoundError, ReplayError, RetinueError
from retinue.core.events import RunPausedEvent, detached
from retinue.core.jsonio import dumps
from retinue.engine.attempt import Attempt
from retinue.engine.budget import Bounds
from retinue.engine.conversation import opening
from retinue.engine.following import follow, is_going, mailbox, poll_seconds, until_settled
from retinue.engine.inputs import answer_in, read_input
from retinue.engine.journal import Journal
from retinue.engine.past import Index
from retinue.engine.records import Record, RunRequest, decode, read_outcome, read_request
from retinue.engine.requests import answer_records
from retinue.engine.result import RunResult
from retinue.engine.state import current_writer
from retinue.stores.base import Ending, Entry, Lease, RunRow, SessionRow, session_topic

Result = RunResult[Any]


async def begin(attempt: Attempt, row: RunRow, request: RunRequest, entries: tuple[Entry, ...] = ()) -> Result:
    """A new run, or with `entries` a fork."""
    host = attempt.host
    away = attempt.background and host.workers is not None
    if row.session_id is None and not away:
        row.status = "running"
    lease = await host.store.create(row, own=not away or row.session_id is not None, entries=entries, eager=True)
    if isinstance(lease, RunRow):
        return await _rejoin(attempt, await host.find(row.run_id, row.user_id, strictly=True))
    if lease is None:
        return await host.dispatch(row)
    async with holding(lease):
        return await _proceed(attempt, lease, request, await host.records(lease) if entries else [], is_new=True)


async def _rejoin(attempt: Attempt, row: RunRow) -> Result:
    """The run id is taken, so this is a retry of the call that took it."""
    host, attempt.run_id = attempt.host, row.run_id
    if row.member != host.require_member().name:
        raise ConfigError(f"The id {row.run_id!r} is taken by a run of {row.member!r}. Choose another run_id.")
    if row.status in ("queued", "running") and not is_going(row):
        with contextlib.suppress(BusyError):
            return await resume(attempt, row.run_id, None, {}, {})
    if not (attempt.background or attempt.stop_as):
        watching = asyncio.create_task(_watch(attempt, row))
        attempt.wake = watching.cancel  # it is someone else's run, so a cancel ends only the watching
        try:
            await asyncio.wait([watching])
        finally:
            watching.cancel()
        if not watching.cancelled():
            watching.result()
        row = await host.find(row.run_id, None)
    return await host.result_of(row)


async def _watch(attempt: Attempt, row: RunRow) -> None:
    if reader := attempt.reader:
        async with contextlib.aclosing(follow(attempt.host.store, row, 0, attempt.host.owned)) as events:
            async for event in events:
                reader.put(event)
                await reader.room()
    await until_settled(attempt.host.store, row, attempt.host.owned)


async def resume(
    attempt: Attempt, run_id: str, user_id: str | None, answers: Mapping[str, Any], bounds: Bounds
) -> Result:
    host = attempt.host
    row = await host.find(run_id, user_id)
    attempt.run_id = row.run_id
    if row.closed:
        if row.status == "failed" or (answers and row.status == "cancelled"):
            raise ConfigError(
                f"The run {row.run_id!r} is {row.status} and closed, so it cannot go on. Fork it, or start anew."
            )
        if answers:  # a denial that comes too late must not look as if it had been heeded
            answer_records(Index().catch_up(decode(row, await host.store.read(row.run_id))), 0, answers)
        return await host.result_of(row)
    check_match(attempt, row)
    if row.managed and is_going(row) and host.managed:
        raise BusyError(f"The run {row.run_id!r} is already {row.status}.")
    lease = await host.store.claim(row.run_id, status="running")
    if lease.row.closed:
        await lease.release(Ending(status=lease.row.status))
        return await resume(attempt, run_id, user_id, answers, bounds)
    async with holding(lease):
        request = read_request(lease.row.request)  # another resume may have changed its limits meanwhile
        request.limits = {**request.limits, **bounds}
        return await _answer(attempt, lease, request, answers)


def check_match(attempt: Attempt, row: RunRow) -> RunRequest:
    host, request = attempt.host, read_request(row.request)
    member = host.require_member()
    if (row.member, request.kind) != (member.name, member.kind):
        raise ReplayError(
            f"The run {row.run_id!r} belongs to the {request.kind} {row.member!r}, "
            f"not to the {member.kind} {member.name!r}."
        )
    have = {*attempt.dependencies, *host.settings.dependencies}
    if missing := [name for name in request.dependencies if name not in have]:
        raise ConfigError(
            f"The run {row.run_id!r} was given the dependencies {', '.join(map(repr, missing))}. "
            "They are never stored, so pass them again in dependencies=."
        )
    return request


@contextlib.asynccontextmanager
async def holding(lease: Lease) -> AsyncIterator[None]:
    """If the block fails, give the run back as it was. A lease that has already been released is left alone."""
    try:
        yield
    except BaseException:
        with contextlib.suppress(RetinueError):
            await lease.release(Ending(status=lease.row.status))
        raise


async def _answer(
    attempt: Attempt, lease: Lease, request: RunRequest, answers: Mapping[str, Any], message: Lease | None = None
) -> Result:
    host = attempt.host
    records = await host.records(lease)
    journal = Journal(lease, records, lambda _: None)
    seen = journal.seq
    for record in (added := answer_records(journal.index(), seen, answers)):
        journal.add(record)
    await journal.commit()
    if journal.error:
        raise journal.error
    if message:  # a follower of the message goes on with this run, from where it was answered
        await message.release(Ending(status="completed", alias=lease.row.run_id, outcome=dumps(seen), close=True))
    for record in added:
        attempt.publish(detached(record.event))
    if attempt.background and (host.workers or (host.managed and not lease.row.managed)):
        await lease.release(Ending(status="queued", request=dumps(request), managed=True))
        if host.workers:
            return await host.dispatch(lease.row)
        lease = await host.store.claim(lease.row.run_id, status="running")
    async with holding(lease):
        return await _proceed(attempt, lease, request, records)


async def _proceed(
    attempt: Attempt, lease: Lease, request: RunRequest, records: list[Record], *, is_new: bool = False
) -> Result:
    host, row = attempt.host, lease.row
    away = is_new and attempt.background and host.workers is not None
    attempt.listen(lease)
    turn: SessionRow | Lease | None = None
    if row.session_id is not None:
        try:
            turn = await _take_turn(attempt, lease, request, patient=not away)
            if is_new and not isinstance(turn, Lease) and host.require_member().input_type is not None:
                read_input(request.input, request.shape, host.require_member())  # only now is it known to be no reply
        except BaseException as error:
            await _turn_away(attempt, lease, error, is_new)
            raise
    if isinstance(turn, Lease):
        attempt.run_id, attempt.metadata = turn.row.run_id, None
        try:
            async with holding(turn):
                asked, question = read_request(turn.row.request), read_outcome(turn.row.outcome).pending[0]
                asked.limits = {**asked.limits, **request.limits}
                return await _answer(attempt, turn, asked, {question.id: answer_in(request)}, lease)
        except RetinueError as error:
            if (message := await host.store.get(row.run_id)) and not message.alias:
                await _turn_away(attempt, lease, error, is_new)
            raise
    if away:
        await lease.release(Ending(status="queued"))
        return await host.dispatch(row)
    attempt.accept()
    session = await host.sessions.view(turn) if turn else host.outside_session(request)
    if attempt.stop_as == "cancelled":
        return await host.close(lease, attempt)
    if attempt.stop_as:
        await lease.release(Ending(status="queued" if row.session_id and not turn else "running"))
        return await host.result_of(await host.find(row.run_id, None))
    host.owned.add(row.run_id)
    try:
        return await attempt.execute(lease, request, records, session)
    finally:
        host.owned.discard(row.run_id)


async def _turn_away(attempt: Attempt, lease: Lease, error: BaseException, is_new: bool) -> None:
    """A run could not get its session. If its caller is here to be told, it is as if it had never been made."""
    host, unheard = attempt.host, attempt.background and (attempt.accepted is None or attempt.was_accepted)
    with contextlib.suppress(RetinueError):
        if is_new and not unheard:
            await lease.release(Ending(status="cancelled", close=True))
            await host.store.delete(run_id=lease.row.run_id)
        elif unheard and isinstance(error, BusyError | ConfigError | ReplayError):
            await host.close(lease, attempt, error)
        else:
            await lease.release(Ending(status=lease.row.status))


async def _take_turn(
    attempt: Attempt, lease: Lease, request: RunRequest, *, patient: bool
) -> SessionRow | Lease | None:
    """The session; or the lease on the run whose question this message answers; or None if it stopped waiting."""
    host, row = attempt.host, lease.row
    with mailbox(host.store, session_topic(row.session_id or "")) as box:
        attempt.wake = lambda: box([])
        while not attempt.stop_as:
            other = await lease.take_turn()
            if isinstance(other, SessionRow):
                return other
            if not other.alive and not (is_going(other) and host.managed):
                with contextlib.suppress(_Moved):
                    if answered := await _clear(attempt, other, request):
                        return answered
                continue
            if (caller := current_writer.get()) and caller.tree.row.run_id == other.run_id and not attempt.background:
                raise BusyError(
                    f"The run {other.run_id!r} would wait for its own session. Use ctx.call, or another session."
                )
            if not patient:
                return None
            attempt.accept()
            await box.wait(poll_seconds(other.run_id, host.owned))
    return None


class _Moved(Exception):
    """Someone else got to the run first."""


async def _clear(attempt: Attempt, other: RunRow, request: RunRequest) -> Lease | None:
    """Deal with a run that is in the way and that nobody is running: close it, or return its lease to answer it."""
    host, pending = attempt.host, read_outcome(other.outcome).pending if other.status == "paused" else []
    answers = [r.kind for r in pending] == ["question"] and other.member == host.require_member().name
    if not request.supersede and not answers and (pending or is_going(other)):
        what = ", ".join(f"{r.kind} {r.id}" for r in pending[:5]) or "a server or worker to take it up"
        raise BusyError(
            f"The session's run {other.run_id!r} is waiting for {what}. Resume it, or pass supersede=True to close it."
        )
    if answers := answers and not request.supersede:
        check_match(attempt, other)
        if opening(request.input, request.shape)[-1].files:
            raise ConfigError(
                f"The session's run {other.run_id!r} is waiting for a reply, which cannot carry files. "
                "Send text alone, or pass supersede=True to close that run."
            )
    elif (member := host.require_member()).input_type is not None:
        read_input(request.input, request.shape, member)  # a message that will be refused must close nothing
    try:
        lease = await host.store.claim(other.run_id, status="running" if answers else None)
    except (BusyError, NotFoundError):
        raise _Moved from None
    if lease.row.epoch != other.epoch + 1:
        await lease.release(Ending(status=lease.row.status))
        raise _Moved
    if answers:
        return lease
    async with holding(lease):
        last = [record.event for record in await host.records(lease)][-1:] if other.status == "running" else []
    if last and isinstance(last[0], RunPausedEvent) and last[0].parent_run_id is None:
        await lease.release(Ending(status="paused"))  # a resume died before it stored anything
        raise _Moved
    await host.close(lease)
    return None


async def take(attempt: Attempt, lease: Lease) -> Result:
    """Go on with a run that a server or a worker has claimed."""
    host = attempt.host
    async with holding(lease):
        try:
            request = check_match(attempt, lease.row)
            host.check(request.limits)
        except (ConfigError, ReplayError) as error:
            return await host.close(lease, attempt, error, final=False)
        return await _proceed(attempt, lease, request, await host.records(lease))
