"""What a worker does when Temporal hands it a run."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from temporalio import activity
from temporalio.client import AsyncActivityCancelledError
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.service import RPCError

from retinue.core.errors import BusyError, NotFoundError, RunError, StoreError
from retinue.core.events import ModelCallCompletedEvent, StepCompletedEvent, ToolCallCompletedEvent
from retinue.engine.runner import Runner, service_of
from retinue.stores.base import RunFilter, RunRow
from retinue.stores.keys import Key, id_of, tenant_of

T = TypeVar("T")

log = logging.getLogger("retinue.temporal")

_ACTIVE = ("queued", "running")
_FINISHED_CALL = ModelCallCompletedEvent | ToolCallCompletedEvent | StepCompletedEvent


def _hand_back(why: str, seconds: float) -> ApplicationError:
    """`why` is shown in Temporal, so it never holds anything from the run."""
    delay = timedelta(seconds=seconds)
    return ApplicationError(why, type="HandedBack", next_retry_delay=delay, category=ApplicationErrorCategory.BENIGN)


@dataclass(frozen=True)
class Station:
    """What all of a worker's deliveries share. The runs use `loop`."""

    runners: Mapping[str, Runner[Any]]  # by their members' names; they share a database
    loop: asyncio.AbstractEventLoop
    healthy: Callable[[], bool]
    max_crashes: int


class Delivery:
    """One attempt at the activity. It lives on the Temporal worker's event loop."""

    def __init__(self, station: Station, run: Key) -> None:
        self._station = station
        self._runner = next(iter(station.runners.values()))  # until the run's row says whose it is
        self._service = service_of(self._runner)
        self._key, self._run_id, self._tenant = run, id_of(run), tenant_of(run)
        self._info = activity.info()
        # Kept in the heartbeat: how many calls had finished, and how many workers have taken the run since.
        tally: Sequence[int] = self._info.heartbeat_details or (0, 1)
        self._finished, self._takers = tally

    async def see_through(self) -> None:
        beating = asyncio.create_task(self._beat())
        try:
            await self._drive()
        except asyncio.CancelledError:
            # A stale worker, and one that is shutting down, are cancelled too. They must leave the run alone.
            if (details := activity.cancellation_details()) and details.cancel_requested:
                with suppress(NotFoundError):
                    await self._there(self._runner.cancel_async(self._run_id, tenant=self._tenant))
                raise
            raise self._give_back("The worker stopped.", 0.1) from None
        except ApplicationError:
            raise
        except Exception:
            log.exception("Run %r is handed back after a fault in the worker.", self._run_id)
            raise _hand_back("A fault in the worker; see its log.", 2) from None
        finally:
            beating.cancel()

    async def _beat(self) -> None:
        while True:
            await asyncio.sleep(0.5)  # the SDK sends one a second, and so always has one ready
            if self._station.healthy() and not activity.is_cancelled():
                activity.heartbeat(self._finished, self._takers)

    def _give_back(self, why: str, seconds: float) -> ApplicationError:
        activity.heartbeat(self._finished, 0)  # this is no crash
        return _hand_back(why, seconds)

    def _there(self, work: Coroutine[Any, Any, T]) -> Awaitable[T]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._station.loop))

    async def _drive(self) -> None:
        # Only Temporal's word that the last worker is gone justifies taking a run from an owner that seems alive.
        force = self._info.attempt > 1
        while True:
            try:
                row = await self._service.store.get(self._key)
                if row is None:
                    log.warning("Run %r is not in this worker's database. Is the server's another one?", self._run_id)
                if row is None or row.status not in _ACTIVE:
                    return
                await self._check_it_is_ours(row)
                if force and await self._keeps_crashing(row):
                    times = self._station.max_crashes
                    reason = f"Its worker died {times} time(s) in a row with no call finishing. It may be the cause."
                    await self._there(self._service.fail(self._key, reason))
                    return
                if force or not row.alive:
                    forced, force = force, False
                    if await self._attempt(forced):
                        return
            except BusyError:
                pass  # somebody else has it; stand by in case they drop it
            except StoreError as error:
                log.warning("Run %r waits for the database. %s", self._run_id, error)
            await asyncio.sleep(0.5)

    async def _check_it_is_ours(self, row: RunRow) -> None:
        if row.member not in self._station.runners:
            served = ", ".join(map(repr, self._station.runners))
            log.warning("Run %r is for %r, not %s. Give each its own task queue.", row.run_id, row.member, served)
            raise self._give_back("This worker serves another member.", 1)
        self._runner = self._station.runners[row.member]
        self._service = service_of(self._runner)
        if row.status == "queued" and row.session_id is not None:
            # To wait here would hold a place that the run ahead of it may need.
            store = self._service.store
            ahead = RunFilter(
                tenant=row.tenant,
                all_trials=True,
                session_id=row.session_id,
                statuses=("queued", "running"),
                managed=True,
                before=row.position,
            )
            if await store.runs(ahead, 1):
                session = await store.session(row.session_key)
                if session and session.open_run != row.run_id:
                    raise self._give_back("It waits for an earlier run of its session.", 0.25)

    async def _keeps_crashing(self, row: RunRow) -> bool:
        events = await self._there(self._runner.events_async(self._run_id, tenant=self._tenant)) if row.epoch else []
        finished = sum(isinstance(event, _FINISHED_CALL) for event in events)
        crashes = self._takers if finished == self._finished else 1
        try:
            # Awaited, unlike a heartbeat: it is on record before the run can kill us, and it fails if this delivery
            # is stale, as one is that reached a worker while it was frozen.
            handle = activity.client().get_async_activity_handle(task_token=self._info.task_token)
            await handle.heartbeat(finished, crashes + 1)
        except AsyncActivityCancelledError:
            pass  # the next heartbeat brings the reason
        except RPCError:
            raise _hand_back("Temporal did not confirm the delivery.", 0.1) from None
        self._finished, self._takers = finished, crashes + 1
        return crashes >= self._station.max_crashes

    async def _attempt(self, force: bool) -> bool:
        """Whether the run has come to rest."""
        stop = asyncio.Event()
        running = asyncio.ensure_future(self._there(self._run(force, stop)))
        running.add_done_callback(lambda _: running.cancelled() or running.exception())
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            if not ((details := activity.cancellation_details()) and details.cancel_requested):
                await self._wind_down(running, stop)
            raise

    async def _wind_down(self, running: asyncio.Future[bool], stop: asyncio.Event) -> None:
        # Temporal may have given us up only because it was slow itself. Stopping would waste the calls in flight,
        # and the epoch stops us anyway once another worker takes the run. So only a shutdown stops it.
        shutdown: asyncio.Future[Any] = asyncio.ensure_future(activity.wait_for_worker_shutdown())
        while not (running.done() or shutdown.done()):
            with suppress(asyncio.CancelledError):
                await asyncio.wait([running, shutdown], return_when=asyncio.FIRST_COMPLETED)
        shutdown.cancel()
        self._station.loop.call_soon_threadsafe(stop.set)
        await asyncio.wait([running])

    async def _run(self, force: bool, stop: asyncio.Event) -> bool:
        """On the runs' event loop. A run's own failure is in its journal, and is nothing for Temporal to retry."""
        try:
            attempt = await self._service.take(self._key, force=force)
            if attempt is None:
                return False
            stopping = asyncio.ensure_future(stop.wait())
            stopping.add_done_callback(lambda _: None if stopping.cancelled() else attempt.abandon())
            try:
                return (await attempt.wait()).status not in (*_ACTIVE, "interrupted")
            finally:
                stopping.cancel()
        except (BusyError, StoreError):
            raise
        except (RunError, NotFoundError):
            pass
        except Exception as error:  # it would go the same way on every worker
            row = await self._service.store.get(self._key)
            if row and row.status in _ACTIVE and not row.alive and not stop.is_set():
                await self._service.fail(self._key, f"{type(error).__name__}: {error}")
        return False
