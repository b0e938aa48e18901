"""How values are laid out in columns. This is part of the stored format."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any, overload

from retinue.core.jsonio import loads
from retinue.core.usage import Charge
from retinue.stores.keys import Key, key_of
from retinue.stores.rows import Feedback, RunRow, SessionRow, Waits

Record = Any  # a tuple from sqlite3, or a Record from asyncpg

KEY_LENGTH = 100  # this many characters of a packed name tell it from every other, so an index needs no more
_MARK = "\\"
_DIGEST_LENGTH = 64
_IN_TENANT = _MARK + "@"  # no digest starts so

# A run is read as these columns. `run_values` gives those of NEW_RUN.
NEW_RUN = (
    "run_id, member, session_id, user_id, metadata, request, status, outcome, created, updated, managed, closed, "
    "alias, tenant, trial, forked_from"
)
RUN = f"{NEW_RUN}, wake, feedback, position, epoch, owner"
RUN_WIDTH = RUN.count(",") + 1
POSITION, EPOCH, OWNER = range(RUN_WIDTH - 3, RUN_WIDTH)
SESSION = "session_id, user_id, open_run, turns, revision, tenant"
# `charge_values` gives these columns of the ledger.
CHARGE = (
    "member, provider, model, calls, input_tokens, output_tokens, cached_tokens, cache_write_tokens, "
    "reasoning_tokens, cost"
)
_LARGEST_COUNT = 2**40  # a server may report any number, and the ledger's sums must fit 64 bits


@overload
def pack(name: str) -> str: ...
@overload
def pack(name: None) -> None: ...
def pack(name: str | None) -> str | None:
    """An ordinary name stays readable. Any other (NUL, a lone surrogate, very long) is escaped behind its digest."""
    return None if name is None else _pack(name, KEY_LENGTH)


def _pack(name: str, room: int) -> str:
    if len(name) < room and name.isascii() and name.isprintable() and name[:1] != _MARK:
        return name
    escaped = name.encode("unicode_escape")
    return _MARK + hashlib.sha256(escaped).hexdigest() + escaped.decode()


def pack_key(key: Key) -> str:
    """A tenant's id has the tenant in it, so that one column tells it from every other tenant's."""
    if isinstance(key, str):
        return _pack(key, KEY_LENGTH)
    return _IN_TENANT + _pack(f"{len(key[0])}:{key[0]}/{key[1]}", KEY_LENGTH - len(_IN_TENANT))


def pack_id(name: str | None, tenant: str | None) -> str | None:
    return None if name is None else pack_key(key_of(name, tenant))


def pack_tenant(tenant: str | None) -> str:
    return pack(tenant) or ""


def slot(key: Key) -> str:
    """A short text that only this key has, for an index. It cannot be unpacked."""
    return pack_key(key)[:KEY_LENGTH]


def unpack(packed: Any) -> Any:
    """The name that `pack` was given, or the id that `pack_key` was given."""
    if packed is None or packed[:1] != _MARK:
        return packed
    if packed.startswith(_IN_TENANT):
        length, _, rest = unpack(packed[len(_IN_TENANT) :]).partition(":")
        return rest[int(length) + 1 :]
    return packed[1 + _DIGEST_LENGTH :].encode().decode("unicode_escape")


def unpack_key(packed: str) -> Key:
    name: str = unpack(packed)
    if not packed.startswith(_IN_TENANT):
        return name
    length, _, rest = unpack(packed[len(_IN_TENANT) :]).partition(":")
    return rest[: int(length)], name


def signal_label(name: str) -> str:
    return f"signal {slot(name)}"


def approver_label(role: str, tenant: str | None) -> str:
    return f"approver {slot(key_of(role, tenant))}"


def wait_labels(waits: Waits, tenant: str | None) -> list[str]:
    roles = (approver_label(role, tenant) for role in waits.approvers)
    return sorted({*map(signal_label, waits.signals), *roles, *(["person"] if waits.person else ())})


def charge_values(charge: Charge) -> tuple[Any, ...]:
    counts = (
        charge.calls,
        charge.input_tokens,
        charge.output_tokens,
        charge.cached_tokens,
        charge.cache_write_tokens,
        charge.reasoning_tokens,
    )
    names = pack(charge.member), pack(charge.provider), pack(charge.model)
    return *names, *[max(0, min(int(count), _LARGEST_COUNT)) for count in counts], charge.fixed_cost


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
        pack_key(row.key),
        pack(row.member),
        pack_id(row.session_id, row.tenant),
        pack(row.user_id),
        row.metadata,
        row.request,
        row.status,
        row.outcome,
        row.created,
        row.updated,
        row.managed,
        row.closed,
        pack_id(row.alias, row.tenant),
        pack_tenant(row.tenant),
        pack(row.trial),
        pack(row.forked_from),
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
        tenant=unpack(record[13]) or None,
        trial=unpack(record[14]),
        forked_from=unpack(record[15]),
        wake=record[16],
        feedback=record[17] and Feedback(**loads(record[17])),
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
        tenant=unpack(record[5]) or None,
    )
