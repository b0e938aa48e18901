"""A run's events, to iterate. A stream starts its run when it is first read, and leaving it early cancels the run."""

import asyncio
import weakref
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Generator, Iterator
from typing import Generic, Self

from retinue.core.blocking import background_loop, block_on, is_blocked
from retinue.core.context import Output
from retinue.core.errors import ConfigError
from retinue.core.events import Event
from retinue.engine.options import as_message
from retinue.engine.reading.result import RunResult
from retinue.engine.service.attempt import Attempt
from retinue.engine.tasks import wait_out

BUFFER = 1024  # events; past it, the run waits for its reader


class _Buffer:
    """Used only on the run's event loop."""

    def __init__(self, member_events: bool) -> None:
        self.events: deque[Event] = deque()
        self.full = False
        self._member_events = member_events
        self._arrival: asyncio.Future[None] | None = None
        self._room = asyncio.Event()

    def put(self, event: Event) -> None:
        if self._member_events or event.parent_run_id is None:
            self.events.append(event)
            if self._arrival:
                self.wake()
            elif len(self.events) >= BUFFER:
                self.full = True

    def wake(self, _: object = None) -> None:
        arrival, self._arrival = self._arrival, None
        if arrival and not arrival.done():
            arrival.set_result(None)

    async def room(self) -> None:
        while self.full:
            self._room.clear()
            await self._room.wait()

    def arrival(self, loop: asyncio.AbstractEventLoop) -> asyncio.Future[None]:
        """Call it once the buffer has been emptied."""
        if self.full:
            self.full = False
            self._room.set()
        self._arrival = loop.create_future()
        return self._arrival


class _Handle(Generic[Output]):
    def __init__(self, attempt: Attempt, member_events: bool) -> None:
        self._attempt = attempt
        self._buffer = attempt.reader = _Buffer(member_events)
        self._read = False
        weakref.finalize(self, attempt.cancel).atexit = False

    @property
    def run_id(self) -> str:
        """If the message answers a session's pending question, this becomes the id of the run that asked."""
        return self._attempt.run_id

    @property
    def result(self) -> RunResult[Output]:
        """The run's result, once the stream has ended."""
        attempt = self._attempt
        if attempt.result is None and attempt.error is None:
            raise ConfigError(
                "The stream has not ended. Iterate it to its end, or close it, before reading its result."
            )
        return attempt.result or attempt.outcome()

    def cancel(self) -> None:
        """Stop the run. The stream goes on to its RunCancelledEvent."""
        self._attempt.cancel()

    def send(self, text: str) -> None:
        """Give the agent that is talking with the user a message, at its next step."""
        text, attempt = as_message(text), self._attempt
        if not attempt.send_early(text):
            attempt.send(block_on(attempt.guard(text)) if attempt.guard else text)

    def _claim(self) -> None:
        if self._read:
            raise ConfigError("A stream can be iterated only once. Runner.events() reads a stored run again.")
        self._read = True

    def _begin(self) -> asyncio.Task[None]:
        if self._attempt.task is None:
            self._attempt.begin().add_done_callback(self._buffer.wake)
        return self._attempt.begin()

    async def _stop(self) -> None:
        self._attempt.cancel()  # one that was never read must not start later
        if (task := self._attempt.task) and await wait_out([task]):
            raise asyncio.CancelledError


class AsyncStream(_Handle[Output]):
    """Use it with `async for`. With `async with` as well, the run has stopped by the time that the block ends."""

    _own: AsyncIterator[Event] | None = None

    def __aiter__(self) -> AsyncIterator[Event]:
        if own := self._own:
            self._own = None
            return own
        self._claim()
        return self._events()

    async def __anext__(self) -> Event:
        self._own = aiter(self)
        return await anext(self._own)

    async def _events(self) -> AsyncGenerator[Event, None]:
        task, buffer, events = self._begin(), self._buffer, self._buffer.events
        loop = task.get_loop()
        try:
            while True:
                while events:
                    yield events.popleft()
                if task.done():
                    break
                await buffer.arrival(loop)
        finally:
            await self._stop()
        self._attempt.outcome()

    async def aclose(self) -> None:
        """Cancel the run if it is still going, and wait until it has stopped."""
        await self._stop()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._stop()


class Stream(_Handle[Output]):
    """Use it with `for`."""

    _own: Iterator[Event] | None = None

    def __iter__(self) -> Iterator[Event]:
        if own := self._own:
            self._own = None
            return own
        self._claim()
        return self._events()

    def __next__(self) -> Event:
        self._own = iter(self)
        return next(self._own)

    def _events(self) -> Generator[Event, None, None]:
        loop = background_loop()
        try:
            while batch := block_on(self._batch(), loop):
                yield from batch
        finally:
            self.close()
        self._attempt.outcome()

    async def _batch(self) -> list[Event]:
        task, events = self._begin(), self._buffer.events
        while not events and not task.done():
            await self._buffer.arrival(task.get_loop())
        batch = list(events)
        events.clear()
        return batch

    def close(self) -> None:
        """Cancel the run if it is still going, and wait until it has stopped."""
        self._attempt.cancel()
        if (task := self._attempt.task) and not task.done():
            loop = task.get_loop()
            # The collector may call this on the run's own loop, or after that loop has stopped.
            if loop.is_running() and asyncio._get_running_loop() is not loop and not is_blocked(loop):
                block_on(self._stop(), loop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
