"""An instance of a user's class as the JSON that a model or a person is shown.

The class decides which fields appear, under what names and in what words. The values in them read as they would in a
dict, where pydantic alone would turn infinity into null, and fail on an array or on bytes that are not text.
"""

import copy
import enum
import math
from collections import deque
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from typing import Any

import msgspec

from retinue.core.objects import Unstorable, dump, has_fields, replace_inside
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
        return _with_fields(value, partial(_adapter(kind).dump_python, by_alias=True, warnings=False), convert)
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


def _with_fields(value: Any, write: Callable[..., Any], convert: Convert) -> Any:
    try:
        data = write(value, mode="json", fallback=convert)
    except (ValueError, TypeError):
        # A copy that pydantic can write gives the class's wording. What differs in the copy is then put back.
        if (stand_in := replace_inside(value, _writable)) is value:
            raise
        return _restored(_with_fields(stand_in, write, convert), convert(write(stand_in)), convert(write(value)))
    return _Merger(value, convert).merged(write(value), data)


def _writable(item: Any) -> Any:
    """pydantic fails on bytes that are not UTF-8, and on pandas' missing time."""
    if isinstance(item, bytes | bytearray) and not item.isascii():
        return b""
    return None if _is_missing_time(item) else item


def _is_missing_time(item: Any) -> bool:
    return type(item).__name__ == "NaTType"


def _restored(data: Any, changed: Any, original: Any) -> Any:
    if changed == original:
        return data
    if not (type(data) is type(changed) is type(original) and isinstance(data, dict | list)):
        return original
    if isinstance(data, dict):
        return {key: _restored(item, changed.get(key), original.get(key)) for key, item in data.items()}
    return list(map(_restored, data, changed, original)) if len(data) == len(changed) == len(original) else original


class _Merger:
    """Puts a class's JSON right from its Python values, wherever pydantic's default differs from a dict's."""

    def __init__(self, value: Any, convert: Convert) -> None:
        self._value, self._convert = value, convert

    def merged(self, plain: Any, data: Any) -> Any:
        if type(plain) in (str, int, bool) or (type(plain) is float and math.isfinite(plain)):
            return data
        if isinstance(plain, dict) and isinstance(data, dict):
            if len(plain) == len(data) and not all(type(key) is str for key in plain):  # JSON's keys are all text
                plain = dict(zip(data, plain.values(), strict=True))
            return {key: self.merged(plain.get(key), item) for key, item in data.items()}
        if isinstance(plain, set | frozenset) and isinstance(data, list):
            return sorted(self._convert(data), key=repr)
        if isinstance(plain, list | tuple | deque) and isinstance(data, list) and len(plain) == len(data):
            return list(map(self.merged, plain, data))
        if isinstance(plain, bytes | bytearray):  # unless a serializer made them, as for Base64Bytes
            is_default = data == plain.decode(errors="replace") and bytes(plain) in self._own_bytes
            return self._convert(plain) if is_default else data
        if (data is None and isinstance(plain, float) and not math.isfinite(plain)) or _is_missing_time(plain):
            return self._convert(plain)
        return data if data is None or type(data) is str else self._convert(data)

    @cached_property
    def _own_bytes(self) -> set[bytes]:
        found = set()

        def note(item: Any) -> Any:
            if isinstance(item, bytes | bytearray):
                found.add(bytes(item))
            return item

        replace_inside(self._value, note)
        return found
