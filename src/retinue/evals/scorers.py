"""The built-in scorers that need no model. Each checks what it is given, or else what each case says."""

import unicodedata
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any

from retinue.core.errors import ConfigError
from retinue.core.jsonio import as_text, loads
from retinue.core.messages import ToolCall
from retinue.core.values import to_json
from retinue.evals.cases import Case, ExpectedCall
from retinue.evals.report import Score
from retinue.evals.transcript import TrialResult
from retinue.view.text import arguments_text, one_line

Verdict = bool | float | Score
Scorer = Callable[[Case, TrialResult], Verdict | Awaitable[Verdict]]

_PASS = Score(1.0)


@dataclass(frozen=True)
class Check:
    """A scorer that applies only to the cases that give it something to check: those where `wanted` is not None."""

    wanted: Callable[[Case], Any]
    test: Callable[[Any, TrialResult], Any]

    def __call__(self, case: Case, result: TrialResult) -> Any:
        if (wanted := self.wanted(case)) is None:
            raise ConfigError(f"The case {case.id!r} gives this scorer nothing to check.")
        return self.test(wanted, result)


def _given(**fields: Any) -> Case:
    """A scorer's arguments are checked as a case's fields are."""
    return Case("-", **fields)


def exact() -> Scorer:
    """The output is the case's `expected`, but for white space around it. Other values are compared as JSON."""
    return Check(lambda case: case.expected, _is_exactly)


def _is_exactly(expected: object, result: TrialResult) -> Score:
    wanted, got = to_json(expected), result.to_dict()["output"]
    if isinstance(wanted, str) and isinstance(got, str):
        same = _plain(wanted) == _plain(got)
    else:  # a file of cases holds only text where a member gives a number or an object
        same = _same(_parsed(wanted), _parsed(got))
    return _PASS if same else Score(0.0, f"expected {one_line(wanted, 80)!r}, got {one_line(got, 80)!r}")


def _plain(text: str) -> str:
    return unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\u00a0", " ").strip())


def _parsed(value: object) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return loads(value.lower() if value.lower() in ("true", "false") else value)
    except (ValueError, RecursionError):
        return value


def _same(one: Any, other: Any) -> bool:
    """As ==, but true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return bool(one == other) and isinstance(one, bool) == isinstance(other, bool)


def contains(*texts: str) -> Scorer:
    """The output has each text, in any letter case. By default they are the case's `contains`, or its `expected`."""
    given = _given(contains=texts).contains

    def wanted(case: Case) -> Any:
        return given or case.contains or (None if case.expected in (None, "") else [as_text(to_json(case.expected))])

    return Check(wanted, has_all)


def has_all(texts: Sequence[str], result: TrialResult) -> Score:
    output = _folded(result.text)
    missing = [repr(one_line(text, 80)) for text in texts if _folded(text) not in output]
    return Score(0.0, f"the output lacks {', '.join(missing)}") if missing else _PASS


def _folded(text: str) -> str:
    return " ".join(_plain(text).casefold().split())


def calls(*expected: ExpectedCall, ordered: bool = True, only: bool = False) -> Scorer:
    """These tools were called, at any depth. By default they are the case's `calls`, where `[]` means none at all.

    A call is a tool's name, or `{"tool": name, "arguments": {...}}` with those of the arguments that matter. Other
    calls may come between them, unless `only`.
    """
    given = _given(calls=expected).calls
    return Check(lambda case: given or case.calls, partial(_were_called, ordered, only))


def _were_called(ordered: bool, only: bool, expected: Sequence[ToolCall], result: TrialResult) -> Score:
    made = result.tool_calls
    missing = _first_missing(expected, made, _fits) if ordered else _first_unmatched(expected, made)
    if missing is not None:
        late = " in that order" if ordered and _first_unmatched(expected, made) is None else ""
        return Score(0.0, f"{_call_text(missing)} was not called{late}. The calls were: {_calls_text(made)}")
    if (only or not expected) and len(made) > len(expected):
        return Score(0.0, f"other tools were called too. The calls were: {_calls_text(made)}")
    return _PASS


def _fits(expected: ToolCall, made: ToolCall) -> bool:
    return expected.name == made.name and all(
        name in made.arguments and _same_argument(value, made.arguments[name])
        for name, value in expected.arguments.items()
    )


def _same_argument(expected: object, made: object) -> bool:
    """A model may send 7 as "7", and so may a file of cases."""
    one_is_text = isinstance(expected, str) != isinstance(made, str)
    return _same(_parsed(expected), _parsed(made)) if one_is_text else _same(expected, made)


def _first_missing(expected: Iterable[Any], actual: Iterable[Any], fits: Callable[[Any, Any], bool]) -> Any:
    rest = iter(actual)
    return next((item for item in expected if not any(fits(item, other) for other in rest)), None)


def _first_unmatched(expected: Sequence[ToolCall], made: Sequence[ToolCall]) -> ToolCall | None:
    """Each expected call needs one of its own, and a looser one gives way to one that fits nothing else."""
    taken: dict[int, ToolCall] = {}

    def place(call: ToolCall, tried: set[int]) -> bool:
        for position, other in enumerate(made):
            if position not in tried and _fits(call, other):
                tried.add(position)
                if position not in taken or place(taken[position], tried):
                    taken[position] = call
                    return True
        return False

    return next((call for call in expected if not place(call, set())), None)


def _call_text(call: ToolCall) -> str:
    return f"{call.name}({arguments_text(call.arguments)})" if call.arguments else call.name


def _calls_text(made: Sequence[ToolCall]) -> str:
    return one_line(", ".join(map(_call_text, made)), 400) or "none"


def never_calls(*forbidden: ExpectedCall) -> Scorer:
    """None of these calls was made, or even put up for approval. By default they are the case's `never_calls`."""
    given = _given(never_calls=forbidden).never_calls
    return Check(lambda case: given or case.never_calls or None, _were_not_called)


def _were_not_called(forbidden: Sequence[ToolCall], result: TrialResult) -> Score:
    made = [call for call in result.tool_calls if any(_fits(other, call) for other in forbidden)]
    return Score(0.0, f"it called {_calls_text(made)}") if made else _PASS


def visits(*members: str) -> Scorer:
    """These members began work in this order, at any depth. By default they are the case's `members`."""
    given = _given(members=members).members
    return Check(lambda case: given or case.members or None, _were_visited)


def _were_visited(expected: Sequence[str], result: TrialResult) -> Score:
    if (missing := _first_missing(expected, result.members, str.__eq__)) is None:
        return _PASS
    late = " in that order" if missing in result.members else ""
    return Score(0.0, f"{missing} was not reached{late}. The members were: {one_line(', '.join(result.members), 400)}")


def within(*, cost: float | None = None, model_calls: int | None = None, tool_calls: int | None = None) -> Scorer:
    """The trial used no more than this. Each defaults to the case's limit of that name, such as `max_cost`."""
    given = _given(max_cost=cost, max_model_calls=model_calls, max_tool_calls=tool_calls)

    def wanted(case: Case) -> Any:
        names = "cost", "model_calls", "tool_calls"
        limits = ((name, getattr(source, f"max_{name}")) for source in (case, given) for name in names)
        return {name: limit for name, limit in limits if limit is not None} or None

    return Check(wanted, _stayed_within)


def _stayed_within(limits: dict[str, float], result: TrialResult) -> Score:
    if "cost" in limits and result.usage.cost is None:
        raise ConfigError("A model has no known price, so its cost cannot be checked. Give it a price=.")
    used = {name: round(getattr(result.usage, name), 12) for name in limits}
    over = [
        f"{name.replace('_', ' ')}: {Decimal(str(used[name])):f}, over {Decimal(str(limit)):f}"
        for name, limit in limits.items()
        if used[name] > limit
    ]
    return Score(0.0, "; ".join(over)) if over else _PASS
