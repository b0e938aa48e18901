"""Instances of users' classes as JSON, and back. A class is found among those that are loaded, and never imported."""

import dataclasses
import enum
import sys
import types
import weakref
from collections.abc import Collection
from functools import lru_cache
from typing import Any

import msgspec

from retinue.core.validation import adapter, validate

_SCALAR_MODULES = (
    *("datetime", "decimal", "uuid", "pathlib", "pathlib._local", "fractions", "ipaddress"),
    "pydantic.networks",
)

# Classes that no module attribute leads to, such as those defined in a function.
_seen: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


class Unstorable(TypeError):
    """A value has no JSON form."""


class UnknownClass(LookupError):
    """A stored value's class is not loaded in this process."""


def is_storable(kind: type) -> bool:
    return (
        hasattr(kind, "__pydantic_serializer__")
        or dataclasses.is_dataclass(kind)
        or issubclass(kind, enum.Enum | msgspec.Struct)
        or (issubclass(kind, tuple) and hasattr(kind, "_fields"))
        or kind.__module__ in _SCALAR_MODULES
    )


def remember(kind: type) -> str:
    name = f"{kind.__module__}:{kind.__qualname__}"
    _seen[name] = kind
    return name


def find_class(name: str) -> type:
    module, _, qualified = name.partition(":")
    found: Any = _seen.get(name)
    # A script is `__main__` when it is run and has its own name when it is imported.
    for home in (module, "__main__"):
        if found is None:
            found = sys.modules.get(home)
            for part in qualified.split("."):
                found = getattr(found, part, None)
    if found is None:
        found = next((kind for kind in list(_seen.values()) if kind.__qualname__ == qualified), None)
    if found is None and module == "__main__":
        homes = [vars(home) for home in list(sys.modules.values()) if isinstance(home, types.ModuleType)]
        defined = [home[qualified] for home in homes if isinstance(home.get(qualified), type)]
        candidates = {kind for kind in defined if is_storable(kind)}
        found = candidates.pop() if len(candidates) == 1 else None
    if not isinstance(found, type) or not is_storable(found):
        raise UnknownClass(f"the class {qualified} of {module} is not loaded")
    return found


def dump(value: Any) -> Any:
    try:
        if isinstance(value, msgspec.Struct):
            return msgspec.to_builtins(value)
        kind: Any = type(value)
        return adapter(kind).dump_python(value, mode="json", by_alias=True, round_trip=True, warnings=False)
    except Exception as error:  # pydantic's errors have no common base
        raise Unstorable(f"a {type(value).__name__} has no JSON form ({str(error).splitlines()[0]})") from error


def rebuild(data: Any, kind: Any) -> Any:
    """The value has been through its validators once. If they would now change or refuse it, they are left out."""
    try:
        value = validate(data, kind)
        if issubclass(kind, msgspec.Struct) or dump(value) == data:
            return value
    except Exception:  # a validator may raise anything at a form that it never expected
        if issubclass(kind, msgspec.Struct):
            raise
        return _unchecked(kind).validate_json(msgspec.json.encode(data), by_name=True)
    try:
        return _unchecked(kind).validate_json(msgspec.json.encode(data), by_name=True)
    except ValueError:  # its stored form is one that only its validators can read
        return value


@lru_cache(maxsize=256)
def _unchecked(kind: Any) -> Any:
    from pydantic_core import SchemaValidator

    return SchemaValidator(_without_validators(adapter(kind).core_schema), _use_prebuilt=False)


def _without_validators(node: Any) -> Any:
    if type(node) in (list, tuple):
        return type(node)(map(_without_validators, node))
    if not isinstance(node, dict):
        return node
    if node.get("type") in ("function-before", "function-after", "function-wrap"):
        module = getattr(node["function"]["function"], "__module__", None) or "pydantic"
        if module.partition(".")[0] not in ("pydantic", "functools", *sys.stdlib_module_names):
            return {**_without_validators(node["schema"]), **({"ref": node["ref"]} if "ref" in node else {})}
    if node.get("type") in ("model", "dataclass"):
        node = {key: item for key, item in node.items() if key != "post_init" or node["type"] == "model"}
        node.pop("custom_init", None)
    return {key: _without_validators(item) for key, item in node.items()}


def has_fields(kind: type) -> bool:
    return hasattr(kind, "__pydantic_fields_set__") or dataclasses.is_dataclass(kind)


def fields_of(value: Any) -> dict[str, Any]:
    names = _field_names(type(value))
    if dataclasses.is_dataclass(value):
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    # Not by attribute, which warns for a deprecated field.
    return {**{name: item for name, item in vars(value).items() if name in names}, **(value.__pydantic_extra__ or {})}


def _field_names(kind: Any) -> Collection[str]:
    return (
        [field.name for field in dataclasses.fields(kind)] if dataclasses.is_dataclass(kind) else [*kind.model_fields]
    )


def given_fields(value: object) -> list[str] | None:
    """The fields that a pydantic model was given, which `exclude_unset` tells from those left at their defaults."""
    given = getattr(value, "__pydantic_fields_set__", None)
    return None if given is None else sorted(given)


def is_same(one: Any, other: Any) -> bool:
    """Stricter than `==`: the classes match all the way down."""
    if type(one) is not type(other):
        return False
    if has_fields(type(one)):
        return given_fields(one) == given_fields(other) and is_same(fields_of(one), fields_of(other))
    if isinstance(one, dict):
        return one.keys() == other.keys() and all(is_same(item, other[key]) for key, item in one.items())
    if isinstance(one, list | tuple):
        return len(one) == len(other) and all(map(is_same, one, other))
    return (one == other) is True  # an array answers with an array


def mend(data: Any, kind: Any, fields: dict[str, Any], given: list[str] | None) -> Any:
    """Rebuild a value, and give it the fields that its JSON does not carry. Raises ValueError."""
    try:
        value = rebuild(data, kind)
    except ValueError:
        if not fields.keys() >= set(_field_names(kind)):
            raise
        value = object.__new__(kind) if given is None else kind.model_construct(**fields)
    names, extra = set(_field_names(kind)), getattr(value, "__pydantic_extra__", None)
    for name, item in fields.items():
        if name in names:
            object.__setattr__(value, name, item)  # as it may be frozen
        elif extra is not None:
            extra[name] = item
    if given is not None:
        object.__setattr__(value, "__pydantic_fields_set__", set(given))
    return value
