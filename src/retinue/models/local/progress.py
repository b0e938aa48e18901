"""Shows a download or a conversion on stderr."""

import os
import sys
from contextlib import suppress

_WIDTH = 20
_AROUND = len("Downloading [] 100%")


class Progress:
    """Redraws one line on a terminal. Elsewhere it writes a line for each tenth."""

    def __init__(self) -> None:
        self._shown: tuple[str, int] | None = None
        self._line_open = False

    def say(self, text: str) -> None:
        self.end_line()
        _write(text + "\n")

    def advance(self, step: str, done: int, total: int) -> None:
        percent = max(0, min(100, done * 100 // max(total, 1)))
        redraw = _can_redraw()
        position = (step, percent if redraw else percent // 10)
        if position == self._shown:
            return
        self._shown = position
        width = max(0, min(_WIDTH, _columns() - _AROUND - 1))  # a line that wraps cannot be redrawn
        line = f"{step:<11} [{'#' * (percent * width // 100):<{width}}] {percent:3}%"
        self._line_open = redraw and percent < 100
        _write(("\r" if redraw else "") + line + ("" if self._line_open else "\n"))

    def end_line(self) -> None:
        if self._line_open:
            self._line_open = False
            _write("\n")


def _can_redraw() -> bool:
    with suppress(AttributeError, ValueError):
        return sys.stderr.isatty()
    return False


def _columns() -> int:
    with suppress(AttributeError, OSError, ValueError):
        return os.get_terminal_size(sys.stderr.fileno()).columns or 80
    return 80


def _write(text: str) -> None:
    with suppress(AttributeError, OSError, ValueError):  # A missing or closed stderr must not stop the download.
        sys.stderr.write(text)
        sys.stderr.flush()
