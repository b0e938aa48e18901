"""Carries a hub's news between processes, by NOTIFY.

Each topic has a channel of its own, so a process hears only of the runs that it watches. Notices are sent in batches
and apart from the journal's commits, because PostgreSQL lets only one notifying transaction commit at a time.
"""

import base64
import hashlib
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import msgspec

from retinue.stores.base import Entry
from retinue.stores.hub import Hub, Watcher

_PIECE = 7900  # a payload must stay under 8,000 bytes
_LARGEST_STORED = 4096  # a follower reads a bigger one from the journal
_LARGEST_DELTA = 256 * 1024

_Batches = list[list[tuple[int, bytes, bool]]]
_decode = msgspec.msgpack.Decoder(_Batches).decode


def channel(secret: str, topic: str) -> str:
    """Any role may listen to any channel, so its name depends on a secret that only the tables' readers know."""
    return "retinue_" + hashlib.sha256((secret + topic).encode(errors="surrogatepass")).hexdigest()[:32]


class Notices:
    """Turns what was published on a topic into payloads, and payloads back into that."""

    def __init__(self) -> None:
        self._sender = secrets.token_hex(6)
        self._pieces: list[str] = []

    def encode(self, published: Sequence[Sequence[Entry]]) -> list[str]:
        batches: _Batches = []
        for entries in published:
            if not entries:
                batches.append([])
            for entry in entries:
                if len(entry.data) > (_LARGEST_STORED if entry.durable else _LARGEST_DELTA):
                    batches.append([])  # tells a watcher to look at the store
                elif batches and batches[-1]:
                    batches[-1].append((entry.seq, entry.data, entry.durable))
                else:
                    batches.append([(entry.seq, entry.data, entry.durable)])
        text = base64.b64encode(msgspec.msgpack.encode(batches)).decode()
        starts = range(0, len(text), _PIECE)
        return [f"{self._sender} {n} {len(starts)} {text[start : start + _PIECE]}" for n, start in enumerate(starts)]

    def decode(self, payload: str) -> list[list[Entry]]:
        """The pieces of a notice are sent in one transaction, so they arrive together and in order."""
        try:
            sender, number, count, piece = payload.split(" ")
            if sender == self._sender:
                return []
            del self._pieces[int(number) :]
            self._pieces.append(piece)
            if len(self._pieces) < int(count):
                return []
            batches = _decode(base64.b64decode("".join(self._pieces)))
        except (ValueError, msgspec.DecodeError):
            return [[]]
        return [[Entry(*fields) for fields in batch] for batch in batches]


class ListeningHub(Hub):
    """A hub that says when its topics change."""

    def __init__(self, changed: Callable[[], None]) -> None:
        super().__init__()
        self._changed = changed

    @contextmanager
    def watch(self, topic: str, watcher: Watcher) -> Iterator[None]:
        with super().watch(topic, watcher):
            self._changed()
            yield

    def topics(self) -> set[str]:
        return set(self._watchers.copy())
