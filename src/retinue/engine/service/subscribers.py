"""Callbacks that get every event of every run. Each has a queue of its own, so a slow one holds up nobody.

A queue is bounded by the size of its events. At half of the bound it takes no more deltas, and at the bound nothing.
"""

import asyncio
import concurrent.futures
import contextvars
import inspect
import threading
from collections import deque
from collections.abc import Callable
from typing import Any

from msgspec import Struct
from msgspec.structs import astuple

from retinue.core.blocking import block_on, is_blocked
from retinue.core.errors import ConfigError, NotFoundError
from retinue.core.events import TRANSIENT, Event
from retinue.core.hooks import can_take
from retinue.core.limits import is_number
from retinue.core.log import log
from retinue.tools.function import is_async

MAX_BACKLOG = 64 * 2**20  # bytes
_UNMEASURED = 32  # so many may wait without being measured, which spares a subscriber that keeps up
_EVENT_BYTES = 300  # without its text
_LINGER = 0.05  # seconds that an idle thread waits for more, so that a busy runner does not keep starting threads


def _size(event: Event) -> int:
    """Roughly, in bytes. The fields that every event has are shared with the others of its run."""
    size, values = _EVENT_BYTES, list(astuple(event)[len(Event.__struct_fields__) :])
    while values:
        value = values.pop()
        size += 8
        if isinstance(value, str | bytes):
            size += len(value)
        elif isinstance(value, dict):
            values += [*value, *value.values()]
        elif isinstance(value, list | tuple | Struct):
            values += astuple(value) if isinstance(value, Struct) else value
    return size


class _Subscriber:
    def __init__(self, name: str, callback: Callable[[Event], Any], max_backlog: int) -> None:
        self._name, self._callback, self._is_async = name, callback, is_async(callback)
        self._queue: deque[tuple[Event, int]] = deque()  # each with its size
        self._max_backlog, self._backlog, self._missed = max_backlog, 0, 0
        self._lock = threading.Lock()
        self._more = threading.Event()
        self._task: asyncio.Task[None] | None = None
        self.working: concurrent.futures.Future[None] | None = None

    def put(self, event: Event) -> None:
        with self._lock:
            if full := self._backlog >= self._max_backlog / (2 if isinstance(event, TRANSIENT) else 1):
                self._missed += 1
            else:
                size = _size(event) if len(self._queue) >= _UNMEASURED else 0
                self._backlog += size
                self._queue.append((event, size))
            if self.working is None:
                self._start()
        self._more.set()
        if full and self._missed == 1:
            log.error("The subscriber %r is too far behind, so it is missing events until it catches up.", self._name)

    def _take(self) -> Event:
        with self._lock:
            event, size = self._queue.popleft()
            self._backlog -= size
            missed = 0 if self._queue else self._missed
            self._missed -= missed
        if missed:
            log.error("The subscriber %r has caught up. It missed %d events.", self._name, missed)
        return event

    def _start(self) -> None:
        self.working = concurrent.futures.Future()
        self.working.set_running_or_notify_cancel()
        if self._is_async:
            self._task = asyncio.get_running_loop().create_task(self._deliver_async(), context=contextvars.Context())
            self._task.add_done_callback(self._task_ended)
        else:
            # Not a daemon, so a program that never closes its runner still delivers before it exits.
            threading.Thread(target=self._deliver, name="retinue-subscriber", daemon=False).start()

    def _rest(self, *, force: bool = False) -> bool:
        with self._lock:
            if (force or not self._queue) and self.working:
                self.working.set_result(None)
                self.working = None
            return self.working is None

    def _deliver(self) -> None:
        while True:
            self._more.clear()
            while self._queue:
                try:
                    if inspect.iscoroutine(result := self._callback(self._take())):
                        block_on(result)
                except BaseException:
                    log.exception("The subscriber %r raised.", self._name)
            if not self._more.wait(_LINGER) and self._rest():
                return

    async def _deliver_async(self) -> None:
        task = asyncio.current_task()
        while self._queue:
            try:
                await self._callback(self._take())
            except (Exception, asyncio.CancelledError) as error:
                if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
                    raise
                log.exception("The subscriber %r raised.", self._name)

    def _task_ended(self, task: asyncio.Task[None]) -> None:
        self._rest(force=True)
        if not task.cancelled():  # else the loop is closing, and the rest waits for the next event or for `close`
            self._resume()

    def _resume(self) -> None:
        with self._lock:
            if self._queue and self.working is None:
                self._start()

    async def flush(self) -> None:
        self._resume()
        while working := self.working:
            if self._task and (is_blocked(loop := self._task.get_loop()) or not loop.is_running()):
                return await self._deliver_async()  # its own task cannot, as after a sync `close` in async code
            await asyncio.wrap_future(working)
            self._resume()


class Subscribers:
    def __init__(self) -> None:
        self._by_id: dict[str, _Subscriber] = {}
        self._leaving: list[_Subscriber] = []
        self.current: tuple[_Subscriber, ...] = ()

    def add(self, name: str, callback: Callable[[Event], Any], max_backlog: int = MAX_BACKLOG) -> None:
        if not can_take(callback, 1):
            raise ConfigError(f"The subscriber {name!r} must be a function that takes an event.")
        if not (is_number(max_backlog) and max_backlog > 0):
            raise ConfigError(f"max_backlog= takes a whole number of bytes above 0, not {max_backlog!r:.40}.")
        subscriber = _Subscriber(name, callback, max_backlog)
        if self._by_id.setdefault(name, subscriber) is not subscriber:
            raise ConfigError(f"There is already a subscriber {name!r}. Unsubscribe it first, or use another id.")
        self.current = tuple(self._by_id.values())

    def remove(self, name: str) -> None:
        if (subscriber := self._by_id.pop(name, None)) is None:
            raise NotFoundError(f"There is no subscriber {name!r}.")
        self.current = tuple(self._by_id.values())
        self._leaving = [other for other in (*self._leaving, subscriber) if other.working]

    def put(self, event: Event) -> None:
        for subscriber in self.current:
            subscriber.put(event)

    async def flush(self) -> None:
        for subscriber in (*self.current, *self._leaving):
            await subscriber.flush()
