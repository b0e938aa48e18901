"""What runs on a store's thread: batched appends, batched notices, and giving up runs whose release was not written."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from retinue.core.errors import StoreError
from retinue.core.jsonio import dumps
from retinue.stores.base import Entry, RunRow, taken_over
from retinue.stores.postgres.address import Address
from retinue.stores.postgres.notices import ListeningHub, Notices, channel
from retinue.stores.postgres.pool import Pool
from retinue.stores.postgres.presence import Presence
from retinue.stores.sql.columns import charge_values
from retinue.stores.sql.lease import Leases
from retinue.stores.sql.threads import settle

NOTICE_SECONDS = 0.02  # the least time between two batches of notices
_BATCH_BYTES = 8 * 2**20
_BACKLOG = 50_000  # the most notices to keep while the database is away

_APPEND = "SELECT * FROM retinue_append($1, $2, $3, $4, $5)"
_DISOWN = """UPDATE retinue_runs SET owner = NULL FROM unnest($1::bigint[], $2::bigint[]) AS stray (run, run_epoch)
    WHERE position = run AND epoch = run_epoch"""
_DISOWN_STAMPED = "UPDATE retinue_runs SET owner = NULL WHERE left(run_id, 100) = left($1, 100) AND stamp = $2"


def charges_of(entry: Entry) -> str | None:
    """What the function retinue_charge takes."""
    if not entry.charges:
        return None
    return dumps([(*charge_values(charge), time.time()) for charge in entry.charges]).decode()


class _Append(NamedTuple):
    row: RunRow
    entries: Sequence[Entry]
    done: asyncio.Future[None]


class Backend:
    def __init__(self, address: Address, patience: float, leases: Leases, hub: ListeningHub) -> None:
        self._leases = leases
        self._notices = Notices()
        self.pool = Pool(address, patience)
        self.presence = Presence(self.pool, leases, hub, self._notices)
        self.unsure: set[tuple[str, int]] = set()  # the run id and stamp of each claim that failed but may have landed
        self.published: deque[tuple[str, Sequence[Entry]]] = deque(maxlen=_BACKLOG)
        self.announcing = False
        self.has_published = asyncio.Event()
        self._notifying = asyncio.Lock()
        self._appends: deque[_Append] = deque()
        self._has_appends = asyncio.Event()

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        loops = self.presence.keep, self._keep_appending, self._keep_notifying, self._keep_tidy
        tasks = [asyncio.create_task(loop()) for loop in loops]
        try:
            yield
            with suppress(TimeoutError):
                await asyncio.wait_for(self._notify(), 1)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
            await self.pool.close()

    def append(self, row: RunRow, entries: Sequence[Entry]) -> asyncio.Future[None]:
        done = asyncio.get_running_loop().create_future()
        self._appends.append(_Append(row, entries, done))
        self._has_appends.set()
        return done

    async def tidy(self) -> None:
        """Stop being named as the owner of runs that have been given up."""
        if strays := self._leases.strays.copy():
            await self.pool.fetch(_DISOWN, *zip(*strays, strict=True))
            self._leases.strays -= strays
        for unsure in list(self.unsure):
            await self.pool.fetch(_DISOWN_STAMPED, *unsure)
            self.unsure.discard(unsure)

    async def _keep_tidy(self) -> None:
        while True:
            await asyncio.sleep(0.5)
            with suppress(StoreError):
                await self.tidy()

    async def _keep_appending(self) -> None:
        while await self._has_appends.wait():
            batch, size = [], 0
            while self._appends and size < _BATCH_BYTES:
                batch.append(self._appends.popleft())
                size += sum(len(entry.data) for entry in batch[-1].entries)
            if not self._appends:
                self._has_appends.clear()
            await self._commit(batch)

    async def _commit(self, batch: list[_Append]) -> None:
        lines = [
            (row.position, row.epoch, entry.seq, entry.data, charges_of(entry))
            for row, entries, _ in batch
            for entry in entries
        ]
        try:
            records = await self.pool.fetch(_APPEND, *zip(*lines, strict=True))
        except StoreError as error:
            if len(batch) > 1:  # so that only the append at fault fails
                await asyncio.gather(*(self._commit([one]) for one in batch))
            else:
                settle(batch[0].done, error)
            return
        held = {(position, epoch) for position, epoch in records}
        for row, _, done in batch:
            settle(done, None if (row.position, row.epoch) in held else taken_over(row.run_id))

    async def _keep_notifying(self) -> None:
        while await self.has_published.wait():
            await self._notify()
            await asyncio.sleep(NOTICE_SECONDS)
            self.has_published.clear()
            self.announcing = False
            if self.published:
                self.has_published.set()

    async def _notify(self) -> None:
        async with self._notifying:
            topics: dict[str, list[Sequence[Entry]]] = {}
            for _ in range(len(self.published)):
                topic, entries = self.published.popleft()
                topics.setdefault(topic, []).append(entries)
            if notices := [
                (channel(self.pool.secret, topic), payload)
                for topic, published in topics.items()
                for payload in self._notices.encode(published)
            ]:
                query = "SELECT count(pg_notify(name, text)) FROM unnest($1::text[], $2::text[]) AS notice (name, text)"
                with suppress(StoreError):  # watchers also poll
                    await self.pool.fetch(query, *zip(*notices, strict=True))
