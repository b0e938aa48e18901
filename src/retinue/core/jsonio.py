"""JSON that carries any Python text. msgspec refuses lone surrogates, so those take the standard library's path."""

import json
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder().decode


def dumps(value: object) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return json.dumps(msgspec.to_builtins(value), separators=(",", ":")).encode()


def loads(data: bytes | str) -> Any:
    """Raises ValueError if `data` is not JSON."""
    try:
        return _decode(data)
    except (msgspec.DecodeError, UnicodeError):
        return json.loads(data)


def loads_as(data: bytes, decoder: msgspec.json.Decoder[T]) -> T:
    """Raises ValueError if `data` is not JSON of the decoder's type."""
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, UnicodeError):
        value: T = msgspec.convert(json.loads(data), decoder.type)
        return value


def as_text(value: object) -> str:
    """How a JSON value is shown to a model: text as it is, anything else as JSON."""
    return value if isinstance(value, str) else dumps(value).decode()
