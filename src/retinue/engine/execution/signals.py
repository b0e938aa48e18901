"""The signals that have been sent to a run, as one attempt sees them."""

import asyncio
from collections.abc import Iterable

from retinue.engine.format.records import Record
from retinue.stores.base import Mail, Store
from retinue.stores.keys import Key


class Signals:
    """They are in the run's mail until it closes. The journal says which of them have been received."""

    def __init__(self, store: Store, run: Key, records: Iterable[Record]) -> None:
        self._store, self._run = store, run
        self._received = {record.signal for record in records if record.signal}
        self._mail: dict[int, Mail] = {}
        self.news = asyncio.Event()

    def notify(self) -> None:
        """There is new mail."""
        self.news.set()
        self.news = asyncio.Event()

    async def take(self, name: str, until: float | None) -> Mail | None:
        """The oldest signal of this name that came by `until` and has not been received."""
        new = await self._store.mail(self._run, max(self._mail, default=0))
        self._mail.update((piece.number, piece) for piece in new)
        for piece in self._mail.values():
            # Known by its time too, as a fork has its original's journal but mail of its own.
            if piece.name == name and (piece.number, piece.time) not in self._received:
                if until is not None and piece.time > until:
                    return None
                self._received.add((piece.number, piece.time))
                return piece
        return None
