"""Users' values as JSON, and back again as the same types. Nothing is pickled, and no module is imported by name.

A value is stored as its JSON and its *shape*, which names the classes in it. Plain JSON has the shape None.
"""

import base64
import dataclasses
import enum
import math
import sys
import types
import weakref
from collections import deque
from collections.abc import ItemsView, KeysView, Mapping, ValuesView
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_PLAIN = frozenset({str, int, bool, type(None)})
_COLLECTIONS: dict[str, type] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_SCALAR_MODULES = ("datetime", "decimal", "uuid", "pathlib", "pathlib._local", "fractions", "ipaddress")

# Classes that no module attribute leads to, such as those defined in a function.
_seen: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()


class Unstorable(TypeError):
    """A value has no JSON form."""


class UnknownClass(LookupError):
    """A stored value's class is not loaded in this process."""


@lru_cache(maxsize=1024)
def adapter(annotation: Any) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(annotation)


def to_json(value: object) -> Any:
    return value if type(value) in _PLAIN else freeze(value)[0]


def freeze(value: Any) -> tuple[Any, Any]:
    """A value's JSON, which shares nothing with it, and its shape."""
    try:
        return _freeze(value)
    except RecursionError:
        raise Unstorable("it contains itself, or is nested too deeply") from None


def _freeze(value: Any) -> tuple[Any, Any]:
    kind = type(value)
    if kind in _PLAIN:
        return value, None
    if kind is float:
        return (value, None) if math.isfinite(value) else (repr(value), "float")
    if isinstance(value, dict):
        return _freeze_dict(value)
    if isinstance(value, list | tuple | set | frozenset) and not hasattr(value, "_fields"):
        name = next(name for name, base in _COLLECTIONS.items() if isinstance(value, base))
        pairs = [_freeze(item) for item in value]
        if name.endswith("set"):
            pairs.sort(key=repr)
        shapes = [shape for _, shape in pairs] if any(shape for _, shape in pairs) else []
        return [data for data, _ in pairs], [name, shapes] if shapes or name != "list" else None
    if isinstance(value, Mapping):
        return _freeze_dict(dict(value))
    if isinstance(value, KeysView | ValuesView | ItemsView | range | deque):
        return _freeze(list(value))
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode(), "bytes"
    if _is_storable(kind):
        return _dump(value), remember(kind)
    for base in (str, int, float):
        if isinstance(value, base):
            return _freeze(base(value))
    raise Unstorable(f"a {kind.__name__} has no JSON form")


def _freeze_dict(value: dict[Any, Any]) -> tuple[Any, Any]:
    data, shapes, keys = {}, {}, {}
    for key, item in value.items():
        if type(key) is not str:
            frozen_key = _freeze(key)
            key = frozen_key[0] if isinstance(frozen_key[0], str) else msgspec.json.encode(frozen_key[0]).decode()
            keys[key] = list(frozen_key)
        data[key], shape = _freeze(item)
        if shape:
            shapes[key] = shape
    return data, ["dict", shapes, keys] if shapes or keys else None


def _is_storable(kind: type) -> bool:
    return (
        hasattr(kind, "__pydantic_serializer__")
        or dataclasses.is_dataclass(kind)
        or issubclass(kind, enum.Enum | msgspec.Struct)
        or (issubclass(kind, tuple) and hasattr(kind, "_fields"))
        or kind.__module__ in _SCALAR_MODULES
    )


def _dump(value: Any) -> Any:
    try:
        if isinstance(value, msgspec.Struct):
            return msgspec.to_builtins(value)
        kind: Any = type(value)
        return adapter(kind).dump_python(value, mode="json", by_alias=True, round_trip=True, warnings=False)
    except Exception as error:  # pydantic's errors have no common base
        raise Unstorable(f"a {type(value).__name__} has no JSON form ({str(error).splitlines()[0]})") from error


def remember(kind: type) -> str:
    name = f"{kind.__module__}:{kind.__qualname__}"
    _seen[name] = kind
    return name


def thaw(data: Any, shape: Any) -> Any:
    """A fresh copy of a frozen value. Raises UnknownClass, or ValueError if a class no longer accepts its data."""
    match shape:
        case None:
            return copy_json(data)
        case "float":
            return float(data)
        case "bytes":
            return base64.b64decode(data)
        case str():
            return _rebuild(data, _find_class(shape))
        case ["dict", shapes, keys]:
            return {thaw(*keys[k]) if k in keys else k: thaw(item, shapes.get(k)) for k, item in data.items()}
    name, shapes = shape
    return _COLLECTIONS[name](map(thaw, data, shapes or [None] * len(data)))


def _rebuild(data: Any, kind: Any) -> Any:
    """The value has been through its validators once. If they would now change or refuse it, they are left out."""
    try:
        value = validate(data, kind)
        if issubclass(kind, msgspec.Struct) or _dump(value) == data:
            return value
    except ValueError:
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


def validate(data: Any, annotation: Any) -> Any:
    """Read JSON as a type. Raises ValueError."""
    if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        return msgspec.convert(data, annotation)
    try:
        # As JSON text, because a strict model takes a date as a string there and nowhere else.
        return adapter(annotation).validate_json(msgspec.json.encode(data), by_name=True)
    except UnicodeEncodeError:
        return adapter(annotation).validate_python(data, by_name=True)


def _find_class(name: str) -> type:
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
        candidates = {kind for kind in defined if _is_storable(kind)}
        found = candidates.pop() if len(candidates) == 1 else None
    if not isinstance(found, type) or not _is_storable(found):
        raise UnknownClass(f"the class {qualified} of {module} is not loaded")
    return found


def copy_json(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: copy_json(item) for key, item in data.items()}
    if isinstance(data, list):
        return [copy_json(item) for item in data]
    return data


def explain(error: ValueError) -> str:
    """A validation error in one line, for a model or a person to act on."""
    if not hasattr(error, "errors"):
        return str(error)
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" if problem["loc"] else problem["msg"]
        for problem in error.errors()[:10]
    )
