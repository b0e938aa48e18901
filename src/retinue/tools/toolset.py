"""The extension point for tools that are chosen while a run is going."""

from collections.abc import Callable, Sequence
from typing import Any

from retinue.core.context import Context
from retinue.core.hooks import Hooks
from retinue.tools.base import Tool


class Toolset:
    """A group of tools that may change during a run, with the instructions and hooks that go with them.

    Subclass it, write `tools`, and put an instance in an agent's `tools=`. One instance serves many runs at once, so
    keep what belongs to a run in `ctx.state` or `ctx.scratch`.
    """

    hooks: Sequence[Hooks] = ()
    """Hooks for each agent that has this toolset. They do not apply to the members beneath that agent."""
    databases: Sequence[Any] = ()
    """Databases besides the runner's in which it keeps memories. The runner lists and erases those too."""

    async def tools(self, ctx: Context) -> Sequence[Tool | Callable[..., Any]]:
        """The tools or plain functions to offer now. It is asked before each model call, and again on a resume."""
        raise NotImplementedError

    async def instructions(self, ctx: Context) -> str:
        """Text to add to the agent's instructions. It is asked before each model call."""
        return ""

    async def prepare(self, ctx: Context) -> None:
        """Called when a run starts or resumes, as soon as its dependencies are known and before any tool runs."""

    async def open(self) -> None:
        """Called before a runner's first run. Several runners may have one toolset open at the same time."""

    async def close(self) -> None:
        """Called once for each `open`, when that runner closes. It may be on another event loop than `open` was."""
