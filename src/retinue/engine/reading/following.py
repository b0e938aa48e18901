"""Reading a run as it happens, from this process or another."""

import asyncio
import contextlib
import threading
import time
from collections import deque
from collections.abc import AsyncGenerator, Callable, Container, Iterator, Sequence

from msgspec.structs import replace

from retinue.core import events as e
from retinue.engine.format.records import Record, place_of
from retinue.engine.reading.result import status_of
from retinue.engine.reading.sessions import EventDecoder
from retinue.engine.tasks import call_from_thread
from retinue.stores.base import Entry, RunRow, Store, run_topic
from retinue.stores.keys import Key, key_of

POLL_SECONDS = 0.25  # for news from a process that the store's hub does not hear
OWNED_POLL_SECONDS = 20.0  # the hub hears a run that is owned here, and its owner hears of a takeover
WAKING_SECONDS = 2.0
PAGE = 1000
# A reader that has stalled holds about this many bytes from the store, and as many again from the hub.
PAGE_BYTES = 512 * 1024
_PAGE_ENTRIES = 200
_ENTRY_BYTES = 128  # beside its data


class Mailbox:
    """What a hub has published and one reader has yet to take. When it is full, the oldest entries go."""

    __slots__ = ("_bytes", "_has_news", "_keeps", "_lock", "_loop", "_waiter", "entries", "released")

    def __init__(self, *, keeps: bool = True) -> None:
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._has_news = self.released = False
        self._keeps, self._bytes, self._lock = keeps, 0, threading.Lock()
        self.entries: deque[Entry] = deque()

    def __call__(self, entries: Sequence[Entry]) -> None:
        if not entries:
            self.released = True
        elif self._keeps:
            with self._lock:
                for entry in entries:
                    self.entries.append(entry)
                    self._bytes += len(entry.data) + _ENTRY_BYTES
                while self._bytes > PAGE_BYTES and len(self.entries) > 1:
                    self._bytes -= len(self.entries.popleft().data) + _ENTRY_BYTES
        else:
            return
        if asyncio._get_running_loop() is self._loop:
            self._wake()
        else:
            call_from_thread(self._loop, self._wake)

    def take(self) -> Entry:
        with self._lock:
            entry = self.entries.popleft()
            self._bytes -= len(entry.data) + _ENTRY_BYTES
        return entry

    def _wake(self) -> None:
        self._has_news = True
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, seconds: float = POLL_SECONDS) -> None:
        if not self._has_news:
            self._waiter = self._loop.create_future()
            timer = self._loop.call_later(seconds, self._wake)
            try:
                await self._waiter
            finally:
                timer.cancel()
        self._has_news = False


def poll_seconds(run: Key, owned: Container[Key]) -> float:
    return OWNED_POLL_SECONDS if run in owned else POLL_SECONDS


def is_active(row: RunRow) -> bool:
    return status_of(row) in ("queued", "running")


def is_active_or_waking(row: RunRow) -> bool:
    """A run that was answered while it was busy pauses for a moment, before whoever answered it takes it up."""
    if row.status != "paused" or row.wake is None:
        return is_active(row)
    return row.wake <= time.time() < max(row.wake, row.updated) + WAKING_SECONDS


@contextlib.contextmanager
def mailbox(store: Store, topic: str, *, keeps: bool = True) -> Iterator[Mailbox]:
    box = Mailbox(keeps=keeps)
    with store.hub.watch(topic, box):
        yield box


def as_seen(row: RunRow, expects_recovery: bool) -> RunRow:
    """A dead server's run counts as running only to a reader that expects another server to take it up."""
    return row if expects_recovery or row.alive or row.status != "running" else replace(row, managed=False)


async def read_page(store: Store, run: Key, after: int) -> tuple[list[Entry], bool]:
    """Some of the entries past `after`, and whether there may be more."""
    page = await store.read(run, after, _PAGE_ENTRIES, max_bytes=PAGE_BYTES)
    return page, len(page) == _PAGE_ENTRIES or sum(len(entry.data) for entry in page) >= PAGE_BYTES


async def current(store: Store, run: Key) -> RunRow | None:
    """A run's row, or the row of the run whose question it answered."""
    row = await store.get(run)
    return await store.get(key_of(row.alias, row.tenant)) if row and row.alias else row


async def until_settled(
    store: Store,
    row: RunRow,
    owned: Container[Key] = (),
    seconds: float | None = None,
    *,
    expects_recovery: bool = True,
    is_busy: Callable[[RunRow], bool] = is_active,
) -> RunRow | None:
    """Wait until a run is neither queued nor running. None if it was deleted."""
    loop = asyncio.get_running_loop()
    deadline = None if seconds is None else loop.time() + seconds
    with mailbox(store, run_topic(row.key), keeps=False) as box:
        while (latest := await current(store, row.key)) and is_busy(as_seen(latest, expects_recovery)):
            if deadline and loop.time() > deadline:
                break
            await box.wait(poll_seconds(row.key, owned))
    return latest


async def follow(
    store: Store, row: RunRow, after: int, owned: Container[Key] = (), *, expects_recovery: bool = True
) -> AsyncGenerator[e.Event, None]:
    """Yields entries from the hub as they come. It reads the store to fill a gap, and to see the run end."""
    decode, text, seen = EventDecoder(row, store), _Text(), after

    async def stored(stop: int | None = None) -> AsyncGenerator[e.Event, None]:
        nonlocal seen
        more = True
        while more:
            page, more = await read_page(store, row.key, seen)
            for entry in page:
                if stop is not None and entry.seq >= stop:
                    return
                if stop is None and box.entries and entry.seq >= box.entries[0].seq:
                    return  # news came during the read, and its deltas go before this entry
                seen = entry.seq
                for event in text.shown(await decode.complete(entry)):
                    yield event

    with mailbox(store, run_topic(row.key)) as box:
        quiet, completed = True, False
        while True:
            while box.entries:
                entry = box.take()
                if entry.seq > seen + 1:
                    async for event in stored(entry.seq):
                        yield event
                if entry.seq > seen:
                    seen = entry.seq
                    for event in text.shown(await decode.complete(entry)):
                        completed = type(event) is e.RunCompletedEvent and event.parent_run_id is None
                        yield event
            if completed and box.released:
                return  # nothing can follow that, so the store need not be asked
            if quiet or box.released:
                box.released = False
                latest = await store.get(row.key)
                if box.entries:
                    continue
                async for event in stored():
                    yield event
                if box.entries:
                    continue
                if latest and latest.alias and (target := await store.get(key_of(latest.alias, row.tenant))):
                    async for event in follow(
                        store, target, int(latest.outcome or 0), owned, expects_recovery=expects_recovery
                    ):
                        yield event
                if latest is None or not is_active(as_seen(latest, expects_recovery)):
                    return
            await box.wait(poll_seconds(row.key, owned))
            quiet = not box.entries


class _Text:
    """Keeps the deltas that a follower gets for one model call a prefix of its text, whatever it has missed."""

    def __init__(self) -> None:
        self._given: dict[tuple[str, str], tuple[int, int]] = {}  # which try, and how many characters

    def shown(self, record: Record) -> Iterator[e.Event]:
        event = record.event
        call = event.run_id, event.step
        if record.place is None:
            if not isinstance(event, e.ReasoningDeltaEvent | e.PartialOutputEvent):
                self._given.pop(call, None)
            if record.role == "public":
                yield event
            return
        attempt, start, recap = record.place
        last_attempt, given = self._given.get(call, (attempt, 0))
        if last_attempt != attempt:
            given = 0
            yield replace(e.TextResetEvent(*place_of(event)), seq=event.seq, time=event.time, step=event.step)
        if start == given or recap is not None:
            yield replace(event, text=recap[given:] + event.text) if recap and start != given else event
            given = start + len(event.text)
        self._given[call] = attempt, given
