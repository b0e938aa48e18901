"""What commands print. Results go to stdout, and everything else to stderr."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator
from typing import IO, TextIO

from rich.text import Text

from retinue.core.errors import RetinueError
from retinue.core.values import to_json
from retinue.view.text import console_on, harmless, harmless_json

Part = str | tuple[str, str]  # text, or text and its style

_set_aside: list[TextIO] = []  # the real stdout, while its descriptor leads to stderr


def styled(*parts: Part) -> Text:
    return Text.assemble(*[harmless(p) if isinstance(p, str) else (harmless(p[0]), p[1]) for p in parts])


def say(*parts: Part) -> None:
    console_on(sys.stderr).print(styled(*parts), soft_wrap=True)


def emit(text: str) -> None:
    """A program gets `text` exactly. A terminal gets it with its control characters spelt out."""
    out = _set_aside[0] if _set_aside else sys.__stdout__
    if out is None:
        return
    out.flush()
    if out.isatty():
        data = harmless(text).encode(out.encoding, "backslashreplace")
    else:
        data = text.encode("utf-8", "backslashreplace")
    with writing_to(out):
        out.buffer.write(data if data.endswith(b"\n") else data + b"\n")
        out.buffer.flush()


@contextlib.contextmanager
def writing_to(out: IO[str]) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), out.fileno())  # or Python would fail again as it exits
        raise RetinueError(f"Cannot write the output: {error.strerror}.") from error


def emit_json(text: str) -> None:
    emit(harmless_json(text))


def answer_text(output: object) -> str:
    """Text as it is, an object as its own class prints it, and anything else as JSON."""
    if isinstance(output, str) or "__str__" in vars(type(output)):
        return str(output)
    return json.dumps(to_json(output), indent=2, ensure_ascii=False)


@contextlib.contextmanager
def stdout_kept_clean() -> Iterator[None]:
    """Sends what the user's code and its child processes print to stderr, when a program is reading stdout."""
    out = sys.__stdout__
    if out is None or out.isatty() or _set_aside:
        yield
        return
    out.flush()
    with open(os.dup(out.fileno()), "w") as real, open(os.devnull, "w") as nowhere:
        os.dup2((sys.__stderr__ or nowhere).fileno(), out.fileno())
        _set_aside.append(real)
        try:
            with contextlib.redirect_stdout(sys.stderr):
                yield
        finally:
            _set_aside.clear()
            os.dup2(real.fileno(), out.fileno())
