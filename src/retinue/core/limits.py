"""The rules that bound a run, and that say what a failure does."""

import enum
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Literal

from retinue.core.errors import ConfigError, suggestion

Action = Literal["raise", "report", "ignore"]


class _Unset(enum.Enum):
    UNSET = "unset"

    def __repr__(self) -> str:
        return "unset"


UNSET = _Unset.UNSET


@dataclass(frozen=True, kw_only=True)
class Limits:
    """Bounds on a member and everything beneath it. One that is left out is inherited, and `None` lifts one."""

    model_calls: int | _Unset | None = UNSET
    tool_calls: int | _Unset | None = UNSET
    tokens: int | _Unset | None = UNSET
    cost: float | _Unset | None = UNSET
    seconds: float | _Unset | None = UNSET
    depth: int | _Unset | None = UNSET
    concurrency: int | _Unset | None = UNSET
    repeats: int | _Unset | None = UNSET
    input_bytes: int | _Unset | None = UNSET
    result_bytes: int | _Unset | None = UNSET
    argument_depth: int | _Unset | None = UNSET

    def __post_init__(self) -> None:
        for name, value in given(self).items():
            whole, least = name not in ("cost", "seconds"), int(name in ("concurrency", "repeats", *_DEFAULT_SIZES))
            if value is not None and not is_number(value, whole=whole, least=least):
                kind = "a whole number" if whole else "a number"
                raise ConfigError(f"Limits({name}={value!r}): give {kind} of at least {least}, or None for no limit.")
        if isinstance(self.argument_depth, int) and self.argument_depth > MAX_ARGUMENT_DEPTH:
            raise ConfigError(f"Limits(argument_depth=...) can be at most {MAX_ARGUMENT_DEPTH}.")


DEFAULT_LIMITS = {"model_calls": 200, "tool_calls": 1000, "depth": 25, "repeats": 5}
_DEFAULT_SIZES = {"input_bytes": 64 * 2**20, "result_bytes": 64 * 2**20, "argument_depth": 100}
MAX_ARGUMENT_DEPTH = 150  # validators and JSON readers recurse, and pydantic's stops at 200


def size_limit(name: str, layers: Iterable[Mapping[str, float | None]]) -> float:
    """The least that any layer of limits sets. The default holds only if none sets it."""
    least = None
    for layer in layers:
        if name in layer:
            least = min(layer[name] or math.inf, least or math.inf)
    return least or _DEFAULT_SIZES[name]


def is_number(value: object, *, whole: bool = True, least: float = 0) -> bool:
    if isinstance(value, bool) or not isinstance(value, int | float):
        return False
    return (isinstance(value, int) or (not whole and math.isfinite(value))) and value >= least


def given(limits: Limits | None) -> dict[str, float | None]:
    """The limits that were set, by name."""
    if limits is None:
        return {}
    if not isinstance(limits, Limits):
        raise ConfigError(f"limits= takes Limits(...), not a {type(limits).__name__}.")
    return {name: value for name in _NAMES if (value := getattr(limits, name)) is not UNSET}


_NAMES = [field.name for field in fields(Limits)]


@dataclass(frozen=True)
class ErrorPolicy:
    """What a failed member or tool does, once it has been retried `retries` times.

    The first retry waits `delay` seconds, and each later one twice as long.
    """

    action: Action = "raise"
    retries: int = 0
    siblings: Literal["cancel", "finish"] = "cancel"
    delay: float = 0.0

    def __post_init__(self) -> None:
        for name, choices in (("action", ("raise", "report", "ignore")), ("siblings", ("cancel", "finish"))):
            if (value := getattr(self, name)) not in choices:
                raise ConfigError(f"on_error: {value!r} is not a known {name}.{suggestion(str(value), choices)}")
        if not is_number(self.retries) or not is_number(self.delay, whole=False):
            raise ConfigError("on_error: retries must be a whole number and delay a number, neither below 0.")


RAISE = ErrorPolicy()


def as_policy(on_error: Action | ErrorPolicy | None) -> ErrorPolicy | None:
    return on_error if on_error is None or isinstance(on_error, ErrorPolicy) else replace(RAISE, action=on_error)
