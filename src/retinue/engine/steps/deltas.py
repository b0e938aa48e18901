"""Turns the pieces of a model's reply into events. Its cost does not depend on how deep the run is."""

import time
from typing import Any

from retinue.core import events as e
from retinue.core.patterns import ReadPartial
from retinue.core.values import copy_json
from retinue.engine.format.records import Record
from retinue.engine.steps.step import Step

# A follower that joins in mid-reply needs the text so far. Every delta of a short reply carries it, and some of a long.
RECAP_ALWAYS = 200  # characters
RECAP_SECONDS = 0.25
# A partial output is read again once the text has grown by this share. So all the reading of a reply, and all its
# events, come to a fixed multiple of its length.
REREAD_SHARE = 1 / 20


class DeltaEvents:
    def __init__(self, step: Step) -> None:
        self._execution, self._place, self._key = step.execution, step.frame.place, step.key
        self._journal, self._listeners = step.execution.journal, step.execution.listeners
        self.given = self.has_text = False
        self._pieces: list[str] = []
        self._try = self._length = 0
        self._recapped = 0.0

    def _emit(self, kind: Any, *content: Any) -> None:
        journal = self._journal
        journal.seq = seq = journal.seq + 1
        event = kind(*self._place, seq, time.time(), self._key, *content)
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


class PartialOutputEvents(DeltaEvents):
    """Also reads the text so far as a typed output."""

    def __init__(self, step: Step, read: ReadPartial) -> None:
        super().__init__(step)
        self._read = read
        self._start_over()

    def _start_over(self) -> None:
        self._read_text, self._unread, self._unread_length = "", list[str](), 0
        self._shown: Any = None

    def text(self, text: str) -> None:
        super().text(text)
        self._unread.append(text)
        self._unread_length += len(text)
        if self._unread_length >= REREAD_SHARE * len(self._read_text):
            self.show()

    def show(self) -> None:
        self._read_text += "".join(self._unread)
        self._unread, self._unread_length = [], 0
        if (output := self._read(self._read_text)) is not None and output != self._shown:
            self._shown = output
            self._emit(e.PartialOutputEvent, copy_json(output))

    def reset(self) -> None:
        super().reset()
        self._start_over()
