"""Goes on with the paused runs that are due, and starts the runs of schedules that are.

A run is due when its timer or an expiry has passed, or when it has a signal or an answer that it waits for. Any number
of processes may do this at once: the run's lease decides which of them gets each run.
"""

import asyncio
import contextlib
import random
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from retinue.core.errors import BusyError, NotFoundError, RetinueError, RunError
from retinue.core.log import log
from retinue.engine.execution.settings import names_of
from retinue.engine.format.records import read_request
from retinue.engine.reading.following import mailbox
from retinue.engine.reading.result import RunResult
from retinue.engine.service.attempt import Attempt
from retinue.engine.service.endings import WAKE_TOPIC
from retinue.engine.service.service import RunService
from retinue.stores.base import RunRow
from retinue.stores.keys import Key
from retinue.stores.schedules import Schedules

AT_ONCE = 100
_POLL_SECONDS = 1.0  # for what other processes have stored
_BUSY_SECONDS = 0.05


class Waker:
    def __init__(self, service: RunService, dependencies: Mapping[str, Any], *, background: bool) -> None:
        self._service, self._store, self._names = service, service.store, names_of(service.require_member())
        self._dependencies, self._background = dependencies, background
        self._passed_over: set[Key] = set()

    async def wake_runs(self, now: float, limit: int) -> list[Attempt]:
        rows = await self._due(now, limit)
        random.shuffle(rows)  # so that processes do not all go for the same run first
        service, attempts = self._service, []
        for row in rows:
            if not self._background:  # one call of `wake` tries each run once
                self._passed_over.add(row.key)
            work = partial(service.admission.wake, row=row, now=now)
            attempts.append(service.attempt(row.run_id, work, self._dependencies, background=self._background))
        return attempts

    async def _due(self, now: float, limit: int) -> list[RunRow]:
        """Runs that cannot be woken stay due, so it looks past any number of them."""
        while True:
            most = limit + len(self._passed_over)
            found = [row for name in self._names for row in await self._store.due(name, now, most)]
            new = [row for row in found if row.key not in self._passed_over]
            if (rows := list(filter(self._can_wake, new))) or not new:
                return rows[:limit]

    def _can_wake(self, row: RunRow) -> bool:
        have = {*self._dependencies, *self._service.settings.dependencies}
        if missing := [name for name in read_request(row.request).dependencies if name not in have]:
            log.warning("The run %r is due, but needs the dependencies %s. Pass them to wake().", row.run_id, missing)
        if missing or row.trial:
            self._passed_over.add(row.key)
        return not (missing or row.trial)

    async def fire_schedules(self, now: float, limit: int) -> list[Attempt]:
        service, table, attempts = self._service, Schedules(self._store), []
        for schedule in [row for name in self._names for row in await table.due(name, now, limit)]:
            from retinue.engine.service.schedules import firing_of

            row, following = firing_of(schedule, now)
            row.managed = service.admission.managed
            # The run is stored before the schedule moves on, so that a crash in between loses no time.
            try:
                await self._store.create(row, own=False)
                if service.workers:
                    await service.workers._dispatch(row.key, 0, row.member)
                elif attempt := await service.take(row.key, force=False, dependencies=self._dependencies):
                    attempts.append(attempt)
            except BusyError:
                pass  # another process has fired it
            except NotFoundError as error:
                log.warning("The schedule %r could not start its run: %s", schedule.id, error)
            await table.advance(schedule, following)
        return attempts

    async def next_time(self, now: float) -> float:
        times = [await self._store.next_wake(name, now) for name in self._names]
        times += [await Schedules(self._store).next_time(name) for name in self._names]
        return min(filter(None, times), default=now + _POLL_SECONDS)


async def wake(service: RunService, dependencies: Mapping[str, Any]) -> list[RunResult[Any]]:
    """Run what is due now, and return the results. A run that fails is among them, and is not raised."""
    waker, now, results = Waker(service, dependencies, background=False), time.time(), list[RunResult[Any]]()

    async def finish(attempt: Attempt) -> None:
        try:
            await attempt.wait()
        except (BusyError, NotFoundError, RunError):
            pass  # another process has it, or its result has its failure
        except RetinueError as error:
            log.error("The run %r is due, but cannot go on: %s", attempt.run_id, error)
        if attempt.result:
            results.append(attempt.result)

    while attempts := [*await waker.fire_schedules(now, AT_ONCE), *await waker.wake_runs(now, AT_ONCE)]:
        await asyncio.gather(*map(finish, attempts))
    return results


async def keep_waking(service: RunService, room: Callable[[], int] = lambda: AT_ONCE) -> None:
    """For a server or a worker. `room()` is how many more runs it can take on. It goes on until it is cancelled."""
    waker = Waker(service, {}, background=True)
    with mailbox(service.store, WAKE_TOPIC, keeps=False) as box:
        while True:
            now, seconds = time.time(), _BUSY_SECONDS
            try:
                if (limit := min(room(), AT_ONCE)) > 0:
                    following = await waker.next_time(now)
                    if following <= now:  # only a schedule's time can be
                        await waker.fire_schedules(now, limit)
                    if attempts := await waker.wake_runs(now, limit):
                        await asyncio.gather(*map(_hand_over, attempts))
                    else:
                        seconds = min(max(following - time.time(), 0.001), _POLL_SECONDS)
            except Exception as error:  # the store may come back, and nobody is waiting to be told
                log.warning("Cannot wake the runs that are due: %s", error)
                seconds = _POLL_SECONDS
            await box.wait(seconds)


async def _hand_over(attempt: Attempt) -> None:
    with contextlib.suppress(BusyError, NotFoundError):  # another process has it
        await attempt.until_accepted()
