import asyncio
import functools
import itertools
import re
import secrets
import time
import weakref
from collections.abc import Collection, Sequence
from typing import Any

from msgspec.structs import replace

from retinue.core.errors import StoreError
from retinue.stores.base import Lease, taken_over
from retinue.stores.keys import Key, run_topic
from retinue.stores.postgres.address import Address
from retinue.stores.postgres.backend import Backend, charges_of
from retinue.stores.postgres.link import Link
from retinue.stores.postgres.pool import Refused
from retinue.stores.rows import Ending, Entry, Posted, RunRow, SessionRow, Status
from retinue.stores.sql import columns, refusals
from retinue.stores.sql.columns import (
    KEY_LENGTH,
    RUN,
    RUN_WIDTH,
    SESSION,
    Record,
    pack,
    pack_id,
    pack_key,
    pack_tenant,
    unpack,
)
from retinue.stores.sql.lease import Claim, SQLLease
from retinue.stores.sql.store import SQLStore


@functools.lru_cache(256)
def _numbered(query: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", query)


def _fields(record: str, names: str) -> str:
    return ", ".join(f"({record}).{name}" for name in names.split(", "))


_CLAIM = f"{_fields('r', RUN)}, signals"
_TURN = f"{_fields('r', RUN)}, alive, {_fields('s', SESSION)}"
# An owner asks for news on the connection that holds its lock, each second and at once after a signal.
_SILENCE = """SELECT extract(epoch FROM clock_timestamp() - state_change) FROM retinue_runs
    JOIN pg_locks ON locktype = 'advisory' AND objsubid = 1 AND mode = 'ExclusiveLock' AND granted
        AND classid::bigint << 32 | objid::bigint = owner
    JOIN pg_stat_activity USING (pid) WHERE position = ? AND epoch = ?"""


def _arrays(entries: Sequence[Entry]) -> tuple[list[int], list[bytes], list[str | None]]:
    durable = [entry for entry in entries if entry.durable]
    return [entry.seq for entry in durable], [entry.data for entry in durable], list(map(charges_of, durable))


def _waiting(row: RunRow, ending: Ending) -> tuple[list[str] | None, float | None, int | None]:
    """The last three arguments of the function retinue_release."""
    if ending.ends_waiting:
        return [], None, None
    if waits := ending.waits:
        return columns.wait_labels(waits, row.tenant), waits.until, waits.seen
    return None, None, None


async def _call(backend: Backend, function: str, *values: Any, results: str = "*") -> Record:
    """Call one of the functions in the format_*.sql files."""
    query = _numbered(f"SELECT {results} FROM retinue_{function}({', '.join('?' * len(values))})")
    record: Any = (await backend.pool.fetch(query, *values))[0]
    return tuple(record)


class PostgresStore(SQLStore):
    """`patience` is how many seconds to keep trying, when a database that has answered before stops answering."""

    dialect = "postgres"

    def __init__(self, url: str, *, patience: float = 60.0) -> None:
        super().__init__()
        self._address = Address(url)
        self._link = Link(self._address, patience)
        self.hub = self._link.hub
        weakref.finalize(self, self._link.stop).atexit = False

    def __repr__(self) -> str:
        return f"<PostgresStore: {self.location}>"

    @property
    def location(self) -> str:
        return self._address.location

    async def create(
        self, row: RunRow, *, own: bool, entries: Sequence[Entry] = (), eager: bool = False
    ) -> Lease | RunRow | None:
        async def work(backend: Backend) -> Lease | bool:
            owner, stamp = await backend.presence.owner() if own else None, secrets.randbits(63)
            values = *columns.run_values(row), columns.run_labels(row), owner, stamp, *_arrays(entries)
            try:
                (position,) = await _call(backend, "create", *values)
            except Refused:
                raise refusals.no_session(row.session_id) from None
            except StoreError:
                backend.unsure.add((pack_key(row.key), stamp))
                raise
            if position is None or not own:
                return position is not None
            return SQLLease(self, self._link.leases, replace(row, position=position, epoch=1, alive=True))

        while not (made := await self._link.submit(work)):
            if existing := await self.get(row.key):  # or else it has just been deleted
                return existing
        if entries:
            self._publish(run_topic(row.key), entries)
        return made if isinstance(made, Lease) else None

    async def claim(self, run: Key, *, force: bool = False, status: Status | None = None) -> Lease:
        async def work(backend: Backend) -> Lease:
            await backend.tidy()
            owner, stamp = await backend.presence.owner(), secrets.randbits(63)
            values = pack_key(run), force, status, owner, stamp, backend.presence.doubt
            try:
                record = await _call(backend, "claim", *values, results=_CLAIM)
            except Refused as refused:
                raise (refusals.no_run if refused.args[0] == "RT404" else refusals.alive)(run) from None
            except StoreError:
                backend.unsure.add((pack_key(run), stamp))
                raise
            return SQLLease(self, self._link.leases, columns.run_row(record, alive=True), record[RUN_WIDTH])

        return await self._link.submit(work)

    async def signal(self, run: Key, data: bytes) -> None:
        await self._link.submit(lambda backend: _call(backend, "signal", pack_key(run), data, secrets.randbits(63)))

    async def post(self, run: Key, name: str | None, data: bytes, *, dedupe: str | None = None, limit: int) -> Posted:
        async def work(backend: Backend) -> Posted:
            label = None if name is None else columns.signal_label(name)
            mail = pack(name), label, None if dedupe is None else columns.slot(dedupe), time.time(), data
            try:
                posted: Posted = (await _call(backend, "post", pack_key(run), *mail, limit, secrets.randbits(63)))[0]
            except Refused:
                raise refusals.no_run(run) from None
            return posted

        return await self._link.submit(work)

    async def execute(self, sql: str, *values: Any) -> int:
        records = await self._fetch(f"WITH changed AS ({sql} RETURNING 1) SELECT count(*) FROM changed", *values)
        return int(records[0][0])

    async def silence(self, row: RunRow) -> float:
        records = await self._fetch(_SILENCE, row.position, row.epoch)
        return float(records[0][0] or 0) if records else 0.0

    async def delete(
        self,
        *,
        run_id: str | None = None,
        session_id: str | None = None,
        user_id: str | None = None,
        tenant: str | None = None,
    ) -> int:
        self._chosen(run_id, session_id, user_id)

        async def work(backend: Backend) -> int:
            await backend.tidy()
            names = pack_id(run_id, tenant), pack_id(session_id, tenant), pack(user_id), pack_tenant(tenant)
            try:
                return int((await _call(backend, "delete", *names, backend.presence.doubt))[0])
            except Refused as refused:
                raise refusals.alive(unpack(refused.args[1])) from None

        return await self._link.submit(work)

    async def close(self) -> None:
        await self._link.close()

    def _append(self, row: RunRow, entries: Sequence[Entry]) -> asyncio.Future[None]:
        return self._link.submit(lambda backend: backend.append(row, entries))

    def _take_turn(self, row: RunRow) -> asyncio.Future[SessionRow | RunRow]:
        async def work(backend: Backend) -> SessionRow | RunRow:
            await backend.tidy()
            values = row.position, row.epoch, pack_id(row.session_id, row.tenant), backend.presence.doubt
            try:
                record = await _call(backend, "take_turn", *values, results=_TURN)
            except Refused as refused:
                if refused.args[0] == "RT404":
                    raise refusals.no_session(row.session_id) from None
                raise taken_over(row.run_id) from None
            if record[0] is not None:
                return columns.run_row(record, alive=record[RUN_WIDTH])
            return columns.session_row(record[RUN_WIDTH + 1 :])

        return self._link.submit(work)

    def _release(self, row: RunRow, ending: Ending) -> asyncio.Future[None]:
        async def work(backend: Backend) -> None:
            run = row.position, row.epoch, pack_id(row.session_id, row.tenant)
            changes = ending.status, time.time(), ending.outcome, ending.request, pack_id(ending.alias, row.tenant)
            rest = ending.managed, ending.close, ending.turn, *_arrays(ending.entries), *_waiting(row, ending)
            try:
                await _call(backend, "release", *run, *changes, *rest)
            except Refused:
                raise taken_over(row.run_id) from None

        return self._link.submit(work)

    def _publish(self, topic: str, entries: Sequence[Entry]) -> None:
        super()._publish(topic, entries)
        self._link.announce(topic, entries)

    def _fetch(self, query: str, *values: Any) -> asyncio.Future[Any]:
        return self._link.submit(lambda backend: backend.pool.fetch(_numbered(query), *values))

    def _is(self, column: str) -> str:
        return f"left({column}, {KEY_LENGTH}) = left(?, {KEY_LENGTH})"

    async def _dead(self, owners: set[int]) -> Collection[int]:
        async def work(backend: Backend) -> Collection[int]:
            query = "SELECT owner FROM unnest($1::bigint[]) AS owner WHERE NOT retinue_alive(owner)"
            others = owners - {backend.presence.number}
            records = await backend.pool.fetch(query, others) if others else []
            return () if backend.presence.doubt else {owner for (owner,) in records}

        return await self._link.submit(work)

    def _strays(self) -> Collection[Claim]:
        return self._link.leases.strays
