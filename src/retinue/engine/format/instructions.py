"""Stores instructions that quote the session's state without the quotes.

Such instructions are a little longer in every turn, so whole copies would make the store grow with the square of the
turns. The state that a run began with is stored already, so a record need only say which part of it was quoted.
"""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct

from retinue.core.jsonio import as_text

LONG = 512  # characters; shorter instructions are stored as they are
_PROBE = 64


class Quote(Struct, array_like=True):
    """The first `length` characters of a value in the state. It is shown as JSON, by `repr`, or as joined texts."""

    path: list[str]
    style: str
    length: int
    separator: str = ""


class Quoting(Struct, array_like=True):
    turn: int  # the state is that which so many turns of the session left
    parts: list[str | Quote]


def with_quotes(text: str, state: dict[str, Any], turn: int) -> Quoting | None:
    """None if the text quotes nothing."""
    parts: list[str | Quote] = [text]
    for path, value in _values(state, []):
        parts = [piece for part in parts for piece in (_split(part, path, value) if isinstance(part, str) else [part])]
    return None if parts == [text] else Quoting(turn, parts)


def without_quotes(quoting: Quoting, state: dict[str, Any]) -> str:
    texts = []
    for part in quoting.parts:
        if isinstance(part, Quote):
            value: Any = state
            for key in part.path:
                value = value[key]
            part = _shown(value, part.style, part.separator)[: part.length]
        texts.append(part)
    return "".join(texts)


def _values(state: dict[str, Any], path: list[str]) -> Iterator[tuple[list[str], Any]]:
    for key, value in state.items():
        if isinstance(value, str | list | dict) and len(as_text(value)) >= _PROBE:
            yield [*path, key], value
            if isinstance(value, dict) and not path:
                yield from _values(value, [key])


def _shown(value: Any, style: str, separator: str) -> str:
    return as_text(value) if style == "json" else repr(value) if style == "repr" else separator.join(value)


def _split(text: str, path: list[str], value: Any) -> list[str | Quote]:
    styles = [("json", ""), ("repr", "")]
    if isinstance(value, list) and len(value) > 1 and all(isinstance(item, str) for item in value):
        styles.append(("join", text.partition(value[0] or " ")[2].partition(value[1] or " ")[0][:16]))
    for style, separator in styles if len(text) >= _PROBE else ():
        shown = _shown(value, style, separator)
        if len(shown) >= _PROBE and (start := text.find(shown[:_PROBE])) >= 0:
            low, high = _PROBE, len(shown)
            while low < high:  # the longest start of it that the text has
                middle = (low + high + 1) // 2
                low, high = (middle, high) if text.startswith(shown[:middle], start) else (low, middle - 1)
            return [text[:start], Quote(path, style, low, separator), text[start + low :]]
    return [text]
