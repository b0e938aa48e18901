"""Puts an MCP elicitation to a person as questions, and reads the replies.

A form is asked one field at a time, which works in a chat or a terminal. A program may answer it whole, with an object.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from retinue.core.context import Context
from retinue.core.jsonio import as_text
from retinue.core.validation import validate

Json = dict[str, Any]

_SCALARS = {"boolean": bool, "integer": int, "number": float}
_HINTS = {"boolean": "yes or no", "integer": "a whole number", "number": "a number"}
_REFUSALS = ("decline", "cancel")
_SKIP = "skip"


async def fill_in(ctx: Context, server: str, request: Json) -> Json:
    """The reply to an elicitation request, as MCP's ElicitResult. It pauses the run for each question."""
    opening = f"The MCP server {server!r} asks: {request['message']}"
    if request.get("mode") == "url":
        opening += f"\nIf you trust this address, open it and finish there before you reply: {request['url']}"
    schema = request.get("requestedSchema") or {}
    fields = {name: field for name, field in (schema.get("properties") or {}).items() if isinstance(field, dict)}
    if not fields:
        return await _confirm(ctx, opening, {} if request.get("mode") == "url" else {"content": {}})
    required = schema.get("required") or ()
    content: Json = {}
    left, problem = list(fields), ""
    while left:
        field = fields[left[0]]
        lines = [opening, problem, _prompt(left[0], field, left[0] in required)]
        if left[1:]:
            lines.append(f"Next: {', '.join(left[1:])}. A JSON object can give them all at once.")
        reply = await ctx.ask("\n".join([*filter(None, lines), 'Reply "decline" to refuse.']), key="form")
        if _word(reply) in _REFUSALS and _word(reply) not in map(_word, _choices(field)):
            return {"action": _word(reply)}
        try:
            if (whole := _as_object(reply, fields)) is None:
                content |= _read({left[0]: reply}, fields, required)
                left = left[1:]
            else:
                content |= _read(whole, fields, required)
                left = [name for name in left if name in required and name not in content]
            problem = ""
        except ValueError as error:
            problem = f"That did not fit: {error}."
    return {"action": "accept", "content": content}


async def _confirm(ctx: Context, opening: str, accepted: Json) -> Json:
    while True:
        reply = await ctx.ask(f"{opening}\nReply yes or no.", key="form")
        if _word(reply) in _REFUSALS:
            return {"action": _word(reply)}
        with suppress(ValueError):
            return {"action": "accept", **accepted} if validate(_word(reply), bool) else {"action": "decline"}


def _word(reply: object) -> str:
    return as_text(reply).strip().lower()


def _choices(field: Json) -> dict[str, str]:
    """The title of each value that the field allows, in any of MCP's ways to list them."""
    field = field.get("items") or field
    if options := field.get("oneOf") or field.get("anyOf"):
        return {option["const"]: option.get("title", option["const"]) for option in options if "const" in option}
    return dict(zip(field.get("enum", ()), field.get("enumNames") or field.get("enum", ()), strict=False))


def _prompt(name: str, field: Json, required: bool) -> str:
    hints = [_HINTS.get(str(field.get("type"))) or field.get("format")]
    if choices := _choices(field):
        lead = "any of these, with commas between" if field.get("type") == "array" else "one of"
        hints = [f"{lead}: {', '.join(map(str, choices.values()))}"]
    if not required:
        hints.append(f'"{_SKIP}" for {as_text(field["default"])}' if field.get("default") else f'"{_SKIP}" for none')
    about = f": {field['description']}" if field.get("description") else ""
    hint = "; ".join(filter(None, hints))
    return f"{field.get('title') or name}{about}" + (f" ({hint})" if hint else "")


def _as_object(reply: object, fields: Json) -> Mapping[str, Any] | None:
    if isinstance(reply, str):
        with suppress(ValueError, RecursionError):
            # JSON about something else is the text of this one field.
            if isinstance(parsed := json.loads(reply), dict) and parsed.keys() & fields.keys():
                return parsed
    return reply if isinstance(reply, Mapping) else None


def _read(given: Mapping[str, Any], fields: Json, required: Any) -> Json:
    from jsonschema_rs import iter_errors

    content = {}
    for name, value in given.items():
        if name not in fields:
            raise ValueError(f"there is no field {name!r}")
        field = fields[name]
        if name not in required and (value is None or _word(value) in (_SKIP, "")):
            if field.get("default") is not None:
                content[name] = field["default"]
            continue
        content[name] = _convert(name, value, field)
        for error in iter_errors(field, content[name], offline=True):
            raise ValueError(f"{name}: {error.message}")
    return content


def _convert(name: str, value: Any, field: Json) -> Any:
    kind = str(field.get("type"))
    if kind in _SCALARS:
        try:
            return validate(value.strip() if isinstance(value, str) else value, _SCALARS[kind])
        except ValueError:
            raise ValueError(f"{name} takes {_HINTS[kind]}") from None
    choices = _choices(field)
    by_word = {_word(title): key for key, title in choices.items()} | {_word(key): key for key in choices}

    def choose(item: Any) -> Any:
        return item if isinstance(item, str) and item in choices else by_word.get(_word(item), as_text(item))

    if kind == "array":
        return [choose(item) for item in (value if isinstance(value, list) else as_text(value).split(","))]
    return choose(value)
