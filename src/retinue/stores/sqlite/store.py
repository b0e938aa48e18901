import asyncio
import logging
import os
import weakref
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from sqlite3 import Connection
from typing import Any, TypeVar

from retinue.core.errors import ConfigError
from retinue.stores.base import Lease
from retinue.stores.keys import Key, run_topic
from retinue.stores.rows import Ending, Entry, Posted, RunRow, SessionRow, Status
from retinue.stores.sql.columns import Record
from retinue.stores.sql.lease import Claim, SQLLease
from retinue.stores.sql.store import SQLStore
from retinue.stores.sqlite import writes
from retinue.stores.sqlite.lanes import Lane, WriteLane

T = TypeVar("T")

_STILL_IN_THE_LOG = (
    "Another program is reading %s, so the erased text is still in that file or its -wal file. It goes when that "
    "program's transaction ends, if this process is still running then, or else when the last program closes the file."
)


class SQLiteStore(SQLStore):
    """`patience` is how many seconds to wait for a file that another program has locked."""

    def __init__(self, path: str | os.PathLike[str], *, patience: float = 10.0) -> None:
        super().__init__()
        if "\0" in os.fspath(path):
            raise ConfigError(f"db={os.fspath(path)!r} is not a path: it holds a NUL character.")
        if os.fspath(path).endswith(("/", os.sep)):
            raise ConfigError(f"{path} is a folder. Give the path of a file, such as {path}runs.db.")
        self.path = Path(os.path.expanduser(path)).absolute()
        self._reader = Lane(self.path, patience)
        self._writer = WriteLane(self.path, patience)
        for lane in (self._reader, self._writer):
            weakref.finalize(self, lane.stop).atexit = False

    def __repr__(self) -> str:
        return f"SQLiteStore({str(self.path)!r})"

    @property
    def location(self) -> str:
        return os.path.realpath(self.path)

    async def create(
        self, row: RunRow, *, own: bool, entries: Sequence[Entry] = (), eager: bool = False
    ) -> Lease | RunRow | None:
        writer = self._writer

        def create(db: Connection) -> tuple[RunRow, bool, SessionRow | RunRow | None]:
            stored, new = writes.create(db, writer.owners, row, own, entries)
            at_once = new and own and eager and row.session_id is not None
            return stored, new, writes.take_turn(db, writer.owners, stored) if at_once else None

        def created(result: tuple[RunRow, bool, SessionRow | RunRow | None]) -> Lease | RunRow | None:
            stored, new, turn = result
            if not new:
                return stored
            if entries:
                self._publish(run_topic(row.key), entries)
            session = turn if isinstance(turn, SessionRow) else None
            return SQLLease(self, writer.leases, stored, turn=session) if own else None

        made: Lease | RunRow | None = await writer.submit(create, created)
        return made

    async def claim(self, run: Key, *, force: bool = False, status: Status | None = None) -> Lease:
        writer = self._writer

        def claimed(result: tuple[RunRow, list[bytes]]) -> Lease:
            if any(position == result[0].position for position, _ in writer.leases.claims()):
                writer.tell_leases()
            return SQLLease(self, writer.leases, *result)

        lease: Lease = await writer.submit(lambda db: writes.claim(db, writer.owners, run, force, status), claimed)
        return lease

    async def signal(self, run: Key, data: bytes) -> None:
        await self._writer.submit(lambda db: writes.signal(db, run, data), lambda _: self._writer.tell_leases())

    async def post(self, run: Key, name: str | None, data: bytes, *, dedupe: str | None = None, limit: int) -> Posted:
        return await self.transact(lambda db: writes.post(db, run, name, data, dedupe, limit))

    async def execute(self, sql: str, *values: Any) -> int:
        return await self.transact(lambda db: db.execute(sql, values).rowcount)

    async def transact(self, work: Callable[[Connection], T]) -> T:
        result: T = await self._writer.submit(work)
        return result

    async def delete(
        self,
        *,
        run_id: str | None = None,
        session_id: str | None = None,
        user_id: str | None = None,
        tenant: str | None = None,
    ) -> int:
        writer = self._writer
        column, name = self._chosen(run_id, session_id, user_id)

        def deleted(count: int) -> int:
            if not writer.erase():
                logging.getLogger("retinue").warning(_STILL_IN_THE_LOG, self.path)
            return count

        count: int = await writer.submit(lambda db: writes.delete(db, writer.owners, column, name, tenant), deleted)
        return count

    async def scrub(self) -> None:
        await self._writer.submit(lambda _: None, lambda _: self._writer.erase())

    async def close(self) -> None:
        await self._reader.close()
        await self._writer.close()

    def _append(self, row: RunRow, entries: Sequence[Entry]) -> asyncio.Future[None]:
        return self._writer.submit(lambda db: writes.append(db, row, entries))

    def _take_turn(self, row: RunRow) -> asyncio.Future[SessionRow | RunRow]:
        return self._writer.submit(lambda db: writes.take_turn(db, self._writer.owners, row))

    def _release(self, row: RunRow, ending: Ending) -> asyncio.Future[None]:
        return self._writer.submit(lambda db: writes.release(db, row, ending))

    def _fetch(self, query: str, *values: Any) -> asyncio.Future[Sequence[Record]]:
        return self._reader.submit(lambda db: db.execute(query, values).fetchall())

    def _is(self, column: str) -> str:
        return f"{column} = ?"

    async def _dead(self, owners: set[int]) -> Collection[int]:
        if all(map(self._writer.owners.is_me, owners)):
            return ()
        is_alive = self._writer.owners.is_alive
        dead: set[int] = await self._reader.submit(lambda _: {owner for owner in owners if not is_alive(owner)})
        return dead

    def _strays(self) -> Collection[Claim]:
        return self._writer.leases.strays
