"""How values are laid out in columns. This is part of the stored format."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, overload

from retinue.core.jsonio import loads
from retinue.stores.base import RunRow, SessionRow

Record = Any  # a tuple from sqlite3, or a Record from asyncpg

KEY_LENGTH = 100  # this many characters of a packed name tell it from every other, so an index needs no more
_MARK = "\\"
_DIGEST_LENGTH = 64

# A run is read as these columns, and `run_values` gives all but the last three.
RUN = (
    "run_id, member, session_id, user_id, metadata, request, status, outcome, created, updated, managed, closed, "
    "alias, position, epoch, owner"
)
RUN_WIDTH = RUN.count(",") + 1
POSITION, EPOCH, OWNER = range(RUN_WIDTH - 3, RUN_WIDTH)
SESSION = "session_id, user_id, open_run, turns, revision"


@overload
def pack(name: str) -> str: ...
@overload
def pack(name: None) -> None: ...
def pack(name: str | None) -> str | None:
    """An ordinary name stays readable. Any other (NUL, a lone surrogate, very long) is escaped behind its digest."""
    if name is None or (len(name) < KEY_LENGTH and name.isascii() and name.isprintable() and name[:1] != _MARK):
        return name
    escaped = name.encode("unicode_escape")
    return _MARK + hashlib.sha256(escaped).hexdigest() + escaped.decode()


def unpack(packed: Any) -> Any:
    if packed is None or packed[:1] != _MARK:
        return packed
    return packed[1 + _DIGEST_LENGTH :].encode().decode("unicode_escape")


def labels(metadata: Mapping[str, Any]) -> list[str]:
    """A digest of each key with its value. Searching these needs no JSON parser, and SQL's refuse some text."""
    pairs = (json.dumps([key, _whole_numbers(value)], sort_keys=True) for key, value in metadata.items())
    return [hashlib.sha256(pair.encode()).hexdigest()[:24] for pair in pairs]


def _whole_numbers(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _whole_numbers(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_whole_numbers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value


def run_labels(row: RunRow) -> str:
    return " ".join(labels(loads(row.metadata) or {}))


def run_values(row: RunRow) -> tuple[Any, ...]:
    return (
        pack(row.run_id),
        pack(row.member),
        pack(row.session_id),
        pack(row.user_id),
        row.metadata,
        row.request,
        row.status,
        row.outcome,
        row.created,
        row.updated,
        row.managed,
        row.closed,
        pack(row.alias),
    )


def run_row(record: Record, *, alive: bool) -> RunRow:
    return RunRow(
        run_id=unpack(record[0]),
        member=unpack(record[1]),
        session_id=unpack(record[2]),
        user_id=unpack(record[3]),
        metadata=record[4],
        request=record[5],
        status=record[6],
        outcome=record[7],
        created=record[8],
        updated=record[9],
        managed=bool(record[10]),
        closed=bool(record[11]),
        alias=unpack(record[12]),
        position=record[POSITION],
        epoch=record[EPOCH],
        alive=alive,
    )


def session_row(record: Record) -> SessionRow:
    return SessionRow(
        session_id=unpack(record[0]),
        user_id=unpack(record[1]),
        open_run=unpack(record[2]),
        turns=record[3],
        revision=record[4],
    )
