"""The signals that have been sent to a run, as one attempt sees them."""

import asyncio
from collections.abc import Iterable

from retinue.engine.execution.arrivals import Arrivals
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
        self.arrivals = Arrivals()

    def notify(self) -> None:
        """There is new mail."""
        self.news.set()
        self.news = asyncio.Event()

    async def find(self, name: str, until: float | None) -> Mail | None:
        """The oldest signal of this name that came by `until` and has not been received."""
        self.arrivals.looking += 1
        try:
            new = await self._store.mail(self._run, max(self._mail, default=0))
        finally:
            self.arrivals.looking -= 1
        self._mail.update((piece.number, piece) for piece in new)
        for piece in self._mail.values():
            # Known by its time too, as a fork has its original's journal but mail of its own.
            if piece.name == name and (piece.number, piece.time) not in self._received:
                return piece if until is None or piece.time <= until else None
        return None

    def receive(self, piece: Mail) -> bool:
        """False if another step has received it since it was found."""
        is_new = (piece.number, piece.time) not in self._received
        self._received.add((piece.number, piece.time))
        return is_new
