"""Your own code around every run, model call and tool call."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, fields
from typing import Any

from retinue.core.context import Context
from retinue.core.errors import ConfigError
from retinue.core.messages import ModelRequest, ModelResponse, ToolCall

_Reply = ModelResponse | Awaitable[ModelResponse | None] | None
_PARAMETERS = {
    "before_run": "ctx, input",
    "after_run": "ctx, output",
    "before_model": "ctx, request",
    "after_model": "ctx, response",
    "before_tool": "ctx, call",
    "after_tool": "ctx, call, result",
    "before_message": "ctx, message",
}


@dataclass(frozen=True, kw_only=True)
class Hooks:
    """Functions, sync or async. Returning None changes nothing, and raising fails the member.

    `before_message` is different: it sees a reply to a question, or a message sent in mid-run, before that is stored.
    Raising refuses the message, and leaves the run as it was.
    """

    before_run: Callable[[Context, Any], Any] | None = None
    after_run: Callable[[Context, Any], Any] | None = None
    before_model: Callable[[Context, ModelRequest], _Reply] | None = None
    after_model: Callable[[Context, ModelResponse], _Reply] | None = None
    before_tool: Callable[[Context, ToolCall], Any] | None = None
    after_tool: Callable[[Context, ToolCall, Any], Any] | None = None
    before_message: Callable[[Context, Any], Any] | None = None

    def __post_init__(self) -> None:
        for field in fields(self):
            parameters = _PARAMETERS[field.name]
            if (hook := getattr(self, field.name)) is not None and not can_take(hook, parameters.count(",") + 1):
                raise ConfigError(f"Hooks({field.name}=...) takes one function of ({parameters}), not {hook!r}.")


def can_take(function: Any, count: int) -> bool:
    """Whether this is a function that can be called with so many positional arguments."""
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:
        pass  # a built-in that does not say
    return True


def as_hooks(hooks: Hooks | Iterable[Hooks] | None) -> tuple[Hooks, ...]:
    found = tuple(hooks) if isinstance(hooks, Iterable) else () if hooks is None else (hooks,)
    if not all(isinstance(item, Hooks) for item in found):
        raise ConfigError("hooks= takes a list of Hooks, such as hooks=[Hooks(before_model=my_function)].")
    return found


class HookChain:
    """The hooks in force at one place, each kind in the order that it runs."""

    __slots__ = ("after_model", "after_run", "after_tool", "all", "before_model", "before_run", "before_tool")

    def __init__(self, hooks: tuple[Hooks, ...]) -> None:
        self.all = hooks
        self.before_run = [h.before_run for h in hooks if h.before_run]
        self.before_model = [h.before_model for h in hooks if h.before_model]
        self.before_tool = [h.before_tool for h in hooks if h.before_tool]
        self.after_run = [h.after_run for h in reversed(hooks) if h.after_run]
        self.after_model = [h.after_model for h in reversed(hooks) if h.after_model]
        self.after_tool = [h.after_tool for h in reversed(hooks) if h.after_tool]


async def invoke(function: Callable[..., Any], *args: object) -> Any:
    """Call a user's function that may be sync or async."""
    result = function(*args)
    return await result if inspect.isawaitable(result) else result
