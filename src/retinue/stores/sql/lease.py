"""A lease has one write in flight at a time. That keeps its journal in order, and what waits goes as one write."""

import asyncio
import threading
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from msgspec.structs import replace

from retinue.core.errors import StoreError
from retinue.stores.base import LOST, Ending, Entry, Lease, RunRow, SessionRow, run_topic, session_topic
from retinue.stores.sql.columns import Record
from retinue.stores.sql.threads import settle

# A run's position and an epoch. Unlike its id, a position is never used again after the run is deleted.
Claim = tuple[int, int]

# Completed by a test of `position`, this gives the records that `Leases.hear` takes.
NEWS = (
    "SELECT position, epoch, data FROM retinue_runs LEFT JOIN retinue_signals ON run = position "
    "WHERE position {} ORDER BY id"
)


class Writes(Protocol):
    """What a lease needs from its store. Each write fails with BusyError if the row's epoch is stale."""

    def _append(self, row: RunRow, entries: Sequence[Entry]) -> asyncio.Future[None]: ...
    def _take_turn(self, row: RunRow) -> asyncio.Future[SessionRow | RunRow]: ...
    def _release(self, row: RunRow, ending: Ending) -> asyncio.Future[None]: ...
    def _publish(self, topic: str, entries: Sequence[Entry]) -> None: ...


class SQLLease(Lease):
    def __init__(
        self,
        store: Writes,
        leases: "Leases",
        row: RunRow,
        signals: Sequence[bytes] = (),
        turn: SessionRow | None = None,
    ) -> None:
        self.row = row
        self._turn = turn  # taken in the commit that made the run
        self.claim: Claim = row.position, row.epoch
        self._store = store
        self._leases = leases
        self._topic = run_topic(row.key)
        self._queued: list[Entry] = []
        self._ending: Ending | None = None
        self._next: asyncio.Future[None] | None = None  # ends when what is queued has been written
        self._flying: asyncio.Future[None] | None = None
        self._failure: BaseException | None = None
        self._signals = list(signals)
        self._listener: Callable[[bytes], None] | None = None
        self._signal_lock = threading.RLock()
        self._lost = False
        leases.add(self)

    def append(self, entries: Sequence[Entry]) -> asyncio.Future[None] | None:
        if self._ending is not None:
            refused = asyncio.get_running_loop().create_future()
            settle(refused, StoreError(f"Run {self.row.run_id!r} has been released, so it cannot be written to."))
            return refused
        if not (self._next or self._flying or self._failure or any(entry.durable for entry in entries)):
            if entries:
                self._store._publish(self._topic, entries)
            return None
        self._queued += entries
        return self._schedule()

    async def take_turn(self) -> SessionRow | RunRow:
        if turn := self._turn:
            self._turn = None
            return turn
        if earlier := self.append(()):
            await asyncio.shield(earlier)
        return await self._store._take_turn(self.row)

    async def release(self, ending: Ending) -> None:
        if self._ending is None:
            self._ending = ending
            self._queued += ending.entries
            await asyncio.shield(self._schedule())

    def listen(self, callback: Callable[[bytes], None]) -> None:
        with self._signal_lock:
            self._listener = callback
            for signal in self._signals:
                callback(signal)

    def hear(self, signals: Sequence[bytes] | None) -> None:
        """Take in all the run's signals so far, or None if the run is no longer this lease's."""
        with self._signal_lock:
            if self._lost or self._ending is not None:
                return
            self._lost = signals is None
            for signal in [LOST] if signals is None else signals[len(self._signals) :]:
                self._signals.append(signal)
                if self._listener:
                    self._listener(signal)

    def _schedule(self) -> asyncio.Future[None]:
        if self._next is None:
            loop = asyncio.get_running_loop()
            self._next = loop.create_future()
            if self._flying is None:
                loop.call_soon(self._write)  # not at once: the rest of this step's entries can share the commit
        return self._next

    def _write(self) -> None:
        entries, ending = self._queued, self._ending
        self._queued, self._flying, self._next = [], self._next, None
        durable = [entry for entry in entries if entry.durable]
        if self._failure or not (durable or ending):
            self._written(entries, ending, self._failure)
            return
        try:
            if ending:
                write = self._store._release(self.row, replace(ending, entries=durable))
            else:
                write = self._store._append(self.row, durable)
        except Exception as error:  # this is a callback: raising would leave the run waiting for ever
            self._written(entries, ending, error)
        else:
            write.add_done_callback(lambda _: self._written(entries, ending, write.exception()))

    def _written(self, entries: list[Entry], ending: Ending | None, failure: BaseException | None) -> None:
        assert self._flying is not None
        settle(self._flying, failure)
        self._flying, self._failure = None, failure
        if entries and not failure:
            self._store._publish(self._topic, entries)
        if ending:
            self._leases.drop(self.claim, recorded=not failure)
            self._listener = None
            self._store._publish(self._topic, [])
            if self.row.session_id is not None:
                self._store._publish(session_topic(self.row.session_key), [])
        elif self._next:
            self._write()


class Leases:
    """The runs that one store object owns. Any thread may use it, and so may the garbage collector."""

    def __init__(self) -> None:
        self._held: dict[Claim, weakref.ref[SQLLease]] = {}
        # Given up, but the database still names this store as their owner. The store clears that when it can.
        self.strays: set[Claim] = set()

    def __bool__(self) -> bool:
        return bool(self._held)

    def add(self, lease: SQLLease) -> None:
        claim = lease.claim
        self._held[claim] = weakref.ref(lease, lambda _: self.drop(claim, recorded=False))

    def drop(self, claim: Claim, *, recorded: bool) -> None:
        if not recorded:
            self.strays.add(claim)
        self._held.pop(claim, None)

    def claims(self) -> list[Claim]:
        return list(self._held.copy())

    def hear(self, claims: Iterable[Claim], news: Iterable[Record]) -> None:
        """Tell the holders of `claims` what the NEWS query found for them."""
        signals: dict[Claim, list[bytes]] = {}
        for position, epoch, data in news:
            signals.setdefault((position, epoch), []).extend(() if data is None else (data,))
        for claim in claims:
            if (ref := self._held.get(claim)) and (lease := ref()):
                lease.hear(signals.get(claim))
