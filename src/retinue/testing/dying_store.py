"""A store whose process dies at a chosen entry."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence

from retinue.core.errors import StoreError
from retinue.stores.base import Ending, Entry, Lease, RunRow, SessionRow, Status
from retinue.stores.keys import Key
from retinue.stores.memory import MemoryStore


class Crashed(StoreError):
    pass


class DyingStore(MemoryStore):
    """Keeps the first `entries` entries and loses everything after them, once. `linger` runs before the run is told."""

    def __init__(self, entries: int | None, linger: Callable[[], Awaitable[object]] | None = None) -> None:
        super().__init__(keep=None)
        self.left, self.linger = entries, linger

    async def create(
        self, row: RunRow, *, own: bool, entries: Sequence[Entry] = (), eager: bool = False
    ) -> Lease | RunRow | None:
        made = await super().create(row, own=own, entries=entries)
        return _DyingLease(self, made) if isinstance(made, Lease) else made

    async def claim(self, run: Key, *, force: bool = False, status: Status | None = None) -> Lease:
        return _DyingLease(self, await super().claim(run, force=force, status=status))


class _DyingLease(Lease):
    def __init__(self, store: DyingStore, lease: Lease) -> None:
        self.row, self._store, self._lease = lease.row, store, lease
        self._death: asyncio.Future[None] | None = None

    def append(self, entries: Sequence[Entry]) -> asyncio.Future[None] | None:
        store = self._store
        if self._death is None:
            entries = [entry for entry in entries if entry.durable]
            self._lease.append(entries[: store.left])
            if store.left is not None:
                store.left -= len(entries)
                if store.left < 0:
                    store.left, self._death = None, asyncio.ensure_future(self._die())
        return self._death

    async def _die(self) -> None:
        if self._store.linger:
            await self._store.linger()
        raise Crashed("The process died here.")

    async def take_turn(self) -> SessionRow | RunRow:
        return await self._lease.take_turn()

    def listen(self, callback: Callable[[bytes], None]) -> None:
        self._lease.listen(callback)

    async def release(self, ending: Ending) -> None:
        if death := self.append(ending.entries):
            await self._lease.release(Ending(status="running"))
            await death
        ending.entries = ()
        await self._lease.release(ending)
