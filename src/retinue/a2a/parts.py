"""Values as the parts of an A2A message or artifact, and back."""

from collections.abc import Iterable
from typing import Any

from a2a.types import Part
from google.protobuf.json_format import MessageToDict, ParseDict

from retinue.core.files import File
from retinue.core.jsonio import dumps, loads
from retinue.core.values import to_json

JSON = "application/json"
_DEEPEST = 20  # protobuf reads 100 levels, and a level of JSON takes up to three


def text_part(text: str) -> Part:
    return Part(text=text.encode(errors="replace").decode())  # protobuf refuses a lone surrogate


def parts_of(value: object) -> list[Part]:
    """One part, or for a list that holds files one for each item."""
    if isinstance(value, list | tuple) and any(isinstance(item, File) for item in value):
        return [_part(item) for item in value]
    return [_part(value)]


def _part(value: object) -> Part:
    if isinstance(value, str):
        return text_part(value)
    if isinstance(value, File):
        return Part(raw=value.data, url=value.url, media_type=value.media_type, filename=value.name)
    if _fits(data := to_json(value), _DEEPEST):
        return ParseDict({"data": data, "mediaType": JSON}, Part())
    return Part(text=dumps(data).decode(), media_type=JSON)


def _fits(data: object, levels: int) -> bool:
    """Whether a data part can hold it. Its numbers are floats, which would round a long id."""
    if isinstance(data, dict | list):
        items = [*data, *data.values()] if isinstance(data, dict) else data
        return levels > 0 and all(_fits(item, levels - 1) for item in items)
    if isinstance(data, str):
        return data.isascii() or data.encode(errors="replace").decode() == data
    return not isinstance(data, int | float) or abs(data) <= 2**53


def value_of(part: Part) -> Any:
    """Text, JSON or a File. Raises ValueError."""
    match part.WhichOneof("content"):
        case "text":
            return loads(part.text) if part.media_type == JSON else part.text
        case "data":
            return MessageToDict(part.data)
        case "raw" | "url" as kind:
            media_type = part.media_type or "application/octet-stream"
            return File(
                media_type=media_type,
                name=part.filename or None,
                **{"data" if kind == "raw" else kind: getattr(part, kind)},
            )
    raise ValueError("a part is empty")


def joined(values: Iterable[Any], separator: str) -> Any:
    """The one value; or the text, if all are text; or else their list."""
    values = list(values)
    if all(isinstance(value, str) for value in values):
        return separator.join(values)
    return values[0] if len(values) == 1 else values
