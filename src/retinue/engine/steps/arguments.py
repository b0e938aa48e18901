"""A `ctx.step`'s arguments as a person is shown them. They are stored, so dependencies and secrets are left out."""

import inspect
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from retinue.core.objects import Unstorable
from retinue.core.values import to_json
from retinue.engine.steps.step import Step
from retinue.tools.callables import unbound

# A workflow may pass each step all that it has so far, and storing that whole would grow as a square.
PREVIEW_CHARACTERS = 1000

_SECRET_NAME = r"(?i)(key|token|secret|passw(or)?d|credentials?|auth(orization)?|headers|cookies?)s?$"
_URL_PASSWORD = r"(://[^/:@\s]*:)[^/@\s]+@"
_SHORTEST_SECRET = 8  # shorter text would match by chance
_HIDDEN, _MORE = "<hidden>", "…"


def preview_arguments(step: Step, function: Callable[..., Any], args: Any) -> dict[str, Any]:
    """By parameter name, and cut short. It is for the step's start event."""
    positional, keywords = _named(function, args)
    if not positional and not keywords:
        return {}
    redactor = _Redactor(step)
    return {name: redactor.shown(value, name, PREVIEW_CHARACTERS) for name, value in (*positional, *keywords.items())}


def whole_arguments(step: Step, function: Callable[..., Any], args: Any) -> dict[str, Any]:
    """As `args` and `kwargs`. It is for a request about a call in doubt, which a person must be able to identify."""
    (positional, keywords), redactor = _named(function, args), _Redactor(step)
    named = {"kwargs": {name: redactor.shown(value, name) for name, value in keywords.items()}} if keywords else {}
    return {"args": [redactor.shown(value, name) for name, value in positional], **named}


def _named(function: Callable[..., Any], args: Any) -> tuple[list[tuple[str, Any]], dict[str, Any]]:
    """An argument whose parameter has no name of its own is named by its position."""
    function, args, keywords = unbound(function, args)
    try:
        parameters = inspect.signature(function).parameters.values() if args else ()
    except (TypeError, ValueError):  # some built-in functions have no signature
        parameters = ()
    names = [each.name for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
    return [(names[index] if index < len(names) else str(index), arg) for index, arg in enumerate(args)], keywords


def _secrets(step: Step) -> Iterator[tuple[str, str]]:
    """Texts to keep out of the journal, each with what stands in for it."""
    for name, value in step.frame.dependencies.items():
        fields = value if type(value) is dict else getattr(value, "__dict__", {})
        yield from ((text, f"<{name}>") for text in (value, *fields.values()) if type(text) is str)
    known = step.execution.done_once
    if _secrets not in known:
        known[_secrets] = [(os.environ[name], _HIDDEN) for name in os.environ if re.search(_SECRET_NAME, name)]
    yield from known[_secrets]


class _Redactor:
    def __init__(self, step: Step) -> None:
        dependencies = step.frame.dependencies.items()
        self._names = {id(value): name for name, value in dependencies if not isinstance(value, int | float | None)}
        self._secrets = [pair for pair in _secrets(step) if len(pair[0]) >= _SHORTEST_SECRET]
        self._room = math.inf

    def shown(self, value: object, name: str, room: float = math.inf) -> Any:
        """`room` is about how many characters to keep."""
        self._room = room
        try:
            return self._value(value, name)
        except (Unstorable, RecursionError):
            return f"<{type(value).__name__}>"

    def _value(self, value: object, name: str = "") -> Any:
        self._room -= 8
        if id(value) in self._names:
            return f"<{self._names[id(value)]}>"
        if re.search(_SECRET_NAME, name):
            return _HIDDEN
        if isinstance(value, str):
            return self._text(to_json(value))
        if isinstance(value, Mapping):
            fields: dict[str, Any] = {}
            for key, item in value.items():
                if self._room <= 0:
                    return {**fields, _MORE: _MORE}
                label = self._text(str(key))
                fields[label] = self._value(item, str(key))
            return fields
        if type(value) in (list, tuple):
            items: list[Any] = []
            for item in value:  # type: ignore[attr-defined]
                if self._room <= 0:
                    return [*items, _MORE]
                items.append(self._value(item))
            return items
        data = to_json(value)
        return self._value(data) if isinstance(data, str | dict | list) else data

    def _text(self, text: str) -> str:
        for secret, stand_in in self._secrets:
            text = text.replace(secret, stand_in)
        text = re.sub(_URL_PASSWORD, rf"\1{_HIDDEN}@", text)
        room, self._room = max(self._room, 40), self._room - len(text)
        return text if len(text) <= room else text[: int(room)] + _MORE
