"""The ways into a run: `begin`, `resume`, `fork` and `take_over`.

Each gets the run's *lease*, which is the right to write its journal, and then its session's turn. From there they all
go the same way, through `_proceed`.
"""

import contextlib
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from msgspec.structs import replace

from retinue.core.callers import Caller
from retinue.core.errors import BusyError, ConfigError, ReplayError, RetinueError
from retinue.core.events import detached
from retinue.core.jsonio import dumps
from retinue.core.limits import size_limit
from retinue.core.objects import Unstorable
from retinue.core.quotas import Quota
from retinue.core.sizes import is_larger
from retinue.core.values import to_json
from retinue.engine.budget import Bounds
from retinue.engine.execution.checks import check_tree
from retinue.engine.execution.execution import Environment
from retinue.engine.execution.plugins import Workers
from retinue.engine.execution.settings import Runnable, names_of
from retinue.engine.format.inputs import answer_in, read_input
from retinue.engine.format.records import Record, RunOutcome, RunRequest, read_request
from retinue.engine.reading.following import is_active
from retinue.engine.reading.inbox import check_visible
from retinue.engine.reading.reader import RunReader, no_run, session_of_request
from retinue.engine.reading.result import RunResult
from retinue.engine.reading.scope import Scope
from retinue.engine.replay.recording import recorded_calls
from retinue.engine.service.answering import Answering
from retinue.engine.service.answers import Answer
from retinue.engine.service.attempt import Attempt
from retinue.engine.service.endings import close_run, give_back, holding
from retinue.engine.service.forks import copy_of, detach, entries_until
from retinue.engine.service.guard import MessageGuard
from retinue.engine.service.turns import Turns, check_can_resume, question_of
from retinue.engine.service.watching import watch
from retinue.stores.base import Ending, Entry, Lease, RunRow, SessionRow

Result = RunResult[Any]


class Admission:
    def __init__(
        self, member: Runnable[Any], environment: Environment, reader: RunReader, workers: Workers | None
    ) -> None:
        self.member, self._settings, self._store = member, environment.settings, environment.store
        self._reader, self._workers, self._turns = reader, workers, Turns(member, environment, reader)
        self.managed = workers is not None  # something will take up its background runs if their owner dies
        self.guard = MessageGuard(member, self._settings)
        self._answering = Answering(member, self._store, self.guard)
        self._checked: set[bool] = set()

    def check_size(self, value: Any, bounds: Bounds) -> None:
        """Raises ConfigError for an input, a message or an answer that is too large. `bounds` are the call's own."""
        root = self.member._bounds if self.member else {}
        limit = size_limit("input_bytes", [{**self._settings.bounds, **bounds}, root])
        with contextlib.suppress(Unstorable):  # whoever stores it says why it cannot be
            if is_larger(to_json(value), limit):
                raise ConfigError(
                    f"The input is over the limit of {limit:,} bytes. Raise it with Limits(input_bytes=...)."
                )

    def check(self, bounds: Bounds) -> None:
        """Raises ConfigError if the member could not run under these limits."""
        priced = bounds.get("cost", self._settings.bounds.get("cost")) is not None
        priced = priced or (isinstance(quota := self._settings.quota, Quota) and quota.cost is not None)
        if priced not in self._checked and not self._settings.plugins:  # which may stand in for the models
            check_tree(self.member, self._settings.model, self._settings.models, priced=priced)
            self._checked.add(priced)

    async def begin(
        self, attempt: Attempt, row: RunRow, request: RunRequest, entries: tuple[Entry, ...] = ()
    ) -> Result:
        """A new run, or with `entries` a fork."""
        for_workers = attempt.background and self._workers is not None
        if row.session_id is None and not for_workers:
            row.status = "running"
        if self.guard.hooks and row.session_id is not None:
            await self._answering.guard_reply(attempt, row, request)
        own = not for_workers or row.session_id is not None
        lease = await self._store.create(row, own=own, entries=entries, eager=True)
        if isinstance(lease, RunRow):
            if (taken := await self._reader.latest(row)).user_id != row.user_id:
                raise no_run(row.run_id)
            return await self._rejoin(attempt, taken)
        if lease is None:
            return await self._dispatch(row)
        async with holding(lease):
            records = await self._reader.records(lease.row) if entries else []
            return await self._proceed(attempt, lease, request, records, is_new=True)

    async def fork(
        self, attempt: Attempt, source: str, at: int, scope: Scope, bounds: Bounds, tools: str | None
    ) -> Result:
        row = await self._reader.find(source, scope)
        request = check_can_resume(self.member, self._settings, attempt, row)
        entries = entries_until(at, row, await self._store.read(row.key))
        request.limits = {**request.limits, **bounds}
        if tools is not None:
            request.recording = recorded_calls(await self._reader.records(row)) if tools == "recorded" else None
        detach(request, await self._reader.session_of(row))
        return await self.begin(attempt, copy_of(row, attempt.run_id, request), request, entries)

    async def resume(
        self,
        attempt: Attempt,
        run_id: str,
        scope: Scope,
        answers: Mapping[str, Any],
        bounds: Bounds,
        by: Caller | None = None,
    ) -> Result:
        row = await self._reader.find(run_id, scope)
        if by:
            await check_visible(self._reader, row, by, answering=answers)
        attempt.run_id = row.run_id
        if not row.closed:
            check_can_resume(self.member, self._settings, attempt, row)
        elif row.status == "failed" or (answers and row.status == "cancelled"):
            raise ConfigError(
                f"The run {row.run_id!r} is {row.status} and closed, so it cannot go on. Fork it, or start anew."
            )
        # Before the claim, so that a refused answer leaves no trace on the run.
        records = await self._reader.records(row) if answers else []
        checked = await self._answering.check(attempt, row, records, answers, by) if answers else []
        if row.closed:
            return await self._reader.result_of(row)
        try:
            if row.managed and is_active(row) and self.managed:
                raise BusyError(f"The run {row.run_id!r} is already {row.status}.")
            lease = await self._store.claim(row.key, status="running")
        except BusyError:
            if checked and await self._answering.post(attempt, row, records, checked):
                return await self._resume_when_free(attempt, row, records[-1].event.seq, bounds)
            if not (checked and (await self._reader.latest(row)).closed):
                raise
            return await self.resume(attempt, run_id, scope, answers, bounds, by)
        if lease.row.closed:
            await give_back(lease)
            return await self.resume(attempt, run_id, scope, answers, bounds, by)
        async with holding(lease):
            request = read_request(lease.row.request)  # another resume may have changed its limits meanwhile
            request.limits = {**request.limits, **bounds}
            return await self._answer(attempt, lease, request, checked)

    async def wake(self, attempt: Attempt, row: RunRow, now: float) -> Result:
        """Go on with a run that was due. Raises BusyError if another process has got there first."""
        lease = await self._store.claim(row.key, status="running")
        async with holding(lease):
            if lease.row.status not in ("paused", "running") or lease.row.wake is None or lease.row.wake > now:
                raise BusyError(f"The run {row.run_id!r} has been woken already.")
            try:
                request = check_can_resume(self.member, self._settings, attempt, lease.row)
            except ReplayError as error:
                if not attempt.background:
                    raise
                return await close_run(self._reader, lease, attempt.publish, error, resumable=True)
            return await self._answer(attempt, lease, request, [])

    async def _resume_when_free(self, attempt: Attempt, row: RunRow, after: int, bounds: Bounds) -> Result:
        """Answers have been stored for a run that is busy. Go on with it once it stops, unless someone else does."""
        attempt.accept()
        while True:
            after = await watch(self._reader, attempt, row, after)
            row = await self._reader.latest(row)
            if attempt.stop_as or row.wake is None or row.wake > time.time():  # answers that are unread make it due
                return await self._reader.result_of(row)
            with contextlib.suppress(BusyError):
                return await self.resume(attempt, row.run_id, Scope(row.tenant), {}, bounds)

    async def take_over(self, attempt: Attempt, lease: Lease) -> Result:
        """Go on with a run that a server or a worker has claimed."""
        async with holding(lease):
            try:
                request = check_can_resume(self.member, self._settings, attempt, lease.row)
                self.check(request.limits)
            except (ConfigError, ReplayError) as error:
                return await close_run(self._reader, lease, attempt.publish, error, resumable=True)
            records = await self._reader.records(lease.row)
            for record in await self._answering.journal(attempt, lease, records) if records else ():
                attempt.publish(detached(record.event))
            return await self._proceed(attempt, lease, request, records)

    async def _rejoin(self, attempt: Attempt, row: RunRow) -> Result:
        """The run id is taken, so this is a retry of the call that took it."""
        attempt.run_id = row.run_id
        if row.member not in names_of(self.member):
            raise ConfigError(f"The id {row.run_id!r} is taken by a run of {row.member!r}. Choose another run_id.")
        if row.status in ("queued", "running") and not is_active(row):
            with contextlib.suppress(BusyError):
                return await self.resume(attempt, row.run_id, Scope(row.tenant), {}, {})
        if not attempt.background:
            await watch(self._reader, attempt, row, 0)
            row = await self._reader.latest(row)
        return await self._reader.result_of(row)

    async def _dispatch(self, row: RunRow) -> Result:
        if self._workers:
            await self._workers._dispatch(row.key, row.epoch, row.member)
        return await self._reader.latest_result(row)

    async def _answer(
        self,
        attempt: Attempt,
        lease: Lease,
        request: RunRequest,
        answers: list[Answer],
        reply: Lease | None = None,
    ) -> Result:
        """Store the answers, and go on. `reply` is the lease on a new run whose message turned out to be the answer."""
        records = await self._reader.records(lease.row)
        seen = records[-1].event.seq if records else 0
        if answers:
            await self._answering.post(attempt, lease.row, records, answers)
        added = await self._answering.journal(attempt, lease, records)
        if reply:  # whoever follows it goes on with this run, from where it was answered
            await reply.release(Ending(status="completed", alias=lease.row.run_id, outcome=dumps(seen), close=True))
        for record in added:
            attempt.publish(detached(record.event))
        if attempt.background and (self._workers or (self.managed and not lease.row.managed)):
            await lease.release(Ending(status="queued", request=dumps(request), managed=True))
            if self._workers:
                return await self._dispatch(lease.row)
            lease = await self._store.claim(lease.row.key, status="running")
        async with holding(lease):
            return await self._proceed(attempt, lease, request, records)

    async def _proceed(
        self, attempt: Attempt, lease: Lease, request: RunRequest, records: list[Record], *, is_new: bool = False
    ) -> Result:
        row, reader = lease.row, self._reader
        for_workers = is_new and attempt.background and self._workers is not None
        if self.guard.hooks:
            attempt.guard = partial(self.guard.check, row, dependencies=attempt.dependencies)
        await attempt.screen_early_messages()
        attempt.listen(lease)
        turn: SessionRow | Lease | None = None
        if row.session_id is not None:
            try:
                turn = await self._turns.take(attempt, lease, request, wait=not for_workers, managed=self.managed)
                if is_new and not isinstance(turn, Lease) and self.member.input_type is not None:
                    read_input(request.input, request.shape, self.member)  # only now is it known not to be a reply
            except BaseException as error:
                await self._refuse(attempt, lease, error, is_new)
                raise
        if isinstance(turn, Lease):
            return await self._reply(attempt, turn, lease, request, is_new)
        if for_workers:
            await lease.release(Ending(status="queued"))
            return await self._dispatch(row)
        if is_new and attempt.background and not (records or attempt.stop_as):  # so its caller need not read it back
            attempt.result = RunResult(replace(row, status="running"), RunOutcome(), {})
        attempt.accept()
        session = session_of_request(request)
        if turn and not request.fork:
            session = await reader.sessions.view(turn, self.member.history_needed)
        if attempt.stop_as == "cancelled":
            return await close_run(reader, lease, attempt.publish)
        if attempt.stop_as:
            await lease.release(Ending(status="queued" if row.session_id and not turn else "running"))
            return await reader.latest_result(row)
        reader.running_here.add(row.key)
        try:
            return await attempt.execute(self.member, lease, request, records, session, reader.sessions)
        finally:
            reader.running_here.discard(row.key)

    async def _reply(self, attempt: Attempt, asking: Lease, reply: Lease, request: RunRequest, is_new: bool) -> Result:
        """The new run's message answers a question of the session's paused run, which goes on in its place."""
        attempt.run_id, attempt.metadata, attempt.given = asking.row.run_id, None, request.given
        try:
            async with holding(asking):
                asked, question = read_request(asking.row.request), question_of(asking.row)
                assert question is not None
                asked.limits = {**asked.limits, **request.limits}
                by = None if reply.row.user_id is None else Caller(reply.row.user_id, tenant=reply.row.tenant)
                records, answer = await self._reader.records(asking.row), {question.id: answer_in(request)}
                checked = await self._answering.check(attempt, asking.row, records, answer, by, reply.row)
                return await self._answer(attempt, asking, asked, checked, reply)
        except RetinueError as error:
            if (row := await self._store.get(reply.row.key)) and not row.alias:
                await self._refuse(attempt, reply, error, is_new)
            raise

    async def _refuse(self, attempt: Attempt, lease: Lease, error: BaseException, is_new: bool) -> None:
        """A run could not get its session. If its caller is here to be told, it is as if it had never been made."""
        with contextlib.suppress(RetinueError):
            if is_new and attempt.has_caller:
                await lease.release(Ending(status="cancelled", close=True))
                await self._store.delete(run_id=lease.row.run_id, tenant=lease.row.tenant)
            elif not attempt.has_caller and isinstance(error, BusyError | ConfigError | ReplayError):
                await close_run(self._reader, lease, attempt.publish, error)
            else:
                await give_back(lease)
