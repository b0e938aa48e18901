"""Instances of users' classes: their fields, and how they are made again from JSON."""

import copy
import dataclasses
from collections import deque
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from typing import Any

import msgspec

from retinue.core.unchecked import read_unchecked
from retinue.core.validation import adapter, validate


class Unstorable(TypeError):
    """A value has no JSON form."""


def dump(value: Any) -> Any:
    """The JSON that the value's class reads back. Fingerprints are made of it, so it must not change."""
    try:
        if isinstance(value, msgspec.Struct):
            return msgspec.to_builtins(value)
        kind: Any = type(value)
        return adapter(kind).dump_python(value, mode="json", by_alias=True, round_trip=True, warnings=False)
    except Exception as error:  # pydantic's errors have no common base
        raise Unstorable(f"a {type(value).__name__} has no JSON form ({str(error).splitlines()[0]})") from error


def rebuild(data: Any, kind: Any) -> Any:
    """Read JSON with the class's validators. If they change or refuse what they once gave, they are left out."""
    try:
        value = validate(data, kind)
        if issubclass(kind, msgspec.Struct) or dump(value) == data:
            return value
    except Exception:  # a validator may raise anything at a form that it never expected
        if issubclass(kind, msgspec.Struct):
            raise
        return read_unchecked(data, kind, keep_plain=True)
    try:
        return read_unchecked(data, kind, keep_plain=True)
    except ValueError:  # its stored form is one that only its validators can read
        return value


def try_unchecked(data: Any, kind: Any) -> Any:
    """Read JSON without the class's validators. None if it cannot be."""
    try:
        return read_unchecked(data, kind)
    except Exception:  # the class may have no schema, and pydantic's errors have no common base
        return None


def has_fields(kind: type) -> bool:
    return hasattr(kind, "__pydantic_fields_set__") or hasattr(kind, "__dataclass_fields__")


def fields_of(value: Any) -> dict[str, Any]:
    kind: Any = type(value)
    names = _field_names(kind)
    if not hasattr(value, "__pydantic_fields_set__"):
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    # Not by attribute, which warns for a deprecated field.
    return {**{name: item for name, item in vars(value).items() if name in names}, **(value.__pydantic_extra__ or {})}


@lru_cache(maxsize=1024)
def _field_names(kind: Any) -> Collection[str]:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return [*kind.model_fields]


def given_fields(value: object) -> list[str] | None:
    """The fields that a pydantic model was given, which `exclude_unset` tells from those left at their defaults."""
    given = getattr(value, "__pydantic_fields_set__", None)
    return None if given is None else sorted(given)


def is_same(one: Any, other: Any) -> bool:
    """Stricter than `==`: the classes match all the way down."""
    if type(one) is not type(other):
        return False
    if type(one) in (str, int, bool):
        return bool(one == other)
    if has_fields(type(one)):
        return given_fields(one) == given_fields(other) and is_same(fields_of(one), fields_of(other))
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(is_same(item, other[key]) for key, item in one.items())
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(is_same, one, other))
    try:
        return (one == other) is True  # an array answers with an array
    except ValueError:
        return False


def private_state(value: Any) -> Iterator[dict[str, Any]]:
    """What the objects in a value hold beside their fields. A validator or `__post_init__` may have put it there."""
    if has_fields(type(value)):
        fields = fields_of(value)
        held = {**getattr(value, "__dict__", {}), **(getattr(value, "__pydantic_private__", None) or {})}
        if private := {name: item for name, item in held.items() if name not in fields}:
            yield private
        value = fields
    if isinstance(value, dict | list | tuple | set | frozenset | deque):
        for item in value.values() if isinstance(value, dict) else value:
            if type(item) not in (str, int, float):
                yield from private_state(item)


def replace_inside(value: Any, change: Callable[[Any], Any]) -> Any:
    """The value with `change` applied at every depth. Only what holds a change is copied, and no validator runs."""
    if type(value) in (str, int, float):
        return value
    if (changed := change(value)) is not value:
        return changed
    if isinstance(value, dict):
        pairs = replace_inside(items := list(value.items()), change)
        return value if pairs is items else dict(pairs)
    if isinstance(value, list | tuple | deque):
        items = [replace_inside(item, change) for item in value]
        if all(one is other for one, other in zip(items, value, strict=True)):
            return value
        base = next(base for base in (list, tuple, deque) if isinstance(value, base))
        return getattr(value, "_make", base)(items)
    if not (is_struct := isinstance(value, msgspec.Struct)) and not has_fields(type(value)):
        return value
    fields = msgspec.structs.asdict(value) if is_struct else fields_of(value)
    if (replaced := replace_inside(fields, change)) is fields:
        return value
    return _with_fields(copy.copy(value), replaced)


def mend(read: Any, kind: Any, fields: dict[str, Any], given: list[str] | None) -> Any:
    """Give a value that was read from JSON the fields that its JSON does not carry. With no value, make one of them."""
    if read is None:
        if missing := [name for name in _field_names(kind) if name not in fields]:
            raise ValueError(f"a stored {kind.__name__} lacks {', '.join(missing)}")
        read = object.__new__(kind) if given is None else kind.model_construct(**fields)
    if given is not None:
        object.__setattr__(read, "__pydantic_fields_set__", set(given))
    return _with_fields(read, fields)


def _with_fields(value: Any, fields: dict[str, Any]) -> Any:
    """Sets them even if the value is frozen."""
    for name, item in fields.items():
        if isinstance(value, msgspec.Struct):
            msgspec.structs.force_setattr(value, name, item)
        elif name in _field_names(value.__class__):
            object.__setattr__(value, name, item)
        elif (extra := getattr(value, "__pydantic_extra__", None)) is not None:
            extra[name] = item
    return value
