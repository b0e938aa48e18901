import asyncio
import logging
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from datetime import timedelta
from typing import Any, NamedTuple

import temporalio.worker
from temporalio import activity
from temporalio.client import Client

from retinue.core.errors import ConfigError, RetinueError
from retinue.engine.execution.settings import names_of
from retinue.engine.runner import Runner, service_of
from retinue.engine.service.waking import keep_waking
from retinue.stores.base import RunFilter
from retinue.stores.memory import MemoryStore
from retinue.stores.sql.columns import unpack_key
from retinue.temporal.client import Temporal
from retinue.temporal.delivery import Delivery, Station
from retinue.temporal.workflow import ACTIVITY, RunWorkflow

log = logging.getLogger("retinue.temporal")

STALL_SECONDS = 120.0  # an event loop that is blocked for longer counts as a dead worker
_RECOVER_SECONDS = 15.0


class _Queue(NamedTuple):
    temporal: Temporal
    name: str
    runners: dict[str, Runner[Any]]  # by their members' names


def _by_queue(runners: list[Runner[Any]]) -> list[_Queue]:
    queues: dict[tuple[str, str, str], _Queue] = {}
    for runner in runners:
        temporal = service_of(runner).workers if isinstance(runner, Runner) else None
        if not isinstance(temporal, Temporal) or runner.member is None:
            raise ConfigError("A Worker needs a Runner(member, db=..., workers=Temporal(...)).")
        if isinstance(service_of(runner).store, MemoryStore):
            raise ConfigError("A Worker needs a db that other processes share, such as a postgresql:// URL.")
        for member in names_of(runner.member):  # a run stays on the queue of the name that it was stored under
            name = temporal._queue(member)
            queue = queues.setdefault((temporal.address, temporal.namespace, name), _Queue(temporal, name, {}))
            if queue.runners.setdefault(member, runner) is not runner:
                raise ConfigError(f"A Worker was given two members named {member!r}. Rename one.")
    if not queues:
        raise ConfigError("A Worker needs at least one runner.")
    return list(queues.values())


class Worker:
    """Does the background runs of a `Runner(member, db=..., workers=Temporal(...))`, up to `max_runs` at once.

    It also takes a list of runners, each with a member of its own. `max_runs` is then for each task queue.
    When it is stopped, its runs get `drain_seconds` to finish. The rest go on at another worker.
    A run fails once `max_crashes` workers in a row have died with it, and none of its calls has finished meanwhile.
    """

    def __init__(
        self,
        runner: Runner[Any] | Sequence[Runner[Any]],
        *,
        max_runs: int = 100,
        drain_seconds: float = 20.0,
        max_crashes: int = 5,
    ) -> None:
        self._runners = list(runner) if isinstance(runner, Sequence) else [runner]
        self._queues = _by_queue(self._runners)
        if max_runs < 1 or max_crashes < 1 or not drain_seconds >= 0:
            raise ConfigError("max_runs and max_crashes must be at least 1, and drain_seconds at least 0.")
        self._max_runs = max_runs
        self._drain_seconds = drain_seconds
        self._max_crashes = max_crashes
        self._stopping = threading.Event()
        self._pulse = time.monotonic()

    def run(self) -> None:
        """Work until `stop()`, or, on the main thread, SIGINT or SIGTERM. A second signal ends the process."""
        asyncio.run(self._run_until_signalled())

    async def run_async(self) -> None:
        """Work until `stop()`, or until cancelled. The runs use this event loop."""
        for runner in self._runners:
            await service_of(runner).store.runs(RunFilter(), 1)  # a wrong db is reported now, not by every run
        clients = [await queue.temporal._client() for queue in self._queues]
        loop = asyncio.get_running_loop()
        ended: Future[None] = Future()

        # Temporal gets a loop of its own. If it shared the runs', a tool that blocks would stop every heartbeat.
        def poll() -> None:
            try:
                ended.set_result(asyncio.run(self._poll_all(clients, loop)))
            except BaseException as error:
                ended.set_exception(error)

        self._pulse = time.monotonic()
        chores = [asyncio.create_task(self._keep_pulse()), asyncio.create_task(self._keep_recovering())]
        chores += [asyncio.create_task(keep_waking(service_of(runner))) for runner in self._runners]
        threading.Thread(target=poll, name="retinue-temporal", daemon=True).start()
        polling = asyncio.wrap_future(ended)
        try:
            await asyncio.shield(polling)
        finally:
            self.stop()
            await asyncio.wait([polling])
            self._stopping.clear()
            for chore in chores:
                chore.cancel()

    def stop(self) -> None:
        """Take no more runs, and have `run` return. Any thread may call it."""
        self._stopping.set()

    async def _run_until_signalled(self) -> None:
        loop = asyncio.get_running_loop()

        def on_signal() -> None:
            log.info("Stopping. Runs in progress have %g seconds to finish.", self._drain_seconds)
            self.stop()
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)

        with suppress(RuntimeError):  # not the main thread, or no such signals here
            for number in (signal.SIGINT, signal.SIGTERM):
                loop.add_signal_handler(number, on_signal)
        await self.run_async()

    async def _poll_all(self, clients: list[Client], loop: asyncio.AbstractEventLoop) -> None:
        faults: list[RetinueError] = []

        async def poll(queue: _Queue, client: Client) -> None:
            try:
                await self._poll(queue, client, loop)
            except Exception as error:
                advice = "Check the namespace, and that the API key may use it."
                faults.append(queue.temporal._explain(error.__cause__ or error, advice))
                self.stop()

        await asyncio.gather(*map(poll, self._queues, clients))
        if faults:
            raise faults[0]

    async def _poll(self, queue: _Queue, client: Client, loop: asyncio.AbstractEventLoop) -> None:
        worker = temporalio.worker.Worker(
            client,
            task_queue=queue.name,
            workflows=[RunWorkflow],
            activities=[self._activity(queue, loop)],
            max_concurrent_activities=self._max_runs,
            # A cached workflow's next task waits ten seconds for the worker that has it, dead or not.
            max_cached_workflows=0,
            # A frozen worker's open polls each swallow a task until that times out, so there are few of them.
            activity_task_poller_behavior=temporalio.worker.PollerBehaviorSimpleMaximum(2),
            workflow_task_poller_behavior=temporalio.worker.PollerBehaviorSimpleMaximum(2),
            disable_eager_activity_execution=True,
            max_heartbeat_throttle_interval=timedelta(seconds=1),
            graceful_shutdown_timeout=timedelta(seconds=self._drain_seconds),
        )
        working = asyncio.create_task(worker.run())
        while not (working.done() or worker.is_running):
            await asyncio.sleep(0.01)
        if worker.is_running:
            members = ", ".join(map(repr, queue.runners))
            log.info("Waiting for runs of %s on task queue %r at %s.", members, queue.name, queue.temporal.address)
        while not (working.done() or self._stopping.is_set()):
            await asyncio.sleep(0.1)
        if not working.done():
            await worker.shutdown()
        await working

    def _activity(self, queue: _Queue, loop: asyncio.AbstractEventLoop) -> Callable[[str], Any]:
        station = Station(queue.runners, loop, self._healthy, self._max_crashes)

        @activity.defn(name=ACTIVITY)
        async def drive(packed_run_id: str) -> None:
            await Delivery(station, unpack_key(packed_run_id)).see_through()

        return drive

    def _healthy(self) -> bool:
        return time.monotonic() - self._pulse < STALL_SECONDS

    async def _keep_pulse(self) -> None:
        while True:
            await asyncio.sleep(1)
            if (late := time.monotonic() - self._pulse - 1) > 5:
                log.warning("No run could advance for %.0f seconds. Does an async tool make a blocking call?", late)
            self._pulse = time.monotonic()

    async def _keep_recovering(self) -> None:
        """A process can die between storing a run and handing it to Temporal."""
        while True:
            for runner in self._runners:
                try:
                    await service_of(runner).recover()
                except RetinueError as error:
                    log.warning("%s", error)
            await asyncio.sleep(_RECOVER_SECONDS)
