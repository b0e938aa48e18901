"""Many tools behind one search, so that a request carries only those that the model has asked for."""

import os
import re
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, cast

from retinue.core.blocking import blocking
from retinue.core.context import Callee, Context, current_context
from retinue.core.errors import ConfigError
from retinue.core.text import storable
from retinue.tools.base import Tool
from retinue.tools.function import as_tool, tool
from retinue.tools.retrieval.embedders import EmbedderLike, as_embedder
from retinue.tools.retrieval.ranking import checked_limit, rank_all
from retinue.tools.retrieval.terms import checked_query, name_as_words, query_terms, terms_of
from retinue.tools.toolset import Toolset

if TYPE_CHECKING:
    from retinue.tools.retrieval.embedders.base import Vectors

_DESCRIPTION = (
    "Find tools for a task. You have many more tools than are listed: search before you say that you cannot do "
    "something. The tools that are found can then be called."
)
_FOUND = "These tools can now be called:"
_FOUND_LINE = re.compile(r"^- ([\w-]+)", re.MULTILINE)
_MOST_OFFERED = 100  # OpenAI refuses a request with more than 128 tools
_LONGEST_TEXT = 2_000  # characters of a tool's description that are searched
_LONGEST_SUMMARY = 120
_MOST_CACHED = 20_000


class _Entry(NamedTuple):
    terms: list[str]
    vector: "Vectors | None"


class ToolSearch(Toolset):
    """Gives an agent `search_tools` in place of `tools`, which may be functions, members and other toolsets.

    A search finds up to `limit` tools, and they are offered from then on. `description` tells the model what kinds
    of tool there are to find. With an `embedder`, a search matches meaning as well as words.
    """

    def __init__(
        self,
        tools: Iterable[Tool | Toolset | Callable[..., Any] | Callee[Any]],
        *,
        embedder: EmbedderLike = None,
        limit: int = 5,
        description: str = "",
    ) -> None:
        if not isinstance(tools, Iterable) or isinstance(tools, str):
            raise ConfigError("ToolSearch takes a list of tools and toolsets, such as ToolSearch([refund, server]).")
        given = list(tools)
        self._toolsets = [item for item in given if isinstance(item, Toolset)]
        self._fixed = _by_name(_as_tool(item) for item in given if not isinstance(item, Toolset))
        self._embedder = as_embedder(embedder)
        self._limit = checked_limit(limit)
        self._entries: dict[str, _Entry] = {}  # by a tool's text
        self.databases = [db for toolset in self._toolsets for db in toolset.databases]
        self.hooks = [hooks for toolset in self._toolsets for hooks in toolset.hooks]
        search = tool(
            self._search_tools, name="search_tools", description=f"{_DESCRIPTION} {description}".strip(), read_only=True
        )
        self._tool = replace(search, delegates=True)  # it has no effect, so it also works in a run on recorded tools

    async def search_async(self, query: str, limit: int = 5) -> list[Tool]:
        """The tools that best fit `query`, best first."""
        query, limit = checked_query(query), checked_limit(limit)
        async with self._context() as ctx:
            return await self._rank(list((await self._all_tools(ctx)).values()), query, limit)

    search = blocking(search_async)

    async def tools(self, ctx: Context) -> Sequence[Tool]:
        if not (found := _found_names(ctx)):
            return [self._tool]
        tools = await self._all_tools(ctx)
        return [self._tool, *(tools[name] for name in found if name in tools)]

    async def instructions(self, ctx: Context) -> str:
        """A toolset's instructions come with the first of its tools that is found."""
        found = set(_found_names(ctx)) if self._toolsets else None
        texts = [
            await toolset.instructions(ctx)
            for toolset in self._toolsets
            if found and any(_as_tool(item).name in found for item in await toolset.tools(ctx))
        ]
        return "\n\n".join(filter(None, texts))

    async def prepare(self, ctx: Context) -> None:
        for toolset in self._toolsets:
            await toolset.prepare(ctx)

    async def open(self) -> None:
        async with AsyncExitStack() as opened:  # if one fails to open, those before it are closed
            for toolset in self._toolsets:
                await toolset.open()
                opened.push_async_callback(toolset.close)
            opened.pop_all()

    async def close(self) -> None:
        async with AsyncExitStack() as opened:
            for toolset in self._toolsets:
                opened.push_async_callback(toolset.close)

    async def _search_tools(self, ctx: Context, query: str) -> str:
        """
        Args:
            query: What you want to do, in a few words, or a tool's name.
        """
        tools = (await self._all_tools(ctx)).values()
        allowed = [item for item in tools if not ctx.read_only or item.read_only or item.delegates]
        if not (found := await self._rank(allowed, checked_query(query), self._limit)):
            return "No tool matches. Try other words."
        # A key for each tool, so that searches at the same time do not overwrite each other.
        ctx.scratch.update({_key(ctx) + item.name: True for item in found})
        lines = (f"- {item.name}: {' '.join(item.spec.description.split())[:_LONGEST_SUMMARY]}" for item in found)
        return "\n".join([_FOUND, *lines])

    @asynccontextmanager
    async def _context(self) -> AsyncIterator[Context]:
        await self.open()
        try:
            yield current_context() or cast(Context, _NoRun())
        finally:
            await self.close()

    async def _all_tools(self, ctx: Context) -> dict[str, Tool]:
        if not self._toolsets:
            return self._fixed
        listed = [_as_tool(item) for toolset in self._toolsets for item in await toolset.tools(ctx)]
        return _by_name([*self._fixed.values(), *listed])

    async def _rank(self, tools: list[Tool], query: str, limit: int) -> list[Tool]:
        if not tools or not query:
            return []
        entries, cosines = await self._index(tools), None
        if self._embedder:
            (vector,) = await self._embedder.embed([query], query=True)
            cosines = [entry.vector for entry in entries] @ vector
        best = rank_all(query_terms(f"{name_as_words(query)} {query}"), [e.terms for e in entries], cosines, limit)
        words = set(re.findall(r"[\w-]+", query))
        # A name that is an ordinary word, such as "search", counts as a name only if it is the whole query.
        named = [t for t in tools if t.name == query or (t.name in words and name_as_words(t.name) != t.name)]
        return list(dict.fromkeys([*named, *(tools[position] for position in best)]))[:limit]

    async def _index(self, tools: list[Tool]) -> list[_Entry]:
        texts = [_text_of(item) for item in tools]
        if len(self._entries) > len(texts) + _MOST_CACHED:
            self._entries = {}
        entries = self._entries
        if new := [text for text in dict.fromkeys(texts) if text not in entries]:
            vectors = await self._embedder.embed(new) if self._embedder else [None] * len(new)
            entries.update({text: _Entry(terms_of(text), vector) for text, vector in zip(new, vectors, strict=True)})
        return [entries[text] for text in texts]


class _NoRun:
    """The `ctx` that toolsets get when `search` is called outside a run. It is that of a run with no user."""

    session_id = user_id = tenant = metadata = None
    path = history = ()
    read_only = False

    def __init__(self) -> None:
        self.run_id = self.root_run_id = f"search_{os.urandom(8).hex()}"
        self.state: dict[str, Any] = {}
        self.scratch: dict[str, Any] = {}

    def __getattr__(self, name: str) -> NoReturn:
        raise ConfigError(f"A toolset in this ToolSearch reads ctx.{name}, so it can be searched only during a run.")


def _as_tool(item: Any) -> Tool:
    """A member makes its own tool."""
    made: Tool = item.as_tool() if hasattr(item, "as_tool") else as_tool(item)
    return made


def _key(ctx: Context) -> str:
    return f"found tool {ctx.run_id.removeprefix(ctx.root_run_id)} "  # a fork has another root


def _found_names(ctx: Context) -> list[str]:
    """What this run has found, after what searches earlier in the conversation did. The latest are kept."""
    earlier = [
        name
        for message in ctx.history
        if message.tool == "search_tools" and message.text.startswith(_FOUND)
        for name in _FOUND_LINE.findall(message.text)
    ]
    prefix = _key(ctx)
    names = [*earlier, *(key.removeprefix(prefix) for key in ctx.scratch if key.startswith(prefix))]
    latest = set(list(dict.fromkeys(reversed(names)))[:_MOST_OFFERED])
    return [name for name in dict.fromkeys(names) if name in latest]


def _text_of(item: Tool) -> str:
    parameters = " ".join(map(name_as_words, item.spec.parameters.get("properties") or ()))
    return storable(f"{name_as_words(item.name)}: {item.spec.description[:_LONGEST_TEXT]} {parameters[:500]}").strip()


def _by_name(tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for item in tools:
        if item.name in named or item.name == "search_tools":
            raise ConfigError(
                f"ToolSearch: two tools would be named {item.name!r}. Rename one, or give an MCPServer a prefix=."
            )
        named[item.name] = item
    return named
