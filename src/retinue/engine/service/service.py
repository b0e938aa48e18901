"""Everything behind a `Runner`. The server, the workers and the testing kit use this too."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from retinue.core.blocking import is_blocked
from retinue.core.errors import BusyError, ConfigError, NotFoundError
from retinue.engine.contexts.context import StepContext
from retinue.engine.contexts.pattern import RunContext
from retinue.engine.execution.execution import Environment
from retinue.engine.execution.plugins import Workers
from retinue.engine.execution.settings import Runnable, Settings, names_of
from retinue.engine.reading.reader import RunReader
from retinue.engine.reading.result import RunResult
from retinue.engine.service.admission import Admission
from retinue.engine.service.attempt import Attempt
from retinue.engine.service.endings import close_run, give_back
from retinue.engine.service.management import Management
from retinue.engine.service.subscribers import Subscribers
from retinue.engine.tasks import THREAD_GRACE
from retinue.stores.base import Lease, RunFilter, RunRow, Status, Store
from retinue.stores.keys import Key

_RECOVERY_PAGE = 1000


class RunService:
    """With `one_off`, it closes itself after each attempt."""

    def __init__(
        self, member: Runnable[Any] | None, settings: Settings, store: Store, workers: Workers | None = None
    ) -> None:
        self.member, self.settings, self.workers = member, settings, workers
        self.one_off = False
        self.attempts: set[Attempt] = set()
        self.subscribers = Subscribers()
        self.use_store(store)

    def use_store(self, store: Store) -> None:
        """Only before its first run."""
        member, settings, workers, self.store = self.member, self.settings, self.workers, store
        self.reader = RunReader(store, member)
        self.management = Management(self.reader, self.subscribers.put, member, settings)
        self._environment = Environment(
            settings=settings,
            store=store,
            subscribers=self.subscribers,
            publish=self.subscribers.put,
            make_context=StepContext,
            make_pattern_context=RunContext,
        )
        self._admission = Admission(member, self._environment, self.reader, workers) if member else None

    @property
    def admission(self) -> Admission:
        if self._admission is None:
            raise ConfigError("This runner has no member, so it can only inspect and manage runs. Give Runner one.")
        return self._admission

    def require_member(self) -> Runnable[Any]:
        return self.admission.member

    @property
    def in_flight(self) -> int:
        return len(self.attempts)

    def manage(self) -> None:
        """Promise to call `recover`, so that background runs are taken up if their process dies."""
        if self._admission:
            self._admission.managed = True

    def attempt(
        self,
        run_id: str,
        work: Callable[[Attempt], Awaitable[RunResult[Any]]],
        dependencies: Mapping[str, Any],
        *,
        background: bool = False,
    ) -> Attempt:
        return Attempt(
            run_id,
            work,
            dependencies,
            environment=self._environment,
            in_flight=self.attempts,
            background=background,
            clean_up=self.close if self.one_off else None,
        )

    async def send(self, row: RunRow, text: str) -> None:
        """If this service has the run's member, its hooks see the message now. Otherwise the run's owner's do."""
        admission = self._admission if self.member and row.member in names_of(self.member) else None
        if admission:
            admission.check_size(text, {})
            text = await admission.guard.check(row, text, {})
        await self.management.send(row, text, is_checked=admission is not None)

    async def _claim_active(self, run: Key, force: bool, status: Status | None = None) -> Lease | None:
        row = await self.store.get(run)
        if row is None or row.status not in ("queued", "running"):
            return None
        lease = await self.store.claim(run, force=force, status=status)
        if lease.row.status in ("queued", "running"):
            return lease
        await give_back(lease)
        return None

    async def take(self, run: Key, force: bool = True, dependencies: Mapping[str, Any] | None = None) -> Attempt | None:
        """Go on with a queued or running run here. None if it is neither."""
        if (lease := await self._claim_active(run, force, "running")) is None:
            return None
        work = partial(self.admission.take_over, lease=lease)
        attempt = self.attempt(lease.row.run_id, work, dependencies or {}, background=True)
        attempt.begin()
        return attempt

    async def fail(self, run: Key, message: str) -> None:
        """Fail a queued or running run without running it. It can still be resumed."""
        if lease := await self._claim_active(run, True):
            await close_run(self.reader, lease, self.subscribers.put, RuntimeError(message), resumable=True)

    async def recover(self) -> int:
        """Take up this member's managed runs that have no living owner. Returns how many there were."""
        return sum([await self._recover(name) for name in names_of(self.require_member())])

    async def _recover(self, member: str) -> int:
        where = RunFilter(
            member=member,
            statuses=("queued", "running"),
            managed=True,
            all_tenants=True,
            all_trials=True,
        )
        where.prefer_ownerless = True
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
                    await self.workers._dispatch(row.key, row.epoch, row.member, again=True)
                else:
                    await self.take(row.key, force=False)
        return len(orphans)

    def leave_queued(self) -> None:
        """Give up the background runs that are waiting for their sessions. A server will take them up."""
        for attempt in list(self.attempts):
            if attempt.is_queued:
                attempt.abandon()

    async def drain(self, timeout: float | None, thread_grace: float = THREAD_GRACE) -> None:
        """Wait for the runs in flight, and after `timeout` seconds leave the rest to be resumed.

        A sync tool that is running then gets `thread_grace` seconds more.
        """
        await self._wait(timeout)
        for attempt in list(self.attempts):
            attempt.abandon(thread_grace)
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

    async def close(self) -> None:
        """Deliver what is queued, and let go of every resource. They are opened again if the service is used again."""
        await self.subscribers.flush()
        await self._environment.toolsets.close()
        if self.workers:
            await self.workers._close()
        await self.store.close()


def _can_advance(attempt: Attempt) -> bool:
    loop = attempt.task.get_loop() if attempt.task else None
    return loop is not None and loop.is_running() and not is_blocked(loop)
