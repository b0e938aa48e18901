"""Turns the pieces of a model's reply into events. Its cost does not depend on how deep the run is."""

import time
from typing import Any

from retinue.core import events as e
from retinue.engine.format.records import Record
from retinue.engine.steps.step import Step

# A follower that joins in mid-reply needs the text so far. Every delta of a short reply carries it, and some of a long.
RECAP_ALWAYS = 200  # characters
RECAP_SECONDS = 0.25


class DeltaEvents:
    def __init__(self, step: Step) -> None:
        self._execution, self._place, self._key = step.execution, step.frame.place, step.key
        self._journal, self._listeners = step.execution.journal, step.execution.listeners
        self.given = self.has_text = False
        self._pieces: list[str] = []
        self._try = self._length = 0
        self._recapped = 0.0

    def _emit(self, kind: Any, *text: str) -> None:
        journal = self._journal
        journal.seq = seq = journal.seq + 1
        event = kind(*self._place, seq, time.time(), self._key, *text)
        for listener in self._listeners:
            listener(event)
        if self._execution.has_followers:
            journal.relay(Record(event, place=self._position(event) if kind is e.TextDeltaEvent else None))

    def _position(self, event: e.TextDeltaEvent) -> tuple[int, int, str | None]:
        start, recap = self._length, None
        if start < RECAP_ALWAYS or event.time - self._recapped > RECAP_SECONDS:
            recap, self._recapped = "".join(self._pieces), event.time
            self._pieces = [recap]
        self._pieces.append(event.text)
        self._length += len(event.text)
        return self._try, start, recap

    def text(self, text: str) -> None:
        self.given = self.has_text = True
        self._emit(e.TextDeltaEvent, text)

    def reasoning(self, text: str) -> None:
        self.given = True
        self._emit(e.ReasoningDeltaEvent, text)

    def reset(self) -> None:
        if self.given:
            self.given = self.has_text = False
            self._pieces, self._length, self._try = [], 0, self._try + 1
            self._emit(e.TextResetEvent)

    async def drain(self) -> None:
        if (reader := self._execution.reader) and reader.full:
            await reader.room()
