"""Users' values as JSON, and back again as the same types. Nothing is pickled.

A value is stored as its JSON, which is what models and people are shown, and its *shape*, which says how to make the
value again:

    None, "validated"                 plain JSON; the same, and its declared type's validators have run
    "float", "bytes", "secret"        infinity or NaN as text; base64; a mask
    [collection, shapes]              a list, tuple, set or frozenset
    ["dict", shapes, keys]            `keys` holds those that are not text
    label                             an instance of the class with that label; see classes.py
    ["instance", label, lost, given]  the same, with the fields that its JSON leaves out or changes, and those set
    ["object", label, lost, given]    the same, to be made again by its validators
    ["stored", data, shape]           made again from other JSON than is shown
"""

import base64
import contextlib
import math
from collections import deque
from collections.abc import ItemsView, KeysView, Mapping, ValuesView
from typing import Any, Literal

import msgspec

from retinue.core import classes, objects
from retinue.core.files import File
from retinue.core.foreign import as_standard
from retinue.core.jsonio import dumps
from retinue.core.objects import Unstorable
from retinue.core.shown import show
from retinue.core.validation import adapter, validate

# What is kept: the JSON alone, for a reader; all but secrets; or everything, so that a secret is an error.
Keep = Literal["json", "public", "all"]

_PLAIN = frozenset({str, int, bool, type(None)})
_COLLECTIONS: dict[str, type] = {"list": list, "tuple": tuple, "set": set, "frozenset": frozenset}


class HoldsSecret(Unstorable):
    """A value has a pydantic secret in it, which must not reach the journal."""


def to_json(value: object) -> Any:
    return value if type(value) in _PLAIN else freeze(value, "json")[0]


def freeze(value: Any, keep: Keep = "all", files: list[File] | None = None) -> tuple[Any, Any]:
    """A value's JSON, which shares nothing with it, and its shape.

    Given a list of `files`, each File in the value goes there, and the JSON has a mention of it in its place.
    """
    try:
        return _freeze(value, keep, files)
    except RecursionError:
        raise Unstorable("it contains itself, or is nested too deeply") from None


def _freeze(value: Any, keep: Keep, files: list[File] | None = None) -> tuple[Any, Any]:
    kind = type(value)
    if kind in _PLAIN:
        return value, None
    if kind is float:
        return (value, None) if math.isfinite(value) else (repr(value), "float")
    if isinstance(value, dict):
        return _freeze_dict(value, keep, files)
    if isinstance(value, list | tuple | set | frozenset) and not hasattr(value, "_fields"):
        name = next(name for name, base in _COLLECTIONS.items() if isinstance(value, base))
        pairs = [_freeze(item, keep, files) for item in value]
        if name.endswith("set"):
            pairs.sort(key=lambda pair: repr(pair[0]))
        shapes = [shape for _, shape in pairs] if any(shape for _, shape in pairs) else []
        return [data for data, _ in pairs], [name, shapes] if shapes or name != "list" else None
    if isinstance(value, Mapping):
        return _freeze_dict(dict(value), keep, files)
    if isinstance(value, KeysView | ValuesView | ItemsView | range | deque):
        return _freeze(list(value), keep, files)
    if isinstance(value, bytes | bytearray | memoryview):
        return base64.b64encode(value).decode(), "bytes"
    if files is not None and kind is File:
        return _mention(value, files), None if keep == "json" else ["stored", *_freeze(value, keep)]
    if hasattr(kind, "get_secret_value"):
        if keep == "all":
            raise HoldsSecret(f"it holds a {kind.__name__}, and secrets are never stored")
        return "**********", "secret"
    if classes.is_storable(kind):
        return _freeze_instance(value, keep, files)
    if (standard := as_standard(value)) is not value:
        return _freeze(standard, keep, files)
    raise Unstorable(f"a {kind.__name__} has no JSON form")


def _mention(file: File, files: list[File]) -> str:
    if file not in files:
        files.append(file)
    return f"[attached file {files.index(file) + 1}: {file.name or file.media_type}]"


def _freeze_dict(value: dict[Any, Any], keep: Keep, files: list[File] | None) -> tuple[Any, Any]:
    data, shapes, keys = {}, {}, {}
    for key, item in value.items():
        if type(key) is not str:
            frozen_key = _freeze(key, keep)
            key = frozen_key[0] if isinstance(frozen_key[0], str) else msgspec.json.encode(frozen_key[0]).decode()
            keys[key] = list(frozen_key)
        data[key], shape = _freeze(item, keep, files)
        if shape:
            shapes[key] = shape
    return data, ["dict", shapes, keys] if shapes or keys else None


def _freeze_instance(value: Any, keep: Keep, files: list[File] | None) -> tuple[Any, Any]:
    data = show(value, lambda item: _freeze(item, "json", files)[0])
    if keep == "json":
        return data, None
    label, has_fields = classes.remember(type(value)), objects.has_fields(type(value))
    if has_fields and (shape := _shape_without_validators(value, data, label, keep)):
        return data, shape
    stored = objects.dump(value) if has_fields or isinstance(value, msgspec.Struct | tuple) else data
    shape = _shape_with_validators(value, stored, label, keep) if has_fields else label
    return data, shape if dumps(stored) == dumps(data) else ["stored", stored, shape]


def _shape_without_validators(value: Any, data: Any, label: str, keep: Keep) -> Any:
    """None if only its validators can make the value again, as when they set a private attribute."""
    read = objects.try_unchecked(data, type(value))
    given, given_as_read = objects.given_fields(value), objects.given_fields(read)
    differing = _differing_fields(value, read)
    try:
        lost = {field: list(_freeze(item, keep)) for field, item in differing.items()}
        made = objects.mend(read, type(value), {field: thaw(*item) for field, item in lost.items()}, given)
    except HoldsSecret:
        raise
    except (Unstorable, ValueError):
        return None
    if not objects.is_same([*objects.private_state(value)], [*objects.private_state(made)]):
        return None
    if lost and not objects.is_same(made, value):  # an array, say, which a validator may know how to make
        with contextlib.suppress(Unstorable, ValueError):
            if objects.is_same(objects.rebuild(objects.dump(value), type(value)), value):
                return None
    return ["instance", label, lost, given] if lost or given != given_as_read or "#" not in label else label


def _shape_with_validators(value: Any, data: Any, label: str, keep: Keep) -> Any:
    try:
        read = objects.rebuild(data, type(value))
    except ValueError:
        read = None
    lost = {}
    for field, item in _differing_fields(value, read).items():
        try:
            lost[field] = list(_freeze(item, keep))
        except Unstorable as error:  # a live object in an excluded field is meant to be left behind
            if read is None or isinstance(error, HoldsSecret):
                raise
    return ["object", label, lost, objects.given_fields(value)]


def _differing_fields(value: Any, read: Any) -> dict[str, Any]:
    """A class's JSON is for readers. It may exclude or reword a field, or give a subclass's instance as its base."""
    fields = {} if read is None else objects.fields_of(read)
    return {
        name: item
        for name, item in objects.fields_of(value).items()
        if name not in fields or not objects.is_same(item, fields[name])
    }


def thaw(data: Any, shape: Any, declared: Any = None) -> Any:
    """A fresh copy of a frozen value. Raises UnknownClass, or ValueError if a class no longer accepts its data.

    `declared` is the value's type, if known. It decides between classes that have the same name and fields.
    """
    match shape:
        case None | "validated":
            return copy_json(data)
        case "float":
            return float(data)
        case "bytes":
            return base64.b64decode(data)
        case "secret":
            from pydantic import SecretStr

            return SecretStr(data)
        case str():
            return _thaw_instance(data, "instance", shape, {}, None, declared)
        case ["instance" | "object" as form, label, lost, given]:
            return _thaw_instance(data, form, label, lost, given, declared)
        case ["stored", stored, inner]:
            return thaw(stored, inner, declared)
        case ["dict", shapes, keys]:
            return {
                thaw(keys[key][0], keys[key][1], declared) if key in keys else key: thaw(
                    item, shapes.get(key), declared
                )
                for key, item in data.items()
            }
    name, shapes = shape
    return _COLLECTIONS[name](map(thaw, data, shapes or [None] * len(data), [declared] * len(data)))


def _thaw_instance(data: Any, form: str, label: str, lost: dict[str, Any], given: Any, declared: Any) -> Any:
    kind = classes.find_class(label, data, declared)
    if not objects.has_fields(kind):
        return objects.rebuild(data, kind)
    fields = {name: thaw(item[0], item[1], declared) for name, item in lost.items()}
    # A class that has changed since is read with its validators, which may be there to bring old data up to date.
    if form == "instance" and classes.is_unchanged(kind, label):
        with contextlib.suppress(ValueError):
            return objects.mend(objects.try_unchecked(data, kind), kind, fields, given)
    try:
        read = objects.rebuild(data, kind)
    except Exception as error:  # the class may have no schema, and pydantic's errors have no common base
        if not fields:
            raise error if isinstance(error, ValueError) else ValueError(str(error)) from None
        read = None
    return objects.mend(read, kind, fields, given)


def thaw_as(data: Any, shape: Any, annotation: Any) -> Any:
    """A frozen value as it was, if it is of this type, or else its JSON read as the type. Raises ValueError."""
    if shape is not None:
        with contextlib.suppress(Exception):  # a validator may raise anything at a form that it never expected
            value = thaw(data, shape, annotation)
            if type(value) is annotation:
                return value
            if objects.has_fields(type(value)):
                with contextlib.suppress(Unstorable):
                    data = objects.dump(value)  # which another class can read: it has no computed fields
            return adapter(annotation).validate_python(value, strict=True, by_name=True)
    return validate(data, annotation)


def copy_json(data: Any) -> Any:
    if isinstance(data, dict):
        return {key: copy_json(item) for key, item in data.items()}
    if isinstance(data, list):
        return [copy_json(item) for item in data]
    return data
