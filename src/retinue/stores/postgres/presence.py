"""The one connection that shows that a store is alive, and on which it hears of signals and of others' runs."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from retinue.core.errors import StoreError
from retinue.stores.postgres.address import Connection
from retinue.stores.postgres.notices import ListeningHub, Notices, channel
from retinue.stores.postgres.pool import Pool
from retinue.stores.sql.lease import NEWS, Leases

POLL_SECONDS = 1.0  # signals come by NOTIFY; this catches any that was missed, and a connection that has gone quiet
DOUBT_SECONDS = 3.0
_ANSWER_SECONDS = 10.0

_NEWS = NEWS.format("= ANY ($1::bigint[])")
# After a network fault, the server may still have our old connection, and the lock with it.
_END_OLD_CONNECTION = """SELECT pg_terminate_backend(pid) FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1
    AND mode = 'ExclusiveLock' AND granted AND classid::bigint << 32 | objid::bigint = $1"""


class Presence:
    def __init__(self, pool: Pool, leases: Leases, hub: ListeningHub, notices: Notices) -> None:
        self._pool = pool
        self._leases = leases
        self._hub = hub
        self._notices = notices
        self.number: int | None = None
        self.wake = asyncio.Event()
        self._connection: Connection | None = None
        self._connecting = asyncio.Lock()
        self._listeners: dict[str, Callable[..., None]] = {}
        self._next_poll = 0.0
        self._doubt_until = 0.0

    @property
    def doubt(self) -> bool:
        """Whether this connection broke just now. Then others' probably did too, and a free lock proves nothing."""
        broken = self.number is not None and (self._connection is None or self._connection.is_closed())
        return broken or time.monotonic() < self._doubt_until

    async def owner(self) -> int:
        """This store's number, with its lock held."""
        if self._connection is None or self._connection.is_closed():
            await self._pool.persist(self._connect)
        assert self.number is not None
        return self.number

    async def keep(self) -> None:
        while True:
            # Polls keep their beat whatever else wakes this, as others take a long silence for a frozen process.
            until_poll = self._next_poll - time.monotonic()
            with suppress(TimeoutError):
                async with asyncio.timeout(until_poll + 0.01 if until_poll > 0 else POLL_SECONDS):
                    await self.wake.wait()
            self.wake.clear()
            if self.number is not None or self._hub.topics():
                with suppress(StoreError):  # whoever next uses the store is told
                    await self._pool.persist(self._attend)

    async def _attend(self) -> None:
        connection = await self._connect()
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                if time.monotonic() >= self._next_poll:
                    self._next_poll = time.monotonic() + POLL_SECONDS
                    claims = self._leases.claims()
                    self._leases.hear(claims, await connection.fetch(_NEWS, [position for position, _ in claims]))
            await self._listen(connection)
        except Exception:
            self._pool.discard(connection)
            raise

    async def _listen(self, connection: Connection) -> None:
        topics = self._hub.topics()
        for topic in topics - self._listeners.keys():
            self._listeners[topic] = partial(self._on_notice, topic)
            await connection.add_listener(channel(self._pool.secret, topic), self._listeners[topic])
            self._hub.publish(topic, [])  # something may have happened before we were listening
        for topic in self._listeners.keys() - topics:
            await connection.remove_listener(channel(self._pool.secret, topic), self._listeners.pop(topic))

    async def _connect(self) -> Connection:
        async with self._connecting:
            if self._connection is not None:
                if not self._connection.is_closed():
                    return self._connection
                self._pool.discard(self._connection)
                self._connection = None
            connection = await self._pool.connect(direct=True)
            try:
                number = await self._lock(connection)
                await connection.add_listener(f"retinue_owner_{number}", self._on_signal)
            except BaseException:
                self._pool.discard(connection)
                raise
            connection.add_termination_listener(self._on_signal)
            self._connection, self.number, self._listeners = connection, number, {}
            self._on_signal()
            return connection

    async def _lock(self, connection: Connection) -> int:
        if self.number is not None:
            await connection.execute(_END_OLD_CONNECTION, self.number)
            await connection.execute("SELECT pg_advisory_lock($1)", self.number)
            self._doubt_until = time.monotonic() + DOUBT_SECONDS
            return self.number
        while True:
            number: int = await connection.fetchval("SELECT retinue_new_owner()")
            if await connection.fetchval("SELECT pg_try_advisory_lock($1)", number):
                return number

    def _on_signal(self, *_: Any) -> None:
        self._next_poll = 0.0
        self.wake.set()

    def _on_notice(self, topic: str, _connection: object, _pid: int, _channel: str, payload: str) -> None:
        for entries in self._notices.decode(payload):
            self._hub.publish(topic, entries)
