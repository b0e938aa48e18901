"""Users' values as JSON, and back again as the same types. Nothing is pickled.

A value is stored as its JSON and its *shape*, which names the classes in it and holds any fields that their JSON
leaves out or changes. Plain JSON has the shape None.
"""

import base64
import contextlib
import math
from collections import deque
from collections.abc import ItemsView, KeysView, Mapping, ValuesView
from typing import Any, Literal

import msgspec

from retinue.core import objects
from retinue.core.objects import Unstorable
from retinue.core.validation import adapter, validate

# What is kept: the JSON alone, for a reader; all but secrets; or everything, so that a secret is an error.
Keep = Literal["json", "public", "all"]

_PLAIN = frozenset({str, int, bool, type(None)})
_COLLECTIONS: dict[str, type] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


class HoldsSecret(Unstorable):
    """A value has a pydantic secret in it, which must not reach the journal."""


def to_json(value: object) -> Any:
    return value if type(value) in _PLAIN else freeze(value, "json")[0]


def freeze(value: Any, keep: Keep = "all") -> tuple[Any, Any]:
    """A value's JSON, which shares nothing with it, and its shape."""
    try:
        return _freeze(value, keep)
    except RecursionError:
        raise Unstorable("it contains itself, or is nested too deeply") from None


def _freeze(value: Any, keep: Keep) -> tuple[Any, Any]:
    kind = type(value)
    if kind in _PLAIN:
        return value, None
    if kind is float:
        return (value, None) if math.isfinite(value) else (repr(value), "float")
    if isinstance(value, dict):
        return _freeze_dict(value, keep)
    if isinstance(value, list | tuple | set | frozenset) and not hasattr(value, "_fields"):
        name = next(name for name, base in _COLLECTIONS.items() if isinstance(value, base))
        pairs = [_freeze(item, keep) for item in value]
        if name.endswith("set"):
            pairs.sort(key=repr)
        shapes = [shape for _, shape in pairs] if any(shape for _, shape in pairs) else []
        return [data for data, _ in pairs], [name, shapes] if shapes or name != "list" else None
    if isinstance(value, Mapping):
        return _freeze_dict(dict(value), keep)
    if isinstance(value, KeysView | ValuesView | ItemsView | range | deque):
        return _freeze(list(value), keep)
    if isinstance(value, bytes | bytearray):
        return base64.b64encode(value).decode(), "bytes"
    if keep == "all" and hasattr(kind, "get_secret_value"):
        raise HoldsSecret(f"it holds a {kind.__name__}, and secrets are never stored")
    if objects.is_storable(kind):
        data, name = objects.dump(value), objects.remember(kind)
        return data, _shape_of(value, data, name, keep) if keep != "json" and objects.has_fields(kind) else name
    if kind.__module__ == "numpy" and hasattr(value, "tolist"):
        return _freeze(value.tolist(), keep)
    for base in (str, int, float):
        if isinstance(value, base):
            return _freeze(base(value), keep)
    raise Unstorable(f"a {kind.__name__} has no JSON form")


def _freeze_dict(value: dict[Any, Any], keep: Keep) -> tuple[Any, Any]:
    data, shapes, keys = {}, {}, {}
    for key, item in value.items():
        if type(key) is not str:
            frozen_key = _freeze(key, keep)
            key = frozen_key[0] if isinstance(frozen_key[0], str) else msgspec.json.encode(frozen_key[0]).decode()
            keys[key] = list(frozen_key)
        data[key], shape = _freeze(item, keep)
        if shape:
            shapes[key] = shape
    return data, ["dict", shapes, keys] if shapes or keys else None


def _shape_of(value: Any, data: Any, name: str, keep: Keep) -> Any:
    """A class's JSON is for readers. It may exclude or reword a field, or give a subclass's instance as its base."""
    try:
        read = objects.rebuild(data, type(value))
    except ValueError:
        read = None
    read_fields, given, lost = {} if read is None else objects.fields_of(read), objects.given_fields(value), {}
    for field, item in objects.fields_of(value).items():
        if field not in read_fields or not objects.is_same(item, read_fields[field]):
            try:
                lost[field] = list(_freeze(item, keep))
            except Unstorable as error:  # a live object in an excluded field is meant to be left behind
                if read is None or isinstance(error, HoldsSecret):
                    raise
    return ["object", name, lost, given] if lost or given != objects.given_fields(read) else name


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
            return objects.rebuild(data, objects.find_class(shape))
        case ["object", name, lost, given]:
            return objects.mend(data, objects.find_class(name), {k: thaw(*item) for k, item in lost.items()}, given)
        case ["dict", shapes, keys]:
            return {thaw(*keys[k]) if k in keys else k: thaw(item, shapes.get(k)) for k, item in data.items()}
    name, shapes = shape
    return _COLLECTIONS[name](map(thaw, data, shapes or [None] * len(data)))


def thaw_as(data: Any, shape: Any, annotation: Any) -> Any:
    """A frozen value as it was, if it is of this type, or else its JSON read as the type. Raises ValueError."""
    if shape is not None:
        with contextlib.suppress(Exception):  # a validator may raise anything at a form that it never expected
            value = thaw(data, shape)
            if type(value) is annotation:
                return value
            return adapter(annotation).validate_python(value, strict=True, by_name=True)
    return validate(data, annotation)


def copy_json(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: copy_json(item) for key, item in data.items()}
    if isinstance(data, list):
        return [copy_json(item) for item in data]
    return data
