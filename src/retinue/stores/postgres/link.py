"""A store's work happens on a thread with its own event loop.

That serves callers on any loop, and keeps the store's lock and signals going while a caller's loop is blocked.
"""

import asyncio
import threading
import time
import weakref
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from retinue.core.errors import RetinueError, StoreError
from retinue.stores.base import Entry
from retinue.stores.postgres.address import Address
from retinue.stores.postgres.backend import Backend
from retinue.stores.postgres.notices import ListeningHub
from retinue.stores.sql import threads
from retinue.stores.sql.lease import Leases

T = TypeVar("T")

IDLE_SECONDS = 30.0

# What a forked child inherits is kept, since finalizing it would act on the parent's event loop.
_inherited: list[object] = []


class Link:
    """Starts the thread when there is work, and ends it, with its connections, when there has been none for a while."""

    def __init__(self, address: Address, patience: float) -> None:
        self._address = address
        self._patience = patience
        self._reached = False
        self.hub = ListeningHub(self._on_watch)
        self._reset()
        threads.track(self)

    def _reset(self) -> None:
        self.leases = Leases()
        self._lock = threading.RLock()
        self._shift: _Shift | None = None
        self._shifts: weakref.WeakSet[_Shift] = weakref.WeakSet()  # with those that are still closing

    def submit(self, work: Callable[[Backend], Awaitable[T]]) -> asyncio.Future[T]:
        """The work is seen through even if the future is cancelled."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        with self._lock:
            shift = self._start()
            shift.jobs += 1
            shift.loop.call_soon_threadsafe(shift.spawn, self._do(shift, work, future))
        return future

    def announce(self, topic: str, entries: Sequence[Entry]) -> None:
        """Publish to other processes."""
        if shift := self._shift:
            shift.backend.published.append((topic, entries))
            if not shift.backend.announcing:
                shift.backend.announcing = True
                shift.call(shift.backend.has_published.set)

    async def close(self) -> None:
        if shift := self._shift:
            self.stop()
            # Leases that are still held keep it going: to end it would hand their runs to anyone.
            if not self.leases:
                await asyncio.to_thread(shift.thread.join, 5)

    def stop(self, wait: float = 0.0) -> None:
        """Takes no lock, because the garbage collector calls it."""
        if shift := self._shift:
            shift.exiting = bool(wait)
            shift.call(shift.stopping.set)
            if wait:
                shift.thread.join(wait)

    def before_fork(self) -> None:
        self._lock.acquire()

    def after_fork(self, *, child: bool) -> None:
        if not child:
            self._lock.release()
            return
        for shift in self._shifts:
            shift.backend.pool.disown()
            _inherited.append(shift)
        self._reset()

    def _on_watch(self) -> None:
        with self._lock:
            shift = self._start()
            shift.call(shift.backend.presence.wake.set)

    def _start(self) -> "_Shift":
        if self._shift is None:
            backend = Backend(self._address, self._patience, self.leases, self.hub)
            backend.pool.reached = self._reached
            shift = _Shift(backend, self._serve)
            shift.thread.start()
            self._shift = shift
            self._shifts.add(shift)
        return self._shift

    async def _do(self, shift: "_Shift", work: Callable[[Backend], Awaitable[T]], future: asyncio.Future[T]) -> None:
        result: object = StoreError(f"The connection to {self._address.name} was closed.")
        try:
            result = await work(shift.backend)
        except RetinueError as error:
            result = error
        except Exception as error:
            result = self._address.explain(error)
        finally:
            with self._lock:
                shift.jobs -= 1
            shift.worked = time.monotonic()
            shift.reply(future, result)

    async def _serve(self, shift: "_Shift") -> None:
        async with shift.backend.running():
            while True:
                if shift.stopping.is_set():
                    await asyncio.sleep(0.02)
                else:
                    with suppress(TimeoutError):
                        await asyncio.wait_for(shift.stopping.wait(), min(1.0, IDLE_SECONDS))
                due = shift.stopping.is_set() or time.monotonic() - shift.worked >= IDLE_SECONDS
                with self._lock:
                    if shift.exiting or (due and not (shift.jobs or self.leases or self._watching(shift))):
                        self._shift, self._reached = None, shift.backend.pool.reached
                        return
                if self.leases:
                    shift.stopping.clear()

    def _watching(self, shift: "_Shift") -> bool:
        return bool(self.hub.topics()) and not shift.stopping.is_set()


class _Shift:
    """One lifetime of the thread."""

    def __init__(self, backend: Backend, serve: Callable[["_Shift"], Any]) -> None:
        self.backend = backend
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self._run, args=(serve,), name="retinue-postgres", daemon=True)
        self.stopping = asyncio.Event()
        self.exiting = False
        self.jobs = 0
        self.worked = time.monotonic()
        self._tasks: set[asyncio.Task[None]] = set()
        self._replies: list[threads.Outcome] = []

    def _run(self, serve: Callable[["_Shift"], Any]) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(serve(self))

    def call(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # the loop has closed
            self.loop.call_soon_threadsafe(callback)

    def spawn(self, coroutine: Any) -> None:
        task = self.loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def reply(self, future: asyncio.Future[Any], result: object) -> None:
        if not self._replies:
            self.loop.call_soon(self._send_replies)
        self._replies.append((future, result))

    def _send_replies(self) -> None:
        replies, self._replies = self._replies, []
        threads.deliver(replies)
