"""What a runner holds: its member, its rules, its store and the attempts that it has in flight."""

import asyncio
import contextlib
from functools import partial
from typing import Any, Protocol

from retinue.core.errors import BusyError, ConfigError, NotFoundError, RunError
from retinue.core.failures import describe, failure_of
from retinue.core.messages import ModelRequest
from retinue.engine import admission
from retinue.engine.attempt import Attempt
from retinue.engine.blocking import is_blocked
from retinue.engine.budget import Bounds
from retinue.engine.checks import check_tree
from retinue.engine.conversation import Conversation
from retinue.engine.endings import closing, committed_state
from retinue.engine.following import current
from retinue.engine.member import Member
from retinue.engine.options import as_id
from retinue.engine.past import Index
from retinue.engine.records import Record, RunRequest, decode, read_outcome, read_request
from retinue.engine.result import RunResult, status_of
from retinue.engine.sent import request_sent
from retinue.engine.sessions import Sessions, SessionView
from retinue.engine.state import changed
from retinue.engine.subscribers import Subscribers
from retinue.engine.tasks import THREAD_GRACE
from retinue.engine.tree import Settings
from retinue.stores.base import Ending, Lease, RunFilter, RunRow, Store

_RECOVERY_PAGE = 1000


class Workers(Protocol):
    """Runs background runs on other machines."""

    async def _dispatch(self, run_id: str, epoch: int, member: str, *, again: bool = False) -> None: ...
    async def _close(self) -> None: ...


class Host:
    def __init__(self, member: Member[Any] | None, settings: Settings, store: Store, workers: Workers | None) -> None:
        self.member, self.settings, self.store, self.workers = member, settings, store, workers
        self.managed = workers is not None  # something will take up its background runs if their owner dies
        self.one_off = False
        self.sessions = Sessions(store)
        self.subscribers = Subscribers()
        self.attempts: set[Attempt] = set()
        self.owned: set[str] = set()  # the runs that it is executing
        self._checked: set[bool] = set()
        self._acquired = False

    @property
    def in_flight(self) -> int:
        return len(self.attempts)

    def require_member(self) -> Member[Any]:
        if self.member is None:
            raise ConfigError("This runner has no member, so it can only inspect and manage runs. Give Runner one.")
        return self.member

    def check(self, bounds: Bounds) -> None:
        priced = bounds.get("cost", self.settings.bounds.get("cost")) is not None
        if priced not in self._checked:
            check_tree(self.require_member(), self.settings.model, self.settings.models, priced=priced)
            self._checked.add(priced)

    async def open(self) -> None:
        if not self._acquired:
            self._acquired = True
            for toolset in self.settings.toolsets:
                await toolset.open()

    async def find(self, run_id: str, user_id: str | None, *, strictly: bool = False) -> RunRow:
        """With no `user_id` the caller is trusted with any run, unless `strictly`."""
        as_id("user_id", user_id)
        row = await current(self.store, run_id) if isinstance(run_id, str) else None
        if row is None or ((strictly or user_id is not None) and row.user_id != user_id):
            raise NotFoundError(f"There is no run {run_id!r}.")
        return row

    async def records(self, lease: Lease) -> list[Record]:
        return decode(lease.row, await self.store.read(lease.row.run_id))

    def outside_session(self, request: RunRequest) -> SessionView:
        base = request.fork
        return SessionView(Conversation(base.messages), base.state, base.holders) if base else _NO_SESSION

    async def session_of(self, row: RunRow, *, journals: bool = True) -> SessionView:
        """What a run began from."""
        if row.session_id is None:
            return self.outside_session(read_request(row.request))
        turn = read_outcome(row.outcome).turn if row.closed else None
        return await self.sessions.before(row, turn, journals=journals)

    async def result_of(self, row: RunRow) -> RunResult[Any]:
        outcome = read_outcome(row.outcome)
        state = outcome.state or {}
        if status_of(row) == "interrupted":  # it stored no outcome, so only its journal knows how far it got
            index = Index().catch_up(decode(row, await self.store.read(row.run_id)))
            outcome.usage = index.root.run.tally.usage() if index.root.run else outcome.usage
            state = committed_state((await self.session_of(row, journals=False)).state, index)
        elif row.outcome and outcome.state is None:
            state = changed((await self.session_of(row, journals=False)).state, outcome.changes)
        member = self.member
        return RunResult(row, outcome, state, member.output_type if member and member.name == row.member else None)

    async def dispatch(self, row: RunRow) -> RunResult[Any]:
        if self.workers:
            await self.workers._dispatch(row.run_id, row.epoch, row.member)
        return await self.result_of(await self.find(row.run_id, None))

    async def close(
        self,
        lease: Lease,
        attempt: Attempt | None = None,
        cause: BaseException | None = None,
        *,
        final: bool = True,
    ) -> RunResult[Any]:
        """End a run without running it: as failed if there is a `cause`."""
        row, failure = lease.row, None
        if cause:
            error = RunError(describe(cause), path=(row.member,), run_id=row.run_id)
            error.__cause__ = cause
            failure = failure_of(error)
        async with admission.holding(lease):
            records, session = await self.records(lease), await self.session_of(row, journals=False)
            ending, _, added = closing(row, records, session, failure, close=final)
        await lease.release(ending)
        for record in added:
            (attempt.publish if attempt else self.subscribers.put)(record.event)
        return await self.result_of(await self.find(row.run_id, None))

    async def take(self, run_id: str, force: bool = True) -> Attempt | None:
        """Go on with a queued or running run here. None if it is neither."""
        row = await self.store.get(run_id)
        if row is None or row.status not in ("queued", "running"):
            return None
        lease = await self.store.claim(run_id, force=force, status="running")
        if lease.row.status not in ("queued", "running"):
            await lease.release(Ending(status=lease.row.status))
            return None
        attempt = Attempt(self, run_id, partial(admission.take, lease=lease), {})
        attempt.background = True
        attempt.begin()
        return attempt

    async def fail(self, run_id: str, message: str) -> None:
        row = await self.store.get(run_id)
        if row and row.status in ("queued", "running"):
            lease = await self.store.claim(run_id, force=True)
            if lease.row.status in ("queued", "running"):
                await self.close(lease, cause=RuntimeError(message), final=False)
            else:
                await lease.release(Ending(status=lease.row.status))

    async def recover(self) -> int:
        """Take up this member's managed runs that have no living owner."""
        where = RunFilter(member=self.require_member().name, statuses=("queued", "running"), managed=True)
        orphans: list[RunRow] = []
        while True:
            page = await self.store.runs(where, _RECOVERY_PAGE)
            orphans += [row for row in page if not row.alive]
            if len(page) < _RECOVERY_PAGE:
                break
            where.before = page[-1].position
        for row in reversed(orphans):
            with contextlib.suppress(BusyError, NotFoundError):
                if self.workers:
                    await self.workers._dispatch(row.run_id, row.epoch, row.member, again=True)
                else:
                    await self.take(row.run_id, force=False)
        return len(orphans)

    async def request_sent(self, run_id: str, seq: int, user_id: str | None = None) -> ModelRequest:
        row = await self.find(run_id, user_id)
        return request_sent(row, decode(row, await self.store.read(row.run_id)), await self.session_of(row), seq)

    async def drain(self, timeout: float | None) -> None:
        """Wait for the runs in flight, and after `timeout` seconds leave the rest to be resumed."""
        await self._wait(timeout)
        for attempt in list(self.attempts):
            attempt.abandon()
        await self._wait(2 * THREAD_GRACE)

    async def _wait(self, timeout: float | None) -> None:
        loop, delay = asyncio.get_running_loop(), 0.001
        deadline = None if timeout is None else loop.time() + timeout
        # Polled, because the attempts may be on other threads' loops, or on one that has stopped.
        while any(_can_advance(attempt) for attempt in list(self.attempts)):
            if deadline is not None and loop.time() >= deadline:
                return
            await asyncio.sleep(delay)
            delay = min(delay * 2, 0.05)

    async def release(self) -> None:
        """Deliver what is queued, and let go of every resource. The host opens them again if it is used again."""
        await self.subscribers.flush()
        if self._acquired:
            self._acquired = False
            for toolset in self.settings.toolsets:
                await toolset.close()
        if self.workers:
            await self.workers._close()
        await self.store.close()


def _can_advance(attempt: Attempt) -> bool:
    loop = attempt.task.get_loop() if attempt.task else None
    return loop is not None and loop.is_running() and not is_blocked(loop)


_NO_SESSION = SessionView()
