"""Finding a run by a piece of its id or of its input."""

from collections.abc import Iterator

from retinue.core.jsonio import as_text, loads
from retinue.stores.rows import RunRow


def mentions(row: RunRow, text: str) -> bool:
    wanted, given = text.casefold(), loads(row.request or b"{}").get("input")
    return wanted in row.run_id.casefold() or any(wanted in piece.casefold() for piece in _pieces(given))


def _pieces(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _pieces(item)
    elif value is not None:
        yield as_text(value)
