"""A hosted model's options, and their checks."""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict, TypeVar

import msgspec

from retinue.core.context import Context, current_context
from retinue.core.errors import ConfigError, suggestion
from retinue.core.hooks import can_take
from retinue.core.prices import Price
from retinue.models.efforts import EFFORTS

_LONGEST_REPLY = 3600  # seconds

T = TypeVar("T")
# A value, or a function that gives it. The function is sync or async, and takes the run's `ctx` or nothing.
Given: TypeAlias = T | Callable[[], T | Awaitable[T]] | Callable[[Context], T | Awaitable[T]]
Key = Given[str]
Headers = Given[Mapping[str, str]]
Body = Given[Mapping[str, Any]]


class ProviderOptions(TypedDict, total=False):
    base_url: str | None
    api_key: Key | None
    provider: str | None
    retries: int
    timeout: float | None
    connect_timeout: float | None
    total_timeout: float | None
    max_concurrency: int | None
    max_reply_bytes: int
    extra_body: Body | None
    extra_headers: Headers | None
    price: Price | None


class Options(ProviderOptions, total=False):
    temperature: float | None
    top_p: float | None
    max_tokens: int | None
    stop: str | Sequence[str] | None
    seed: int | None
    reasoning: str | int | None
    parallel_tool_calls: bool | None


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    base_url: str | None = None
    api_key: Key | None = None
    provider: str | None = None
    retries: int = 2
    timeout: float | None = 600
    connect_timeout: float | None = 10
    total_timeout: float | None = _LONGEST_REPLY
    max_concurrency: int | None = None
    max_reply_bytes: int = 64 << 20
    temperature: float | None = None
    top_p: float | None = None
    max_tokens: int | None = None
    stop: str | Sequence[str] | None = None
    seed: int | None = None
    reasoning: str | int | None = None
    parallel_tool_calls: bool | None = None
    extra_body: Body | None = None
    extra_headers: Headers | None = None
    price: Price | None = None

    @property
    def stops(self) -> list[str] | None:
        return [self.stop] if isinstance(self.stop, str) else list(self.stop or ()) or None

    def __repr__(self) -> str:
        return "Settings(...)"  # a traceback that shows locals must not show the key


def _whole(least: float) -> Callable[[Any], bool]:
    return lambda value: type(value) is int and value >= least


def _number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf


def _texts(value: Any) -> bool:
    return isinstance(value, Sequence) and all(isinstance(item, str) for item in value)


_SECONDS = "a number of seconds above 0, or None", lambda value: _number(value) and value > 0
_COUNT = "a whole number above 0", _whole(1)
_MAPPING = "a dict, or a function that returns one", lambda value: isinstance(value, Mapping) or callable(value)
_RULES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "base_url": ("text", lambda value: isinstance(value, str)),
    "api_key": ("text, or a function that returns it", lambda value: isinstance(value, str) or callable(value)),
    "provider": ("text", lambda value: isinstance(value, str)),
    "retries": ("a whole number, 0 or more", _whole(0)),
    "timeout": _SECONDS,
    "connect_timeout": _SECONDS,
    "total_timeout": _SECONDS,
    "max_concurrency": _COUNT,
    "max_reply_bytes": _COUNT,
    "temperature": ("a number, 0 or more", _number),
    "top_p": ("a number from 0 to 1", lambda value: _number(value) and value <= 1),
    "max_tokens": _COUNT,
    "stop": ("text or a list of texts", _texts),
    "seed": ("a whole number", _whole(-math.inf)),
    "reasoning": (f"a number of tokens or one of {', '.join(EFFORTS)}", lambda v: v in EFFORTS or _whole(1)(v)),
    "parallel_tool_calls": ("True or False", lambda value: isinstance(value, bool)),
    "extra_body": _MAPPING,
    "extra_headers": _MAPPING,
    "price": ("a retinue.models.Price", lambda value: isinstance(value, Price)),
}


def checked(owner: str, options: Options) -> Settings:
    given: dict[str, Any] = dict(options)
    for name, value in given.items():
        if name not in _RULES:
            hint = suggestion(name, _RULES)
            raise ConfigError(f"{owner} has no option {name!r}.{hint} A provider's own fields go in extra_body.")
        expected, holds = _RULES[name]
        if (value is not None or name in ("retries", "max_reply_bytes")) and not holds(value):
            raise ConfigError(f"{owner}: {name} must be {expected}.")
        if callable(value):
            given[name] = _without_arguments(f"{owner}: {name}", value)
    if isinstance(given.get("extra_body"), Mapping):
        given["extra_body"] = json_fields(owner, given["extra_body"])
    if isinstance(given.get("extra_headers"), Mapping):
        given["extra_headers"] = dict(given["extra_headers"])
    if "total_timeout" not in given and "timeout" in given:  # the default never cuts short a silence that was allowed
        given["total_timeout"] = given["timeout"] and max(given["timeout"], _LONGEST_REPLY)
    return Settings(**given)


def _without_arguments(label: str, function: Callable[..., Any]) -> Callable[[], Awaitable[Any]]:
    """An option's function in one form, whether it is sync or async and whether or not it takes `ctx`."""
    takes_ctx = not can_take(function, 0) or _first_parameter(function) == "ctx"
    if takes_ctx and not can_take(function, 1):
        raise ConfigError(f"{label} must be a function of (ctx), or of nothing.")
    is_async = inspect.iscoroutinefunction(function)

    async def call() -> Any:
        arguments = [current_context()] if takes_ctx else []
        if arguments == [None]:
            raise ConfigError(f"{label} is a function of ctx, so this model can only be called in a run.")
        # A sync function may block to fetch a token, so it gets a thread.
        value = function(*arguments) if is_async else await asyncio.to_thread(function, *arguments)
        return await value if inspect.isawaitable(value) else value

    return call


def _first_parameter(function: Callable[..., Any]) -> str | None:
    try:
        return next(iter(inspect.signature(function).parameters), None)
    except ValueError:  # a built-in that does not say
        return None


async def value_of(option: Any) -> Any:
    """The value of a checked option that may be a function."""
    return await option() if callable(option) else option


def json_fields(owner: str, fields: Mapping[str, Any]) -> dict[str, Any]:
    """A private copy of `extra_body`."""
    try:
        copy: dict[str, Any] = msgspec.to_builtins(dict(fields), str_keys=True)
    except (TypeError, ValueError) as error:
        raise ConfigError(f"{owner}: extra_body must be a dict of JSON values. {error}") from None
    return copy
