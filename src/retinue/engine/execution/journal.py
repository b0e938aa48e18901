"""Numbers a tree's records and hands them to the store in batches."""

import asyncio
from collections.abc import Callable
from itertools import starmap

from retinue.core.errors import RetinueError
from retinue.core.usage import Charge, Usage
from retinue.engine.format.records import Record, encode
from retinue.engine.replay.index import Index
from retinue.engine.tasks import wake_after
from retinue.stores.base import Entry, Lease

# After a crash, seq jumps by this much: a reader may have seen events that never reached the store.
CRASH_GAP = 1_000_000


class Journal:
    __slots__ = (
        "_charges",
        "_index",
        "_last",
        "_lease",
        "_on_error",
        "_pending",
        "_will_push",
        "error",
        "records",
        "seq",
    )

    def __init__(self, lease: Lease, records: list[Record], on_error: Callable[[BaseException], None]) -> None:
        self.records = records
        self.seq: int = records[-1].event.seq if records else 0
        self.error: BaseException | None = None
        self._lease = lease
        self._on_error = on_error
        self._pending: list[tuple[Record, tuple[Charge, ...]]] = []
        self._charges: tuple[Charge, ...] = ()
        self._will_push = False  # on the loop's next turn
        self._last: asyncio.Future[None] | None = None
        self._index: Index | None = None

    def index(self) -> Index:
        """Built only when something is replayed or retried."""
        self._index = self._index or Index()
        return self._index.catch_up(self.records)

    def charge(self, usage: Usage) -> None:
        """Enter what was paid for in the ledger, in one commit with the next record that is added."""
        self._charges += usage._charges

    def add(self, record: Record) -> None:
        self.records.append(record)
        self.relay(record, self._charges)
        self._charges = ()

    def relay(self, record: Record, charges: tuple[Charge, ...] = ()) -> None:
        """Queue a record. It is written on the loop's next turn, unless someone commits sooner."""
        self._pending.append((record, charges))
        if not self._will_push:
            self._will_push = True
            asyncio.get_running_loop().call_soon(self._push_the_rest)

    def _push_the_rest(self) -> None:
        self._will_push = False
        if self._pending:
            self.push()

    def take(self) -> list[Entry]:
        pending, self._pending = self._pending, []
        return list(starmap(encode, pending))

    def push(self) -> bool:
        """Hand the queued records to the store. Returns True if there is no write to wait for."""
        if self._pending and (entries := self.take()) and not self.error:
            try:
                self._last = self._lease.append(entries)
            except RetinueError as error:
                self._fail(error)
            if self._last is not None:
                self._last.add_done_callback(self._written)
        return self._last is None

    async def commit(self) -> None:
        """Wait until every record so far is durable, or `error` is set."""
        self.push()
        if (last := self._last) is not None:
            if not last.done():
                await wake_after(last)
            self._written(last)

    def close(self) -> None:
        self.records, self._index, self._on_error = [], None, lambda _: None

    def _written(self, future: asyncio.Future[None]) -> None:
        if not future.cancelled() and (error := future.exception()):
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        if self.error is None:
            self.error = error
            self._on_error(error)
