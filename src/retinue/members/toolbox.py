"""The tools that an agent offers in one model call: its own, and those that its toolsets choose."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from copy import copy
from typing import Any

from retinue.core.context import Context
from retinue.core.errors import ConfigError, suggestion
from retinue.core.messages import ToolSpec
from retinue.member import Member
from retinue.tools.base import Tool
from retinue.tools.function import as_tool
from retinue.tools.toolset import Toolset

ToolLike = Callable[..., Any] | Tool | Toolset | Member[Any]


def as_tool_or_toolset(owner: str, given: ToolLike) -> Tool | Toolset:
    if isinstance(given, type) and issubclass(given, Toolset):
        raise ConfigError(f"{owner}: tools= has the class {given.__name__}. Give an instance: {given.__name__}().")
    if not isinstance(given, Toolset):
        return given.as_tool() if isinstance(given, Member) else as_tool(given)
    for method in ("tools", "instructions", "prepare", "open", "close"):
        if not inspect.iscoroutinefunction(getattr(given, method)) or type(given).tools is Toolset.tools:
            signature = "self" if method in ("open", "close") else "self, ctx"
            raise ConfigError(f"The Toolset {type(given).__name__} must have `async def {method}({signature})`.")
    return given


def by_name(owner: str, tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in tools:
        if tool.name in named:
            raise ConfigError(
                f"{owner}: two of its tools would be named {tool.name!r}. Rename a tool or a member, or give an "
                "MCPServer a prefix=."
            )
        named[tool.name] = tool
    return named


async def tools_of(toolset: Toolset, ctx: Context) -> list[Tool]:
    name, given = type(toolset).__name__, await toolset.tools(ctx)
    if not isinstance(given, Iterable) or isinstance(given, str | dict):
        raise ConfigError(f"{name}.tools must return a list of tools or functions, not a {type(given).__name__}.")
    found: list[Tool] = []
    for item in given:
        if not (callable(item) or isinstance(item, Member)):
            raise ConfigError(f"{name}.tools must return tools or functions, but its list has a {type(item).__name__}.")
        found.append(item.as_tool() if isinstance(item, Member) else as_tool(item))
    return found


async def instructions_of(toolset: Toolset, ctx: Context) -> str:
    if not isinstance(text := await toolset.instructions(ctx), str | None):
        raise ConfigError(f"{type(toolset).__name__}.instructions must return text, not a {type(text).__name__}.")
    return text or ""


class Toolbox:
    """`offered` leaves out what a read-only agent may not use. `specs` is what the model is told, routes included.

    It is never changed once made, so runs can share it.
    """

    __slots__ = ("all", "offered", "specs")

    def __init__(self, tools: dict[str, Tool], routes: Sequence[ToolSpec], read_only: bool) -> None:
        self.all = tools
        self.offered = {name: t for name, t in tools.items() if t.read_only or t.delegates} if read_only else tools
        self.specs = (*[tool.spec for tool in self.offered.values()], *routes)
        if renamed := {old: tool for tool in self.offered.values() for old in tool.previous_names}:
            self.offered = renamed | self.offered  # a stored reply, or a model that reads one, may use the old name

    def with_reader(self, reader: Tool) -> "Toolbox":
        """One that offers `read_result` too, unless the agent has a tool of that name."""
        if reader.name in self.all:
            return self
        other = copy(self)
        other.all, other.offered = {**self.all, reader.name: reader}, {**self.offered, reader.name: reader}
        other.specs = (*self.specs, reader.spec)
        return other

    def explain_missing(self, name: str) -> str:
        if name in self.all:
            return f"{name} was not run, and cannot be: you are read-only."
        return f"There is no tool {name!r}.{suggestion(name, [spec.name for spec in self.specs])}"
