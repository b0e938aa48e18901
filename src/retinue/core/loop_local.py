"""A resource that belongs to an event loop, such as a connection pool."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class LoopLocal(Generic[T]):
    """One value for each event loop, closed when that loop shuts down, so that nobody has to close it."""

    def __init__(self, create: Callable[[], T], close: Callable[[T], Awaitable[object]]) -> None:
        self._create = create
        self._close = close
        self._held: dict[asyncio.AbstractEventLoop, tuple[T, AsyncGenerator[None, None]]] = {}

    async def get(self) -> T:
        loop = asyncio.get_running_loop()
        if loop not in self._held:
            for closed in [other for other in list(self._held) if other.is_closed()]:
                self._held.pop(closed, None)
            value = self._create()
            keeper = self._keep(loop, value)
            self._held[loop] = value, keeper
            await anext(keeper)
        return self._held[loop][0]

    async def close(self) -> None:
        """Close the running loop's value now."""
        if held := self._held.get(asyncio.get_running_loop()):
            await held[1].aclose()

    async def _keep(self, loop: asyncio.AbstractEventLoop, value: T) -> AsyncGenerator[None, None]:
        # A loop closes its unfinished async generators when it shuts down: the only such hook that asyncio has.
        try:
            yield
        finally:
            self._held.pop(loop, None)
            await self._close(value)
