"""Stands in for stdout or stderr while a live view is on the screen."""

import io
import threading
from typing import IO

from rich.console import Console
from rich.text import Text

from retinue.view.text import harmless


class Capture(io.TextIOBase):
    """Finished lines go above the view. An unfinished one, such as a progress bar, is kept for the view to draw.

    rich's own proxy prints a new line at each flush, which turns one progress bar into hundreds.
    """

    def __init__(self, stream: IO[str], console: Console) -> None:
        self._stream = stream
        self._console = console
        self._line = ""
        self._released = False
        self._lock = threading.RLock()

    def write(self, text: str) -> int:
        with self._lock:
            if self._released:  # a log handler or a progress bar may hold on to this object
                return self._stream.write(text)
            *finished, line = (self._line + text).split("\n")
            self._line = _overwritten(line) + ("\r" if line.endswith("\r") else "")
        for line in finished:
            self._console.print(_coloured(line), soft_wrap=True)
        return len(text)

    def unfinished(self) -> Text:
        return _coloured(self._line)

    def release(self) -> None:
        with self._lock:
            self._released = True
        if line := self.unfinished():
            self._console.print(line, soft_wrap=True)

    def flush(self) -> None:
        if self._released and not self._stream.closed:
            self._stream.flush()

    def isatty(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()

    @property
    def encoding(self) -> str:  # type: ignore[override]
        return self._console.encoding

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)


def _overwritten(line: str) -> str:
    return line.rstrip("\r").rpartition("\r")[2]


def _coloured(line: str) -> Text:
    """Keeps a line's colours, and drops whatever would move the cursor."""
    text = Text.from_ansi(_overwritten(line))
    return text if harmless(text.plain) == text.plain else Text(harmless(text.plain))
