"""An MCP server as a toolset."""

import importlib.util
import os
import weakref
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from retinue.core.context import Context, current_context
from retinue.core.errors import ConfigError, missing_extra, suggestion
from retinue.core.files import File
from retinue.core.hooks import can_take, invoke
from retinue.core.messages import Message, ToolSpec
from retinue.tools.base import Tool
from retinue.tools.mcp import config, convert, library
from retinue.tools.mcp.calls import run_of
from retinue.tools.mcp.elicitation import ToolCall
from retinue.tools.mcp.endpoint import Endpoint
from retinue.tools.mcp.oauth import oauth_for
from retinue.tools.mcp.options import Predicate, Selection, flag, table, text, texts
from retinue.tools.mcp.pool import Pool, Session
from retinue.tools.options import as_approvers
from retinue.tools.toolset import Toolset

if TYPE_CHECKING:
    from httpx2 import Auth
    from mcp import types

    from retinue.tools.mcp.connection import Listing

_Headers = Mapping[str, str]


class MCPServer(Toolset):
    """The tools of an MCP server: a `command` to start, or a `url` to connect to. Put it in an agent's `tools`.

    Args:
        headers: A dict, or a function of `ctx`, sync or async, that gives this user's.
        auth: An `httpx2.Auth`, such as those of `mcp.client.oauth`, or a function of `ctx` that gives one.
        oauth: True to sign in through this machine's browser, or a dict of OAuth settings.
        per_user: Whether each user has a session of their own. They always do at a `url` with credentials.
        include: The server's own tool names, in which `*` is a wildcard. So is `exclude`.
        requires_approval: True, a list like `include`, or a function of `(ctx, call)`.
        approvers: The roles that may approve those calls.
        trusted: Believe the server's read-only and idempotent hints.
        resources: Give the agent `list_resources` and `read_resource`.
        prompts: Give the agent `list_prompts` and `get_prompt`.
        instructions: Add the server's instructions to the agent's.
        elicitation: Let the server ask a person a question, which pauses the run.
        timeout: Seconds for each call, not counting a wait for a person.
        max_result_bytes: The model is told of a larger result, and does not get it.
    """

    def __init__(
        self,
        *,
        command: str | os.PathLike[str] | None = None,
        args: Sequence[str | os.PathLike[str]] = (),
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        url: str | None = None,
        headers: _Headers | Callable[[Context], _Headers | Awaitable[_Headers]] | None = None,
        auth: "Auth | Callable[[Context], Auth | Awaitable[Auth]] | None" = None,
        oauth: bool | Mapping[str, Any] = False,
        per_user: bool = False,
        name: str | None = None,
        include: Collection[str] | None = None,
        exclude: Collection[str] | None = None,
        prefix: str | None = None,
        requires_approval: bool | Collection[str] | Predicate = False,
        approvers: Collection[str] = (),
        trusted: bool = False,
        resources: bool = False,
        prompts: bool = False,
        instructions: bool = True,
        elicitation: bool = True,
        timeout: float | None = 300,
        max_result_bytes: int = 32 * 2**20,
    ) -> None:
        if importlib.util.find_spec("mcp") is None:
            raise missing_extra("mcp", "MCPServer")
        functions = {key: value for key, value in (("headers", headers), ("auth", auth)) if callable(value)}
        for option, function in functions.items():
            if not can_take(function, 1):
                raise ConfigError(f"A function for {option} takes only ctx, as in `def {option}(ctx)`.")
        if (functions or oauth) and not url:
            raise ConfigError("headers, auth and oauth go with a url. Give a command its settings in env.")
        if auth is not None and oauth:
            raise ConfigError("Give auth or oauth, not both.")
        url = text(url, "url").strip() if url else None
        self._functions: dict[str, Callable[..., Any]] = functions
        self._endpoint = Endpoint(
            name=name,
            command=os.path.expanduser(text(command, "command").strip()) if command else None,
            args=texts(args, "args"),
            env=table(env, "env"),
            cwd=os.path.abspath(os.path.expanduser(text(cwd, "cwd"))) if cwd else None,
            url=url,
            headers={} if "headers" in functions else _headers(headers),
            auth=oauth_for(url, oauth) if url and oauth else None if "auth" in functions else auth,
            elicitation=flag(elicitation, "elicitation"),
            timeout=timeout,
            max_result_bytes=max_result_bytes,
        )
        self._per_user = flag(per_user, "per_user") or bool(functions) or self._endpoint.has_credentials
        self._selection = Selection(include, exclude, requires_approval)
        self._approvers = as_approvers("An MCPServer", approvers, requires_approval)
        self._prefix = text(prefix or "", "prefix")
        self._trusted = flag(trusted, "trusted")
        self._has_instructions = flag(instructions, "instructions")
        self._library = [
            *(library.RESOURCE_TOOLS if flag(resources, "resources") else ()),
            *(library.PROMPT_TOOLS if flag(prompts, "prompts") else ()),
        ]
        self._converted: weakref.WeakKeyDictionary[Listing, list[Tool]] = weakref.WeakKeyDictionary()
        self._pool = Pool()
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

    async def prepare(self, ctx: Context) -> None:
        (await self._pool.sessions()).forget(run_of(ctx))  # the server may have changed during a pause

    async def tools(self, ctx: Context) -> Sequence[Tool]:
        listing = await (await self._session(ctx)).listing(run_of(ctx))
        if listing not in self._converted:
            self._converted[listing] = self._convert(listing)
        return self._converted[listing]

    async def instructions(self, ctx: Context) -> str:
        if not self._has_instructions:
            return ""
        listing = await (await self._session(ctx)).listing(run_of(ctx))
        named = f", whose names start with {self._prefix}" if self._prefix else ""
        return (
            listing.instructions and f"The server {self.name!r} says this of its tools{named}:\n{listing.instructions}"
        )

    async def list_resources(self) -> list[dict[str, Any]]:
        """Each has a `name`, a `uri` or a `uri_template`, and what else the server says of it."""
        return await library.list_resources(await self._session(current_context()))

    async def read_resource(self, uri: str) -> str | list[str | File]:
        """Its text, or a list of texts and Files if it holds an image or a PDF."""
        return await library.read_resource(await self._session(current_context()), uri)

    async def list_prompts(self) -> list[dict[str, Any]]:
        """Each has a `name`, and may have a `description` and `arguments`."""
        return await library.list_prompts(await self._session(current_context()))

    async def get_prompt(self, name: str, /, **arguments: object) -> list[Message]:
        """The prompt's messages, which can be a run's input."""
        return await library.get_prompt(await self._session(current_context()), name, arguments)

    async def _session(self, ctx: Context | None) -> Session:
        endpoint = self._endpoint
        if self._functions:
            if ctx is None:
                raise ConfigError(f"The credentials of {self.name!r} are a function of ctx, so use it inside a run.")
            given = {option: await invoke(function, ctx) for option, function in self._functions.items()}
            headers = _headers(given.get("headers", endpoint.headers))
            endpoint = replace(endpoint, headers=headers, auth=given.get("auth", endpoint.auth))
        user = (ctx.tenant, ctx.user_id) if ctx and self._per_user else None
        return (await self._pool.sessions()).get((user, endpoint.credentials), endpoint)

    def _convert(self, listing: "Listing") -> list[Tool]:
        if listing.tools is None and not self._library:
            raise ConfigError(
                f"The MCP server {self.name!r} offers no tools. Set resources=True or prompts=True to use those, or "
                "remove it from the agent's tools."
            )
        selection, offered = self._selection, {tool.name: tool for tool in listing.tools or ()}
        selection.check_names(self.name, [*offered, *self._library], varies_by_user=bool(self._functions))
        chosen = [name for name, tool in offered.items() if selection.allows(name) and convert.is_callable(tool)]
        tools = [self._tool(offered[name], safe) for name, safe in convert.safe_names(chosen, self._prefix).items()]
        for kind, name in convert.safe_names(self._library, self._prefix).items():
            if not selection.excludes(kind):
                name = f"{name}_mcp" if any(tool.name == name for tool in tools) else name
                tool = library.tool(kind, name, self.name, self._session)
                tools.append(replace(tool, requires_approval=selection.approval(kind), approvers=self._approvers))
        return tools

    def _tool(self, remote: "types.Tool", name: str) -> Tool:
        hints = remote.annotations if self._trusted else None
        idempotent = bool(hints and (hints.idempotent_hint or hints.read_only_hint))

        async def call(ctx: Context, arguments: dict[str, Any]) -> object:
            sessions, session = await self._pool.sessions(), await self._session(ctx)
            return await ToolCall(ctx, sessions, session, remote.name, arguments, repeatable=idempotent).run()

        return Tool(
            spec=ToolSpec(name, remote.description or remote.title or "", convert.parameters(remote)),
            parse=convert.sendable,
            invoke=call,
            requires_approval=self._selection.approval(remote.name),
            approvers=self._approvers,
            read_only=bool(hints and hints.read_only_hint),
            idempotent=idempotent,
        )


def _headers(headers: object) -> dict[str, str]:
    return {name: value.strip() for name, value in table(headers, "headers").items()}


def load_mcp_servers(
    source: str | os.PathLike[str] | Mapping[str, Any], *, only: Collection[str] | None = None
) -> dict[str, MCPServer]:
    """The enabled servers of an `mcpServers` JSON file or dict, by name. With `only`, the rest are not read."""
    entries, folder = config.read_entries(source)
    names = list(entries) if only is None else texts(only, "only")
    servers = {}
    for name in names:
        if name not in entries:
            raise ConfigError(f"There is no MCP server named {name!r}.{suggestion(name, entries)}")
        if config.is_enabled(entries[name]):
            servers[name] = MCPServer._from_entry(name, entries[name], folder)
        elif only is not None:
            raise ConfigError(f"The MCP server {name!r} is disabled. Enable it, or leave it out.")
    return servers
