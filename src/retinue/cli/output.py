"""What commands print. Results go to stdout, and everything else to stderr."""

import contextlib
import json
import os
import sys
from collections.abc import Iterator

from rich.text import Text

from retinue.core.errors import RetinueError
from retinue.core.values import to_json
from retinue.view.text import console_on, harmless, harmless_json

Part = str | tuple[str, str]  # text, or text and its style


def styled(*parts: Part) -> Text:
    return Text.assemble(*[harmless(p) if isinstance(p, str) else (harmless(p[0]), p[1]) for p in parts])


def say(*parts: Part) -> None:
    console_on(sys.stderr).print(styled(*parts), soft_wrap=True)


def emit(text: str) -> None:
    """A program gets `text` exactly. A terminal gets it with its control characters spelt out."""
    out = sys.__stdout__
    if out is None:
        return
    out.flush()
    if out.isatty():
        data = harmless(text).encode(out.encoding, "backslashreplace")
    else:
        data = text.encode("utf-8", "backslashreplace")
    try:
        out.buffer.write(data if data.endswith(b"\n") else data + b"\n")
        out.buffer.flush()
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
    """Sends what the user's code prints to stderr, when a program is reading stdout."""
    with contextlib.redirect_stdout(sys.stdout if sys.stdout is not None and sys.stdout.isatty() else sys.stderr):
        yield
