"""Reading a run as it happens, from this process or another."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncGenerator, Container, Iterator, Sequence

from msgspec.structs import replace

from retinue.core import events as e
from retinue.engine.format.records import Decoder, Record, place_of
from retinue.engine.reading.result import status_of
from retinue.engine.tasks import call_from_thread
from retinue.stores.base import Entry, RunRow, Store, run_topic
from retinue.stores.keys import Key, key_of

POLL_SECONDS = 0.25  # for news from a process that the store's hub does not hear
OWNED_POLL_SECONDS = 3.0  # the hub hears a run that is owned here, unless another process takes it over
BUFFER = 4096
PAGE = 1000


class Mailbox:
    """What a hub has published and one reader has yet to take. When it is full, the oldest entries go."""

    def __init__(self, *, keeps: bool = True) -> None:
        self._loop = asyncio.get_running_loop()
        self._news = asyncio.Event()
        self._keeps = keeps
        self.entries: deque[Entry] = deque(maxlen=BUFFER)
        self.released = False

    def __call__(self, entries: Sequence[Entry]) -> None:
        if not entries:
            self.released = True
        elif self._keeps:
            self.entries.extend(entries)
        else:
            return
        call_from_thread(self._loop, self._news.set)

    async def wait(self, seconds: float = POLL_SECONDS) -> None:
        timer = self._loop.call_later(seconds, self._news.set)
        try:
            await self._news.wait()
        finally:
            timer.cancel()
            self._news.clear()


def poll_seconds(run: Key, owned: Container[Key]) -> float:
    return OWNED_POLL_SECONDS if run in owned else POLL_SECONDS


def is_active(row: RunRow) -> bool:
    return status_of(row) in ("queued", "running")


@contextlib.contextmanager
def mailbox(store: Store, topic: str, *, keeps: bool = True) -> Iterator[Mailbox]:
    box = Mailbox(keeps=keeps)
    with store.hub.watch(topic, box):
        yield box


async def current(store: Store, run: Key) -> RunRow | None:
    """A run's row, or the row of the run whose question it answered."""
    row = await store.get(run)
    return await store.get(key_of(row.alias, row.tenant)) if row and row.alias else row


async def until_settled(
    store: Store, row: RunRow, owned: Container[Key] = (), seconds: float | None = None
) -> RunRow | None:
    """Wait until a run is neither queued nor running. None if it was deleted."""
    loop = asyncio.get_running_loop()
    deadline = None if seconds is None else loop.time() + seconds
    with mailbox(store, run_topic(row.key), keeps=False) as box:
        while (latest := await current(store, row.key)) and is_active(latest):
            if deadline and loop.time() > deadline:
                break
            await box.wait(poll_seconds(row.key, owned))
    return latest


async def follow(store: Store, row: RunRow, after: int, owned: Container[Key] = ()) -> AsyncGenerator[e.Event, None]:
    """Yields entries from the hub as they come. It reads the store to fill a gap, and to see the run end."""
    decode, text, seen = Decoder(row), _Text(), after

    async def stored(stop: int | None = None) -> AsyncGenerator[e.Event, None]:
        nonlocal seen
        while page := await store.read(row.key, seen, PAGE):
            for entry in page:
                if stop is not None and entry.seq >= stop:
                    return
                if stop is None and box.entries and entry.seq >= box.entries[0].seq:
                    return  # news came during the read, and its deltas go before this entry
                seen = entry.seq
                for event in text.shown(decode(entry)):
                    yield event
            if len(page) < PAGE:
                return

    with mailbox(store, run_topic(row.key)) as box:
        quiet = True
        while True:
            while box.entries:
                entry = box.entries.popleft()
                if entry.seq > seen + 1:
                    async for event in stored(entry.seq):
                        yield event
                if entry.seq > seen:
                    seen = entry.seq
                    for event in text.shown(decode(entry)):
                        yield event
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
                    async for event in follow(store, target, int(latest.outcome or 0), owned):
                        yield event
                if latest is None or not is_active(latest):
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
