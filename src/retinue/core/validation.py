"""Reads JSON as a type that a user declared, and says why it does not fit."""

from functools import lru_cache
from typing import TYPE_CHECKING, Any

import msgspec

if TYPE_CHECKING:
    from pydantic import TypeAdapter


@lru_cache(maxsize=1024)
def adapter(annotation: Any) -> "TypeAdapter[Any]":
    from pydantic import TypeAdapter

    return TypeAdapter(annotation)


def validate(data: Any, annotation: Any) -> Any:
    """Read JSON as a type. Raises ValueError."""
    if isinstance(annotation, type) and issubclass(annotation, msgspec.Struct):
        return msgspec.convert(data, annotation)
    try:
        # As JSON text, because a strict model takes a date as a string there and nowhere else.
        return adapter(annotation).validate_json(msgspec.json.encode(data), by_name=True)
    except UnicodeEncodeError:
        return adapter(annotation).validate_python(data, by_name=True)


def explain(error: ValueError) -> str:
    """A validation error in one line, for a model or a person to act on."""
    if not hasattr(error, "errors"):
        return str(error)
    return "; ".join(
        f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}" if problem["loc"] else problem["msg"]
        for problem in error.errors()[:10]
    )
