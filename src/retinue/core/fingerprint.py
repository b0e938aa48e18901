"""A short hash of values, from which a step's key is made.

Keys are stored, so a value's hash must never change. That is why this file has its own JSON, and does not share the one
that models are shown, which may improve.
"""

import base64
import math
import re
import sys
from collections import deque
from collections.abc import Hashable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from typing import Any

import msgspec

from retinue.core import objects
from retinue.core.classes import is_storable
from retinue.core.jsonio import dumps
from retinue.core.objects import Unstorable

_PLAIN = (str, int, bool, type(None))
_SEQUENCES = (list, tuple, KeysView, ValuesView, ItemsView, range, deque)


def fingerprint(*parts: object) -> str:
    import hashlib  # which loads OpenSSL's digests, and many programs never get here

    return hashlib.blake2b(dumps([_identity(part) for part in parts]), digest_size=6).hexdigest()


def _identity(value: object) -> Any:
    """A live object counts by its class alone, as it is a new object in a new process."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, dict):
        return sorted(([_key(key), _identity(item)] for key, item in value.items()), key=lambda pair: pair[0])
    if isinstance(value, list | tuple):
        return [_identity(item) for item in value]
    try:
        return _json(value)
    except (Unstorable, RecursionError):
        return type(value).__qualname__


def _key(key: object) -> str:
    if isinstance(key, str):
        return str(key)
    if _with_sorted_sets(key) is not key:
        return repr(_identity(key))
    return re.sub(r" at 0x[0-9a-fA-F]+>", ">", str(key))


def _json(value: Any) -> Any:
    kind = type(value)
    if kind in _PLAIN:
        return value
    if kind is float:
        return value if math.isfinite(value) else repr(value)
    if isinstance(value, Mapping):
        keys = [key if isinstance(key, str) else msgspec.json.encode(key).decode() for key in map(_json, value)]
        return dict(zip(keys, map(_json, value.values()), strict=True))
    if isinstance(value, set | frozenset):
        return sorted(map(_json, value), key=lambda data: f"{data!r},")
    if isinstance(value, _SEQUENCES) and not hasattr(value, "_fields"):
        return [_json(item) for item in value]
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode()
    if is_storable(kind):
        return objects.dump(_with_sorted_sets(value))
    if kind.__module__ == "numpy" and hasattr(value, "tolist"):
        return _json(value.tolist())
    for base in (str, int, float):
        if isinstance(value, base):
            return _json(base(value))
    raise Unstorable(kind.__name__)


class _Sorted:
    def __iter__(self) -> Iterator[Any]:
        return iter(sorted(super().__iter__(), key=lambda item: repr(_identity(item))))  # type: ignore[misc]


class _SortedSet(_Sorted, set[Any]):
    pass


class _SortedFrozenSet(_Sorted, frozenset[Any]):
    pass


def _with_sorted_sets(value: Any) -> Any:
    """A class writes a set in the order of its hashes. That is kept where it is the same in every process."""

    def sort(item: Any) -> Any:
        if not isinstance(item, set | frozenset):
            return item
        inner = [_with_sorted_sets(member) for member in item]
        is_steady = len(item) < 2 or all(map(_has_steady_hash, item))
        if is_steady and all(one is other for one, other in zip(inner, item, strict=True)):
            return item
        return _SortedSet(inner) if isinstance(item, set) else _SortedFrozenSet(inner)

    return objects.replace_inside(value, sort)


def _has_steady_hash(value: Any) -> bool:
    """Numbers hash alike in every process, and so does what is made of them. Text and bytes go by the hash seed."""
    owner = next(kind for kind in type(value).__mro__ if "__hash__" in vars(kind))
    if owner in (tuple, frozenset):
        return all(map(_has_steady_hash, value))
    if value is None:
        return sys.version_info >= (3, 12)  # before that, it went by its address
    if owner.__module__ == "datetime":
        return owner.__name__ == "timedelta" or getattr(value, "tzinfo", None) is not None
    if owner in (int, float, complex) or owner.__module__ in ("decimal", "fractions", "uuid"):
        return bool(value == value)  # NaN goes by its address
    if owner.__module__ == "numpy":
        return _has_steady_hash(value.item())
    if not objects.has_fields(type(value)):
        return hash(value) == 0  # empty text
    fields = [
        item for item in objects.fields_of(value).values() if isinstance(item, Hashable) and _has_steady_hash(item)
    ]
    return hash(value) in (hash(tuple(fields)), *map(hash, fields), *(hash((item,)) for item in fields))
