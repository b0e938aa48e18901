"""JSON that carries any Python text. msgspec refuses lone surrogates, so those take the standard library's path."""

import json
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")


def _as_number(value: object) -> int | float:
    """msgspec refuses subclasses of numbers, such as those that `ctx.state` hands out."""
    if not isinstance(value, int | float):
        raise TypeError(f"Encoding objects of type {type(value).__name__} is unsupported")
    return int(value) if isinstance(value, int) else float(value)


_encode = msgspec.json.Encoder(enc_hook=_as_number).encode
_decode = msgspec.json.Decoder().decode


def dumps(value: object) -> bytes:
    try:
        return _encode(value)
    except UnicodeEncodeError:
        return json.dumps(msgspec.to_builtins(value, enc_hook=_as_number), separators=(",", ":")).encode()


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
