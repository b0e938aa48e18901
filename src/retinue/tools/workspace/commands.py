"""The shell tool, in the form that the machine and the member allow."""

import asyncio
import dataclasses
import logging
import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from retinue.core.context import Context
from retinue.core.errors import ToolError
from retinue.tools.base import Tool
from retinue.tools.function import tool
from retinue.tools.workspace import process, sandbox
from retinue.tools.workspace.changes import Watched
from retinue.tools.workspace.options import Workspace, root_of, workspace_of
from retinue.tools.workspace.repositories import repositories_in

logger = logging.getLogger("retinue.workspace")


@tool(name="shell", sequential=True)
async def _sandboxed(ctx: Context, command: str) -> str:
    """Run a command in the workspace, such as a test or a build."""
    return await _run_in_sandbox(ctx, command, read_only=False)


@tool(name="shell", read_only=True)
async def _read_only(ctx: Context, command: str) -> str:
    """Run a command in the workspace, such as a test. It makes no lasting change."""
    return await _run_in_sandbox(ctx, command, read_only=True)


@tool(name="shell", sequential=True, requires_approval=True)
async def _bare(ctx: Context, command: str) -> str:
    """Run a command in the workspace, such as a test or a build."""
    return await _run([], workspace_of(ctx), command)


_approved = dataclasses.replace(_bare, requires_approval=False)


class Shell(Watched):
    async def tools(self, ctx: Context) -> Sequence[Tool]:
        await super().tools(ctx)
        given = ctx.dependencies.get("workspace")
        options = (given.sandbox, given.approve_unsandboxed) if isinstance(given, Workspace) else None
        choice = _choice(ctx.run_id, ctx.read_only, root_of(ctx), options, os.environ.get("PATH"))
        if choice.tools is None:
            choice.tools = await asyncio.to_thread(_choose, ctx)
        return choice.tools


@dataclasses.dataclass
class _Choice:
    tools: tuple[Tool, ...] | None = None


@lru_cache(maxsize=4096)
def _choice(*what_it_depends_on: object) -> _Choice:
    """Looking for bubblewrap is slow, and `tools` is asked before every model call."""
    return _Choice()


def _choose(ctx: Context) -> tuple[Tool, ...]:
    workspace = workspace_of(ctx)
    if sandbox.find_sandbox(workspace):
        return (_read_only if ctx.read_only else _sandboxed,)
    if ctx.read_only:
        if workspace.sandbox:
            logger.warning("%s is read-only and bubblewrap cannot run here, so it gets no shell.", ctx.path[-1])
        return ()
    return (_approved if workspace.approve_unsandboxed else _bare,)


shell = Shell(_sandboxed)


def show_skills_to_shell(ctx: Context, folders: Sequence[str]) -> None:
    """Let this agent's commands read these folders, if it has a shell."""
    shown = ctx.scratch.get(_skills_key(ctx), ())
    if new := [folder for folder in folders if folder not in shown]:
        ctx.scratch[_skills_key(ctx)] = [*shown, *new]


def _skills_key(ctx: Context) -> str:
    return f"skills:{ctx.run_id}"


async def _run_in_sandbox(ctx: Context, command: str, *, read_only: bool) -> str:
    workspace = workspace_of(ctx)
    guarded = None if read_only or workspace.write_git else await asyncio.to_thread(repositories_in, workspace._root)
    try:
        git = guarded.paths if guarded else []
        skills = [Path(folder) for folder in ctx.scratch.get(_skills_key(ctx), ())]
        wrapper = await asyncio.to_thread(sandbox.wrapper, workspace, read_only=read_only, git=git, skills=skills)
        return await _run(wrapper, workspace, command)
    finally:
        del guarded  # a traceback that kept it would stop the next command from looking afresh


async def _run(wrapper: list[str], workspace: Workspace, command: str) -> str:
    words = [*wrapper, sandbox.shell_program(), "-c", command]
    try:
        output, code = await process.run(words, workspace._root, sandbox.environment(workspace), workspace.timeout)
    except (OSError, ValueError) as error:  # too long, or it holds a character that a command line cannot
        raise ToolError(f"The command could not start: {getattr(error, 'strerror', None) or error}.") from error
    ending = f"[stopped: still running after {workspace.timeout:g} s]" if code is None else f"[exit code {code}]"
    return f"{output.removesuffix(chr(10))}\n{ending}" if output else ending
