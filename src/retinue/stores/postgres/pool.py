"""A few connections, and statements that are sent again until the database is back."""

import asyncio
import os
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

import asyncpg

from retinue.stores.postgres import pooler, schema
from retinue.stores.postgres.address import Address, Connection, may_pass, sqlstate

T = TypeVar("T")

SIZE = 4


class Refused(Exception):
    """One of the stored functions declined. The arguments are its SQLSTATE and its message."""


class Pool:
    """asyncpg's own pool waits for a broken connection to answer, and hides the sockets that a fork must let go of."""

    def __init__(self, address: Address, patience: float) -> None:
        self.address = address
        self.secret = ""  # known once the tables have been checked
        self.reached = False  # until then a fault is most likely a wrong URL, and is reported at once
        self._patience = patience
        self._free: list[Connection] = []
        self._sockets: dict[Connection, Any] = {}
        self._slots = asyncio.Semaphore(SIZE)
        self._preparing = asyncio.Lock()

    async def fetch(self, query: str, *values: Any) -> list[asyncpg.Record]:
        """The statement must be safe to repeat."""

        async def attempt() -> list[asyncpg.Record]:
            async with self._slots:
                connection = await self._take()
                try:
                    records = await connection.fetch(query, *values)
                except BaseException as error:
                    if sqlstate(error).startswith("RT"):
                        self._free.append(connection)
                    else:
                        self.discard(connection)
                    raise
                self._free.append(connection)
                return records

        return await self.persist(attempt)

    async def persist(self, attempt: Callable[[], Awaitable[T]]) -> T:
        deadline, pause = time.monotonic() + self._patience, 0.02
        retried = False  # a process that was suspended wakes past its deadline, through no fault of the database
        while True:
            try:
                return await attempt()
            except Exception as error:
                if sqlstate(error).startswith("RT"):
                    raise Refused(sqlstate(error), error.args[0]) from None
                if not (self.reached and may_pass(error)) or (retried and time.monotonic() >= deadline):
                    failure = self.address.explain(error)
                    break
            await asyncio.sleep(pause)
            pause, retried = min(pause * 2, 0.5), True
        raise failure

    async def connect(self, *, direct: bool = False) -> Connection:
        """A `direct` connection goes around the pooler, if there is one."""
        connection = await self._open((direct and self.address.direct) or self.address)
        try:
            async with self._preparing:
                self.secret = self.secret or await self._prepare(connection, direct)
        except BaseException:
            self.discard(connection)
            raise
        self.reached = True
        return connection

    async def _open(self, address: Address) -> Connection:
        try:
            connection = await address.connect(self._patience)
        except Exception as error:
            if address is self.address or (self.reached and may_pass(error)):
                raise
            raise address.explain(error) from None  # so that it names the direct address
        self._sockets[connection] = connection._transport.get_extra_info("socket")  # type: ignore[attr-defined]
        return connection

    async def _prepare(self, connection: Connection, is_direct: bool) -> str:
        """Make or check the tables, and return the store's secret."""
        address = self.address
        if address.direct is None:
            await pooler.warn_if_pooled(connection, address.name)
            return await schema.prepare(connection, address.name)
        other = await self._open(address if is_direct else address.direct)
        direct, pooled = (connection, other) if is_direct else (other, connection)
        try:
            secret = await schema.prepare(direct, address.direct.name)
            await pooler.check_same_store(pooled, direct, secret, address.name)
        finally:
            self.discard(other)
        return secret

    async def _take(self) -> Connection:
        while self._free:
            if not (connection := self._free.pop()).is_closed():
                return connection
            self.discard(connection)
        return await self.connect()

    def discard(self, connection: Connection) -> None:
        connection.terminate()
        self._sockets.pop(connection, None)

    async def close(self) -> None:
        for connection in list(self._sockets):
            with suppress(Exception):
                await connection.close(timeout=1)
            self.discard(connection)

    def disown(self) -> None:
        """In a forked child, let go of the sockets without a word, so that the parent's lock dies with the parent."""
        null = os.open(os.devnull, os.O_RDWR)
        for socket in self._sockets.values():
            if socket.fileno() >= 0:
                os.dup2(null, socket.fileno(), inheritable=False)
        os.close(null)
