"""The connections to one MCP server: one for each event loop, shared by every run on it."""

import asyncio
import contextlib
import importlib
import threading
from collections.abc import AsyncIterator
from typing import TYPE_CHECKING, Any

from retinue.core.loop_local import LoopLocal
from retinue.tools.mcp.endpoint import Endpoint

if TYPE_CHECKING:
    from mcp import types

    from retinue.tools.mcp.connection import Connection


class _Slot:
    """One event loop's connection, and those that it has replaced and that are still closing."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.loop = asyncio.get_running_loop()
        self._endpoint = endpoint
        self._connections: list[Connection] = []

    async def current(self) -> "Connection":
        if not self._connections:
            # The SDK takes most of a second to import, which would hold up every other run on this loop.
            await asyncio.to_thread(importlib.import_module, "retinue.tools.mcp.connection")
        from retinue.tools.mcp.connection import Connection

        if not self._connections or self._connections[-1].retired:
            self._connections = [old for old in self._connections if not old.task.done()]
            self._connections.append(Connection(self._endpoint))
        return self._connections[-1]

    def retire(self) -> None:
        for connection in self._connections:
            connection.retire()

    async def close(self) -> None:
        self.retire()
        # One that is in use serves a runner that has only just begun, and closes when its calls end.
        if idle := [connection.task for connection in self._connections if not connection.users]:
            await asyncio.wait(idle)


class Pool:
    """Connects when a tool is needed, and disconnects when the last runner closes or the loop ends."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._local = LoopLocal(self._open_slot, self._close_slot)
        self._slots: set[_Slot] = set()
        self._runners = 0
        self._lock = threading.Lock()

    def _open_slot(self) -> _Slot:
        self._slots.add(slot := _Slot(self._endpoint))
        return slot

    async def _close_slot(self, slot: _Slot) -> None:
        self._slots.discard(slot)
        await slot.close()

    def acquire(self) -> None:
        with self._lock:
            self._runners += 1

    async def release(self) -> None:
        with self._lock:
            self._runners -= 1
        for slot in self._slots.copy():
            if slot.loop.is_running():
                closing = asyncio.run_coroutine_threadsafe(self._close_if_unused(slot), slot.loop)
                # Bounded, because that loop may stop, or be blocked by the very call that is closing the runner.
                await asyncio.wait([asyncio.wrap_future(closing)], timeout=10)

    async def _close_if_unused(self, slot: _Slot) -> None:
        if self._runners <= 0:
            await slot.close()

    def abandon(self) -> None:
        """Nothing refers to the server any more. Called from any thread."""
        for slot in self._slots.copy():
            with contextlib.suppress(RuntimeError):  # the loop has closed, and its connection with it
                slot.loop.call_soon_threadsafe(slot.retire)

    async def list_tools(self) -> list["types.Tool"]:
        async with self._connection() as connection:
            return await connection.list_tools()

    async def call_tool(self, name: str, arguments: dict[str, Any]) -> "types.CallToolResult":
        async with self._connection() as connection:
            return await connection.call_tool(name, arguments)

    @contextlib.asynccontextmanager
    async def _connection(self) -> AsyncIterator["Connection"]:
        """A connection that has just been made, or has just answered.

        Once a call is sent, nobody can tell whether a silent server ran it. So a restart is looked for beforehand.
        """
        slot = await self._local.get()
        while True:
            connection = await slot.current()
            with connection.in_use():
                if await connection.usable():
                    yield connection
                    return
