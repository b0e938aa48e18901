"""The sessions with one MCP server. Each event loop has its own, and so has each user who must be kept apart."""

import asyncio
import contextlib
import importlib
import threading
from collections.abc import AsyncIterator, Hashable
from typing import TYPE_CHECKING

from retinue.core.loop_local import LoopLocal
from retinue.tools.mcp.endpoint import Endpoint

if TYPE_CHECKING:
    from retinue.tools.mcp.calls import Call
    from retinue.tools.mcp.connection import Connection, Listing

_MOST_SESSIONS = 500  # on one loop; past it, those that have been idle the longest are closed
_IDLE_SECONDS = 1800
_HOLD_SECONDS = 3600  # for a call whose question is with a person
_MOST_READERS = 10_000


class Session:
    """One caller's link to the server. It outlives a connection, which it replaces when that is lost."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.last_used = 0.0
        self.dropped = False
        self._users = 0
        self._connections: list[Connection] = []  # the last is current, and the others are still closing
        self._listing: Listing | None = None
        self._readers: set[str] = set()  # the runs for which the tools have been listed

    async def listing(self, run_id: str) -> "Listing":
        """The server's tools. They are fetched once for each run, and again when they may have changed."""
        known = self._listing if run_id in self._readers else None
        if known and not self._connections[-1].tools_may_have_changed:
            return known
        try:
            async with self.connection() as connection:
                listing = await connection.list_tools()
        except (ConnectionError, TimeoutError):
            if known is None:
                raise
            return known  # the run may not need the server again, and a call will report the fault if it does
        if self._listing is None or not listing.same_as(self._listing):
            self._listing = listing
        if len(self._readers) >= _MOST_READERS:
            self._readers.clear()
        self._readers.add(run_id)
        return self._listing

    def forget(self, run_id: str) -> None:
        self._readers.discard(run_id)

    @contextlib.asynccontextmanager
    async def connection(self) -> AsyncIterator["Connection"]:
        """A connection that has just been made, or has just answered.

        Once a call is sent, nobody can tell whether a silent server ran it. So a restart is looked for beforehand.
        """
        self._users += 1
        try:
            while True:
                connection = await self._current()
                with connection.in_use():
                    if await connection.usable():
                        yield connection
                        return
        finally:
            self._users -= 1
            if self.dropped:  # after its caller got it, so nobody else will close it
                self.retire()

    async def _current(self) -> "Connection":
        if not self._connections:
            # The SDK takes most of a second to import, which would hold up every other run on this loop.
            await asyncio.to_thread(importlib.import_module, "retinue.tools.mcp.connection")
        from retinue.tools.mcp.connection import Connection

        if not self._connections or self._connections[-1].retired:
            self._connections = [old for old in self._connections if not old.task.done()]
            self._connections.append(Connection(self.endpoint))
        return self._connections[-1]

    @property
    def is_idle(self) -> bool:
        return not self._users and not any(connection.users for connection in self._connections)

    def retire(self) -> list["asyncio.Task[None]"]:
        """Gives the connections that close now. One that is in use closes when its calls end."""
        for connection in self._connections:
            connection.retire()
        return [connection.task for connection in self._connections if not connection.users]


class Sessions:
    """One event loop's sessions, and the calls on them that are waiting for a person."""

    def __init__(self) -> None:
        self.loop = asyncio.get_running_loop()
        self._sessions: dict[Hashable, Session] = {}  # the most recently used is last
        self._closing: set[asyncio.Task[None]] = set()
        self._held: dict[str, tuple[Call, asyncio.TimerHandle]] = {}

    def get(self, caller: Hashable, endpoint: Endpoint) -> Session:
        session = self._sessions.pop(caller, None) or Session(endpoint)
        session.last_used = now = self.loop.time()
        surplus: list[Hashable] = []
        for key, other in self._sessions.items():
            if len(self._sessions) - len(surplus) < _MOST_SESSIONS and now - other.last_used < _IDLE_SECONDS:
                break
            if other.is_idle:
                surplus.append(key)
        for other in map(self._sessions.pop, surplus):
            other.dropped = True
            self._retire(other)
        self._sessions[caller] = session
        return session

    def hold(self, key: str, call: "Call") -> None:
        """Keep a call open while its run is paused, so that the answer can still reach it."""
        self._held[key] = call, self.loop.call_later(_HOLD_SECONDS, self._drop, key)

    def take(self, key: str) -> "Call | None":
        if key not in self._held:
            return None
        call, timer = self._held.pop(key)
        timer.cancel()
        return call

    def _drop(self, key: str) -> None:
        if call := self.take(key):
            call.task.cancel()

    def forget(self, run_id: str) -> None:
        for session in self._sessions.values():
            session.forget(run_id)

    def _retire(self, session: Session) -> None:
        for task in session.retire():
            self._closing.add(task)
            task.add_done_callback(self._closing.discard)

    def retire(self) -> None:
        for key in list(self._held):
            self._drop(key)
        for session in self._sessions.values():
            self._retire(session)

    async def close(self) -> None:
        if held := [call.task for call, _ in self._held.values()]:
            self.retire()
            await asyncio.wait(held)
        self.retire()
        if self._closing:
            await asyncio.wait(self._closing)


class Pool:
    """Connects when a tool is needed, and disconnects when the last runner closes or the loop ends."""

    def __init__(self) -> None:
        self._local = LoopLocal(self._open_sessions, self._close_sessions)
        self._loops: set[Sessions] = set()
        self._runners = 0
        self._lock = threading.Lock()

    async def sessions(self) -> Sessions:
        return await self._local.get()

    def _open_sessions(self) -> Sessions:
        self._loops.add(sessions := Sessions())
        return sessions

    async def _close_sessions(self, sessions: Sessions) -> None:
        self._loops.discard(sessions)
        await sessions.close()

    def acquire(self) -> None:
        with self._lock:
            self._runners += 1

    async def release(self) -> None:
        with self._lock:
            self._runners -= 1
        for sessions in self._loops.copy():
            if sessions.loop.is_running():
                closing = asyncio.run_coroutine_threadsafe(self._close_if_unused(sessions), sessions.loop)
                # Bounded, because that loop may stop, or be blocked by the very call that is closing the runner.
                await asyncio.wait([asyncio.wrap_future(closing)], timeout=10)

    async def _close_if_unused(self, sessions: Sessions) -> None:
        if self._runners <= 0:
            await sessions.close()

    def abandon(self) -> None:
        """Nothing refers to the server any more. Called from any thread."""
        for sessions in self._loops.copy():
            with contextlib.suppress(RuntimeError):  # the loop has closed, and its connections with it
                sessions.loop.call_soon_threadsafe(sessions.retire)
