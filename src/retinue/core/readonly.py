"""JSON values that can be shared, because nobody can change them."""

import datetime
import enum
import math
import uuid
from collections.abc import Mapping
from typing import Any, NoReturn

from retinue.core.errors import ConfigError
from retinue.core.values import copy_json

MAX_DEPTH = 100


def _refuse(self: object, *args: object, **kwargs: object) -> NoReturn:
    raise TypeError("This value is read-only. Change a copy of it, or keep what changes in ctx.state.")


class ReadOnlyDict(dict[str, Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (copy_json(self),)  # so a copy is an ordinary dict


class ReadOnlyList(list[Any]):
    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (copy_json(self),)


def read_only(value: object, where: str, depth: int = 0) -> Any:
    """A deep, read-only copy. Raises ConfigError, naming the key, for anything that is not JSON."""
    if isinstance(value, enum.Enum):
        value = value.value
    if value is None or isinstance(value, bool):
        return value
    for plain in (str, int, float):
        if isinstance(value, plain) and (not isinstance(value, float) or math.isfinite(value)):
            return plain(value)
    if depth > MAX_DEPTH:
        raise ConfigError(f"{where[:80]}... contains itself, or is more than {MAX_DEPTH} levels deep.")
    if isinstance(value, Mapping):
        for key in value:
            if not isinstance(key, str):
                raise ConfigError(f"{where} has the key {key!r}. JSON keys must be text.")
        return ReadOnlyDict({k: read_only(item, f"{where}[{k!r}]", depth + 1) for k, item in value.items()})
    if isinstance(value, list | tuple):
        return ReadOnlyList([read_only(item, f"{where}[{i}]", depth + 1) for i, item in enumerate(value)])
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat()
    if isinstance(value, uuid.UUID):
        return str(value)
    shown = repr(value) if isinstance(value, float) else f"a {type(value).__name__}"
    raise ConfigError(f"{where} is {shown}, which is not a JSON value. Pass live objects as dependencies.")


def read_only_metadata(metadata: object) -> dict[str, Any] | None:
    if metadata is None:
        return None
    if not isinstance(metadata, Mapping):
        raise ConfigError(f"metadata= takes a dict, not a {type(metadata).__name__}.")
    frozen: dict[str, Any] | None = read_only(metadata, "metadata")
    return frozen
