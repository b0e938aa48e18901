"""An instance of a user's class as the JSON that a model or a person is shown.

The class decides which fields appear, under what names and in what words. The values in them read as they would in a
dict, where pydantic alone would turn infinity into null, and fail on an array or on bytes that are not text.
"""

import copy
import enum
import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import msgspec

from retinue.core.objects import Unstorable, dump, has_fields
from retinue.core.validation import adapter

Convert = Callable[[Any], Any]


def show(value: Any, convert: Convert) -> Any:
    """`convert` gives the JSON of a value inside this one, as in a dict. Raises Unstorable."""
    kind: Any = type(value)
    try:
        if isinstance(value, msgspec.Struct):
            return convert(msgspec.to_builtins(_with_json_fields(value, convert)))
        if isinstance(value, tuple) and not isinstance(value, enum.Enum):
            return convert(list(value))
        if not has_fields(kind):
            return dump(value)
        write = partial(_adapter(kind).dump_python, value, by_alias=True, warnings=False)
        return _merged(write(), _as_json(write, convert, value), convert)
    except (Unstorable, RecursionError):
        raise
    except Exception as error:  # pydantic's errors have no common base
        raise Unstorable(f"a {kind.__name__} has no JSON form ({str(error).splitlines()[0]})") from error


def _with_json_fields(struct: msgspec.Struct, convert: Convert) -> msgspec.Struct:
    result, names = copy.copy(struct), struct.__struct_fields__
    defaults = dict(zip(reversed(names), reversed(struct.__struct_defaults__), strict=False))
    for name in names:
        # A default stays as it is, so that the class can still leave it out.
        if (item := getattr(struct, name)) is not defaults.get(name) and item is not msgspec.UNSET:
            msgspec.structs.force_setattr(result, name, convert(item))
    return result


@lru_cache(maxsize=1024)
def _adapter(kind: Any) -> Any:
    from pydantic import PydanticUserError

    try:
        if adapter(kind).pydantic_complete:
            return adapter(kind)
    except PydanticUserError:
        pass
    return adapter(Any)  # a dataclass with a type that pydantic does not know is read by its values


def _as_json(write: Callable[..., Any], convert: Convert, value: Any) -> Any:
    from pydantic_core import PydanticSerializationError

    try:
        return write(mode="json", fallback=convert)
    except (UnicodeError, PydanticSerializationError, TypeError):
        names = list(getattr(type(value), "__pydantic_fields__", None) or value.__dataclass_fields__)
        names += [*getattr(type(value), "model_computed_fields", ()), *(getattr(value, "model_extra", None) or ())]
        if not _holds_unwritable(whole := write()):
            raise
        if not isinstance(whole, dict) or hasattr(value, "root"):
            return convert(whole)
    # Field by field, so that the others keep the wording that the class gives them in JSON.
    fields: dict[str, Any] = {}
    for name in names:
        plain = write(include={name})
        fields |= convert(plain) if _holds_unwritable(plain) else write(mode="json", fallback=convert, include={name})
    return {key: fields[key] for key in whole}


def _holds_unwritable(plain: Any) -> bool:
    """pydantic fails on bytes that are not UTF-8, and on pandas' missing time."""
    if isinstance(plain, dict | list | tuple | set | frozenset):
        return any(map(_holds_unwritable, plain.values() if isinstance(plain, dict) else plain))
    return isinstance(plain, bytes | bytearray) or type(plain).__name__ == "NaTType"


def _merged(plain: Any, data: Any, convert: Convert) -> Any:
    """The class's JSON, put right from its Python values wherever pydantic's default differs from a dict's."""
    if type(plain) in (str, int, bool) or (type(plain) is float and math.isfinite(plain)):
        return data
    if isinstance(plain, dict) and isinstance(data, dict):
        # JSON's keys are all text, so they are matched by position, unless a serializer has chosen others.
        items = list(plain.values()) if len(plain) == len(data) else [None] * len(data)
        pairs = zip(data.items(), items, strict=True)
        return {key: _merged(plain.get(key, at_position), item, convert) for (key, item), at_position in pairs}
    if isinstance(plain, list | tuple | set | frozenset) and isinstance(data, list) and len(plain) == len(data):
        if isinstance(plain, set | frozenset):
            return sorted(convert(data), key=repr)
        return [_merged(one, other, convert) for one, other in zip(plain, data, strict=True)]
    if isinstance(plain, bytes | bytearray):
        return convert(plain) if data == plain.decode(errors="replace") else data
    if (data is None and isinstance(plain, float) and not math.isfinite(plain)) or type(plain).__name__ == "NaTType":
        return convert(plain)
    return data if data is None or type(data) is str else convert(data)
