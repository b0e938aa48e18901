"""Checks MCPServer's arguments, and chooses which of a server's tools an agent gets."""

import logging
import os
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase

from retinue.core.context import Context
from retinue.core.errors import ConfigError, suggestion
from retinue.core.messages import ToolCall
from retinue.tools.base import Approval

logger = logging.getLogger("retinue.mcp")

Predicate = Callable[[Context, ToolCall], bool | Awaitable[bool]]


class Selection:
    """`include`, `exclude` and `requires_approval`, which all take the server's own tool names."""

    def __init__(self, include: object, exclude: object, requires_approval: bool | Collection[str] | Predicate) -> None:
        self._include = None if include is None else texts(include, "include")
        self._exclude = texts(exclude or (), "exclude")
        self._gate: bool | tuple[str, ...] | Predicate = (
            requires_approval
            if isinstance(requires_approval, bool) or callable(requires_approval)
            else texts(requires_approval, "requires_approval")
        )
        self._settled: set[tuple[str, str]] = set()  # names that have matched a tool, or have been warned about

    def allows(self, name: str) -> bool:
        return (self._include is None or _matches(name, self._include)) and not self.excludes(name)

    def excludes(self, name: str) -> bool:
        return _matches(name, self._exclude)

    def approval(self, name: str) -> bool | Approval:
        gate = self._gate
        if isinstance(gate, bool):
            return gate
        if isinstance(gate, tuple):
            return _matches(name, gate)
        return lambda ctx, arguments: gate(ctx, ToolCall(name, arguments))

    def check_names(self, server: str, offered: Collection[str], *, varies_by_user: bool) -> None:
        """Refuse a misspelt name, which would leave a tool out or let it run without approval."""
        gated = self._gate if isinstance(self._gate, tuple) else ()
        for option, names in (("include", self._include), ("requires_approval", gated), ("exclude", self._exclude)):
            for name in names or ():
                if (option, name) not in self._settled and not any(_matches(tool, [name]) for tool in offered):
                    problem = f"MCP server {server!r}: {option} names {name!r}, which is not one of its tools."
                    for_others = varies_by_user and not get_close_matches(name, offered, cutoff=0.85)
                    if option != "exclude" and not for_others:  # a tool that a server has dropped is still excluded
                        raise ConfigError(problem + suggestion(name, offered))
                    logger.warning("%s%s", problem, suggestion(name, offered))
                self._settled.add((option, name))


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def flag(value: object, option: str) -> bool:
    if not isinstance(value, bool):
        raise ConfigError(f"{option} must be true or false.")
    return value


def text(value: object, option: str) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int | float):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise ConfigError(f"{option} must be text, not {type(value).__name__}.")


def texts(values: object, option: str) -> tuple[str, ...]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise ConfigError(f"{option} must be a list, not {type(values).__name__}.")
    return tuple(text(value, f"Each item of {option}") for value in values)


def table(values: object, option: str) -> dict[str, str]:
    if values is not None and not isinstance(values, Mapping):
        raise ConfigError(f"{option} must map names to values, and cannot be a {type(values).__name__}.")
    return {str(key): text(value, f"{option}[{key!r}]") for key, value in (values or {}).items()}
