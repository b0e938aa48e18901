"""An MCP server as a set of tools."""

import importlib.util
import logging
import os
import weakref
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from retinue.core.context import Context
from retinue.core.errors import ConfigError, missing_extra, suggestion
from retinue.core.messages import ToolCall, ToolSpec
from retinue.tools.base import Approval, Tool
from retinue.tools.mcp import config, convert
from retinue.tools.mcp.endpoint import Endpoint
from retinue.tools.mcp.pool import Pool
from retinue.tools.toolset import Toolset

if TYPE_CHECKING:
    from mcp import types

logger = logging.getLogger("retinue.mcp")

_Predicate = Callable[[Context, ToolCall], bool | Awaitable[bool]]


class MCPServer(Toolset):
    """The tools of an MCP server: a `command` to start, or a `url` to connect to. Put it in an agent's `tools`.

    `include`, `exclude` and `requires_approval` take the server's own tool names, in which `*` is a wildcard.
    `requires_approval` may also be True, or a function of `(ctx, call)`. The server's read-only and idempotent
    hints count only if it is `trusted`. `timeout` bounds each call, in seconds.
    """

    def __init__(
        self,
        *,
        command: str | os.PathLike[str] | None = None,
        args: Sequence[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        url: str | None = None,
        headers: Mapping[str, str] | None = None,
        name: str | None = None,
        include: Collection[str] | None = None,
        exclude: Collection[str] | None = None,
        prefix: str | None = None,
        requires_approval: bool | Collection[str] | _Predicate = False,
        trusted: bool = False,
        timeout: float | None = 300,
    ) -> None:
        if importlib.util.find_spec("mcp") is None:
            raise missing_extra("mcp", "MCPServer")
        if timeout is not None and (type(timeout) not in (int, float) or not timeout > 0):
            raise ConfigError("timeout must be a number of seconds above 0, or None.")
        if not isinstance(trusted, bool):
            raise ConfigError("trusted must be true or false.")
        self._endpoint = Endpoint(
            name=name,
            command=os.path.expanduser(_text(command, "command").strip()) if command else None,
            args=_texts(args, "args"),
            env=_table(env, "env"),
            cwd=os.path.abspath(os.path.expanduser(_text(cwd, "cwd"))) if cwd else None,
            url=_text(url, "url").strip() if url else None,
            headers={key: value.strip() for key, value in _table(headers, "headers").items()},
            timeout=timeout,
        )
        self._include = None if include is None else _texts(include, "include")
        self._exclude = _texts(exclude or (), "exclude")
        self._prefix = _text(prefix or "", "prefix")
        self._gate: bool | tuple[str, ...] | _Predicate = (
            requires_approval
            if isinstance(requires_approval, bool) or callable(requires_approval)
            else _texts(requires_approval, "requires_approval")
        )
        self._trusted = trusted
        self._warned: set[str] = set()
        self._pool = Pool(self._endpoint)
        weakref.finalize(self, self._pool.abandon)

    @classmethod
    def from_config(cls, name: str, config: Mapping[str, Any]) -> Self:
        """The server of one `mcpServers` entry. `${VARIABLE}` is filled from the environment."""
        return cls._from_entry(name, config, Path.cwd())

    @classmethod
    def _from_entry(cls, name: str, entry: object, folder: Path) -> Self:
        try:
            return cls(name=name, **config.read_options(entry, folder))
        except ConfigError as error:
            raise ConfigError(f"MCP server {name!r}: {error}") from None

    @property
    def name(self) -> str:
        """What errors call this server: the name it was given, else its program or its host."""
        return self._endpoint.label

    def __repr__(self) -> str:
        return f"MCPServer(name={self.name!r})"

    async def open(self) -> None:
        self._pool.acquire()

    async def close(self) -> None:
        await self._pool.release()

    async def tools(self, ctx: Context) -> Sequence[Tool]:
        offered = {tool.name: tool for tool in await self._pool.list_tools()}
        self._check_names(offered)
        chosen = [
            name
            for name, tool in offered.items()
            if (self._include is None or _matches(name, self._include))
            and not _matches(name, self._exclude)
            and convert.is_callable(tool)
        ]
        return [self._tool(offered[name], safe) for name, safe in convert.safe_names(chosen, self._prefix).items()]

    def _check_names(self, offered: Collection[str]) -> None:
        gated = self._gate if isinstance(self._gate, tuple) else ()
        for option, names in (("include", self._include), ("requires_approval", gated), ("exclude", self._exclude)):
            for name in names or ():
                if any(_matches(tool, [name]) for tool in offered):
                    continue
                problem = f"MCP server {self.name!r}: {option} names {name!r}, which is not one of its tools."
                if option != "exclude":
                    raise ConfigError(problem + suggestion(name, offered))
                if name not in self._warned:  # a tool that a newer server has dropped is still excluded
                    self._warned.add(name)
                    logger.warning("%s%s", problem, suggestion(name, offered))

    def _tool(self, remote: "types.Tool", name: str) -> Tool:
        async def invoke(ctx: Context, arguments: dict[str, Any]) -> object:
            return convert.result_value(await self._pool.call_tool(remote.name, arguments), self._endpoint)

        hints = remote.annotations if self._trusted else None
        return Tool(
            spec=ToolSpec(name, remote.description or remote.title or "", convert.parameters(remote)),
            parse=convert.sendable,
            invoke=invoke,
            requires_approval=self._approval(remote.name),
            read_only=bool(hints and hints.read_only_hint),
            idempotent=bool(hints and (hints.idempotent_hint or hints.read_only_hint)),
        )

    def _approval(self, name: str) -> bool | Approval:
        gate = self._gate
        if isinstance(gate, bool):
            return gate
        if isinstance(gate, tuple):
            return _matches(name, gate)
        return lambda ctx, arguments: gate(ctx, ToolCall(name, arguments))


def load_mcp_servers(
    source: str | os.PathLike[str] | Mapping[str, Any], *, only: Collection[str] | None = None
) -> dict[str, MCPServer]:
    """The enabled servers of an `mcpServers` JSON file or dict, by name. With `only`, the rest are not read."""
    entries, folder = config.read_entries(source)
    names = list(entries) if only is None else _texts(only, "only")
    servers = {}
    for name in names:
        if name not in entries:
            raise ConfigError(f"There is no MCP server named {name!r}.{suggestion(name, entries)}")
        if config.is_enabled(entries[name]):
            servers[name] = MCPServer._from_entry(name, entries[name], folder)
        elif only is not None:
            raise ConfigError(f"The MCP server {name!r} is disabled. Enable it, or leave it out.")
    return servers


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def _text(value: object, option: str) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str | int | float):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise ConfigError(f"{option} must be text, not {type(value).__name__}.")


def _texts(values: object, option: str) -> tuple[str, ...]:
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise ConfigError(f"{option} must be a list, not {type(values).__name__}.")
    return tuple(_text(value, f"Each item of {option}") for value in values)


def _table(values: object, option: str) -> dict[str, str]:
    if values is not None and not isinstance(values, Mapping):
        raise ConfigError(f"{option} must map names to values, and cannot be a {type(values).__name__}.")
    return {str(key): _text(value, f"{option}[{key!r}]") for key, value in (values or {}).items()}
