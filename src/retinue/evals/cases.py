"""A case: what to ask, how to answer back, and what should come of it."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from typing import Any

import msgspec

from retinue.core.errors import ConfigError, suggestion
from retinue.core.files import File
from retinue.core.fingerprint import fingerprint
from retinue.core.jsonio import as_text
from retinue.core.messages import Message, ToolCall
from retinue.core.objects import Unstorable
from retinue.core.pauses import Request
from retinue.core.recorded import RecordedCall
from retinue.core.values import to_json

MAX_ID = 200

ExpectedCall = str | ToolCall | Mapping[str, Any]


@dataclass(frozen=True)
class Case:
    """One task to try a member on. `input` is whatever `Runner.run` takes.

    The built-in scorers read `expected`, `contains`, `calls`, `never_calls`, `members`, `rubric` and the `max_` limits.
    The user goes on with `replies`, one for each question or answer, or is played by a model that is told `user`.
    `answers` are for questions only, and come first. `approve` answers approvals: True, False, the names of the
    tools to approve, or a function of the request. `signals` lists the values to send for each name.

    With `tool_results`, even an empty list, no real tool runs. `history`, `state` and `holders` (who has each
    handoff's conversation) are the session that the case begins in.
    """

    input: Any = None
    expected: Any = None
    _: KW_ONLY
    id: str = ""
    contains: str | Sequence[str] | None = None
    calls: Sequence[ExpectedCall] | None = None
    never_calls: Sequence[ExpectedCall] | None = None
    members: Sequence[str] | None = None
    rubric: str | None = None
    max_cost: float | None = None
    max_model_calls: int | None = None
    max_tool_calls: int | None = None
    replies: Sequence[str] = ()
    answers: Sequence[str | Mapping[str, Any] | None] = ()
    user: str | None = None
    max_turns: int = 10
    approve: bool | Sequence[str] | Callable[[Request], Any] | None = None
    signals: Mapping[str, Sequence[Any]] | None = None
    user_id: str | None = None
    metadata: Mapping[str, Any] | None = None
    files: Sequence[File] = ()
    history: Sequence[Message | Mapping[str, Any]] = ()
    state: Mapping[str, Any] | None = None
    holders: Mapping[str, str] | None = None
    tool_results: Sequence[RecordedCall | Mapping[str, Any]] | None = field(default=None, repr=False)
    _place: str = field(default="", repr=False, compare=False)  # the file and line that it was read from

    def __post_init__(self) -> None:
        for name, read in _READERS.items():
            value = getattr(self, name)
            try:
                object.__setattr__(self, name, _DEFAULTS[name] if value is None else read(value))
            except (ValueError, Unstorable, ConfigError) as error:
                raise ConfigError(f"{name}: {str(error).rstrip('.')}.") from None
        if self.user is None and (self.input is None or (isinstance(self.input, str) and not self.input.strip())):
            raise ConfigError("input: a case needs one, unless it has a user for a model to play.")
        if self.user is not None and self.replies:
            raise ConfigError("A case has replies, or a user for a model to play, but not both.")
        try:
            to_json([self.input, self.expected])
        except Unstorable as error:
            raise ConfigError(f"The input and the expected output must have a JSON form: {error}.") from None
        if not self.id:
            object.__setattr__(self, "id", _default_id(self))

    def to_dict(self) -> dict[str, Any]:
        """The fields that are set, as JSON values: one line of a JSONL file."""
        values = {name: getattr(self, name) for name in ("id", *FIELDS)}
        if callable(self.approve):
            values["approve"] = getattr(self.approve, "__qualname__", type(self.approve).__name__)
        for name in ("calls", "never_calls"):
            values[name] = values[name] and [_call_json(call) for call in values[name]]
        for name in ("files", "history", "tool_results"):
            values[name] = values[name] and msgspec.to_builtins(values[name])
        return {name: to_json(value) for name, value in values.items() if not _is_default(name, value)}


FIELDS = tuple(each.name for each in fields(Case) if each.name != "_place")
_DEFAULTS = {each.name: each.default for each in fields(Case)}


def place_of(case: Case) -> str:
    """How a message about a case begins."""
    return case._place or f"The case {case.id!r}"


def _is_default(name: str, value: object) -> bool:
    return type(value) is type(_DEFAULTS[name]) and value == _DEFAULTS[name]


def _default_id(case: Case) -> str:
    """Made from the input, so that a case keeps its id when others are added or moved."""
    opening = to_json(case.user if case.input is None else case.input)
    words = "-".join(re.findall(r"\w+", as_text(opening)[:200].lower())[:5])[:40]
    return f"{words or 'case'}-{fingerprint(opening)[:8]}"


def _text(value: object) -> str:
    if not isinstance(value, str) or not value.strip():
        raise ValueError(f"give text that is not empty, not {value!r:.60}")
    return value


def _id(value: object) -> str:
    text = str(value) if type(value) is int else value
    if not isinstance(text, str) or len(text) > MAX_ID:
        raise ValueError(f"give text of at most {MAX_ID} characters, not {value!r:.60}")
    return text


def _each(read: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    """One item may stand for a list of one."""
    return lambda value: tuple(map(read, value if isinstance(value, list | tuple) else [value]))


def _fragment(value: object) -> str:
    return str(value) if type(value) in (int, float) else _text(value)


def _number(value: Any) -> Any:
    """Also as a spreadsheet writes it: $0.05 or 0,05. Text such as 1,500 could be either of two, so it stays text."""
    if isinstance(value, str) and (found := re.fullmatch(r"\s*\$?\s*(\d+(\.\d+)?|0,\d+|\d+,\d\d?)\s*", value)):
        return float(found[1].replace(",", "."))
    return value


def _name(value: object) -> str:
    return _text(value).strip()


def _amount(value: Any) -> Any:
    value = _number(value)
    if type(value) not in (int, float) or not 0 <= value < math.inf:
        raise ValueError(f"give a number of at least 0, such as 0.05, not {value!r:.60}")
    return value


def _count(least: int) -> Callable[[Any], int]:
    def read(value: Any) -> int:
        value = _number(value)
        if type(value) not in (int, float) or value % 1 or not value >= least:
            raise ValueError(f"give a whole number of at least {least}, not {value!r:.60}")
        return int(value)

    return read


def _mapping(value: object) -> dict[str, Any]:
    if not isinstance(value, Mapping):
        raise ValueError(f"give keys and their values, not {value!r:.60}")
    plain: dict[str, Any] = to_json(value)
    return plain


def _struct(kind: type[Any]) -> Callable[[Any], Any]:
    def read(value: object) -> Any:
        if isinstance(value, kind):
            return value
        _refuse_unknown(value := _mapping(value), kind.__struct_fields__)
        return msgspec.convert(value, kind)

    return read


def _refuse_unknown(keys: Iterable[str], known: Sequence[str]) -> None:
    for key in keys:
        if key not in known:
            raise ValueError(f"there is no key {key!r}.{suggestion(key, known)}".removesuffix("."))


def expected_call(value: object) -> ToolCall:
    if isinstance(value, ToolCall):
        return value
    if not isinstance(value, Mapping):
        return ToolCall(_name(value))
    _refuse_unknown(value, ("tool", "arguments"))
    return ToolCall(_name(value.get("tool")), _mapping(value.get("arguments") or {}))


def _answer(value: object) -> dict[str, str | None]:
    given = value if isinstance(value, Mapping) else {"answer": value}
    _refuse_unknown(given, ("question", "answer"))
    return {key: None if text is None else _fragment(text) for key, text in {"answer": None, **given}.items()}


def _call_json(call: ToolCall) -> object:
    return {"tool": call.name, "arguments": call.arguments} if call.arguments else call.name


_READERS: dict[str, Callable[[Any], Any]] = {
    "id": _id,
    "contains": _each(_fragment),
    "calls": _each(expected_call),
    "never_calls": _each(expected_call),
    "members": _each(_name),
    "rubric": _text,
    "max_cost": _amount,
    "max_model_calls": _count(0),
    "max_tool_calls": _count(0),
    "replies": _each(_fragment),
    "answers": _each(_answer),
    "user": _text,
    "max_turns": _count(1),
    "approve": lambda value: value if isinstance(value, bool) or callable(value) else _each(_name)(value),
    "signals": lambda value: {name: list(_each(to_json)(values)) for name, values in _mapping(value).items()},
    "user_id": lambda value: _text(_id(value)),
    "metadata": _mapping,
    "files": _each(_struct(File)),
    "history": _each(_struct(Message)),
    "state": _mapping,
    "holders": _mapping,
    "tool_results": _each(_struct(RecordedCall)),
}


class UniqueIds:
    """Numbers the cases that have the same input and no id of their own. Any other repeated id is a mistake."""

    def __init__(self) -> None:
        self._seen: dict[str, int] = {}

    def __call__(self, case: Case) -> Case:
        self._seen[case.id] = count = self._seen.get(case.id, 0) + 1
        if count == 1:
            return case
        if case.id != _default_id(case):
            raise ConfigError(f"Two cases have the id {case.id!r}. Give each its own.")
        return self(replace(case, id=f"{case.id}-{count}"))
