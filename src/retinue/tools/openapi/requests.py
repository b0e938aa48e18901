"""A call's arguments as the parts of an HTTP request. No argument chooses where a call goes."""

import base64
import mimetypes
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote, unquote

from retinue.core.errors import ToolError
from retinue.core.jsonio import as_text, dumps
from retinue.tools.openapi.operations import FORM, MULTIPART, PLACEHOLDER, Body, Operation, Parameter, is_json

HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")

_SEPARATORS = {"spaceDelimited": "%20", "pipeDelimited": "%7C"}
_DATA_URL = re.compile(r"data:([\w.+-]+/[\w.+-]+)?(?:;name=([^;,]*))?(?:;charset=[\w-]+)?;base64,(.*)", re.DOTALL)

Pair = tuple[str, str]  # percent-encoded


@dataclass
class Parts:
    path: str = ""
    query: list[Pair] = field(default_factory=list)
    cookies: list[Pair] = field(default_factory=list)
    headers: dict[str, str] = field(default_factory=dict)
    content: bytes | None = None
    multipart: list[tuple[str, tuple[str | None, bytes, str | None]]] | None = None


def build(operation: Operation, arguments: dict[str, Any]) -> Parts:
    """Raises ToolError for an argument that cannot be sent."""
    parts, in_path = Parts(), {}
    for argument, parameter in operation.parameters.items():
        if (value := arguments.get(argument)) is None and parameter.place != "path":
            continue
        value = dumps(value).decode() if parameter.is_json else value
        if parameter.place == "path":
            in_path[parameter.name] = _path_value(argument, parameter, value)
        elif parameter.place == "header":
            if not HEADER_VALUE.fullmatch(text := unquote(_joined(parameter, value))):
                raise ToolError(f"Invalid arguments: {argument} goes in a header, so it must be one line of ASCII.")
            parts.headers[parameter.name.lower()] = text.strip()
        else:
            (parts.query if parameter.place == "query" else parts.cookies).extend(_pairs(parameter, value))
    # Some documents tell two operations on one path apart by a query or a fragment.
    template, _, fixed = operation.path.partition("#")[0].partition("?")
    parts.path = _filled(template, in_path)
    if {".", ".."} & set(parts.path.split("/")):
        raise ToolError("Invalid arguments: together they make a step of dots in the path.")
    own = [pair.partition("=")[::2] for pair in _filled(fixed, in_path).split("&") if pair]
    parts.query = [*own, *(pair for pair in parts.query if pair[0] not in dict(own))]
    if body := operation.body:
        fields = {key: value for key, value in arguments.items() if key not in operation.parameters}
        if fields or body.required:
            _add_body(parts, body, fields[body.argument] if body.argument else fields)
    return parts


def _filled(template: str, values: dict[str, str]) -> str:
    pieces = PLACEHOLDER.split(template)
    return "".join(values[piece] if i % 2 else quote(piece, "/%:@!$&'()*+,;=") for i, piece in enumerate(pieces))


def _escaped(value: Any) -> str:
    return quote(as_text(value), safe="")


def _path_value(argument: str, parameter: Parameter, value: Any) -> str:
    text = "" if value is None else _joined(parameter, value)
    # Slashes are escaped, but some servers and proxies unescape a path, even twice, before they resolve it.
    if not text or any(step.partition(";")[0] in (".", "..") for step in re.split(r"[/\\]", unquote(unquote(text)))):
        raise ToolError(f"Invalid arguments: {argument} goes in the path, so it cannot be empty or hold . or .. steps.")
    if parameter.style == "matrix":
        return "".join(f";{name}={item}" for name, item in _pairs(parameter, value))
    return f".{text}" if parameter.style == "label" else text


def _joined(parameter: Parameter, value: Any) -> str:
    separator = "." if parameter.style == "label" and parameter.explode else _SEPARATORS.get(parameter.style, ",")
    if isinstance(value, dict):
        between = "=" if parameter.explode else separator
        return separator.join(f"{_escaped(key)}{between}{_escaped(item)}" for key, item in value.items())
    return separator.join(map(_escaped, value if isinstance(value, list) else [value]))


def _pairs(parameter: Parameter, value: Any) -> Iterator[Pair]:
    if parameter.style == "deepObject":
        yield from _bracketed(parameter.name, value)
    elif parameter.explode and isinstance(value, dict):
        for key, item in value.items():
            items = item if isinstance(item, list) else [item]
            yield from ((_escaped(key), _escaped(one)) for one in items if one is not None)
    elif parameter.explode and isinstance(value, list):
        yield from ((_escaped(parameter.name), _escaped(item)) for item in value)
    else:
        yield _escaped(parameter.name), _joined(parameter, value)


def _bracketed(name: str, value: Any) -> Iterator[Pair]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _bracketed(f"{name}[{key}]", item)
    elif value is not None:
        yield _escaped(name), _escaped(value)


def _add_body(parts: Parts, body: Body, value: Any) -> None:
    if body.media_type in (FORM, MULTIPART) and not isinstance(value, dict):
        raise ToolError(f"Invalid arguments: {body.argument} is sent as a form, so it must be an object.")
    if body.media_type == MULTIPART:
        parts.multipart = [
            (name, _part(body, name, item))
            for name, given in value.items()
            for item in (given if isinstance(given, list) else [given])
            if item is not None
        ]
        return
    parts.headers["content-type"] = body.media_type
    if body.media_type == FORM:
        pairs = [pair for name, item in value.items() if item is not None for pair in _form_field(body, name, item)]
        parts.content = "&".join(map("=".join, pairs)).encode()
    elif is_json(body.media_type):
        parts.content = dumps(value)
    else:
        parts.content = _file("body", value)[1] if body.is_file else value.encode()


def _form_field(body: Body, name: str, value: Any) -> Iterator[Pair]:
    encoding = body.encodings.get(name) or {}
    style = encoding.get("style", "form")
    as_json = is_json(encoding.get("contentType", "")) or (isinstance(value, dict) and not encoding)
    parameter = Parameter(name, "query", style, encoding.get("explode", style == "form"))
    return _pairs(parameter, dumps(value).decode() if as_json else value)


def _part(body: Body, name: str, value: Any) -> tuple[str | None, bytes, str | None]:
    if name in body.files and isinstance(value, str):
        return _file(name, value)
    default = "application/json" if isinstance(value, dict | list) else None
    return None, as_text(value).encode(), (body.encodings.get(name) or {}).get("contentType", default)


def _file(argument: str, text: str) -> tuple[str, bytes, str]:
    """A file's name, bytes and type. It is only ever what the model wrote: no path is read."""
    if not (found := _DATA_URL.fullmatch(text)):
        return f"{argument}.txt", text.encode(), "text/plain"
    media_type = found[1] or "application/octet-stream"
    try:
        data = base64.b64decode("".join(found[3].split()), validate=True)
    except ValueError:
        raise ToolError(f"Invalid arguments: the data in {argument} is not base64.") from None
    name = re.split(r"[/\\]", unquote(found[2] or ""))[-1]
    return name or f"{argument}{mimetypes.guess_extension(media_type) or ''}", data, media_type
