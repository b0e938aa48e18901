"""The shell tool, in the form that the machine and the member allow."""

import asyncio
import dataclasses
import logging
from collections.abc import Sequence

from retinue.core.context import Context
from retinue.core.errors import ToolError
from retinue.tools.base import Tool
from retinue.tools.function import tool
from retinue.tools.workspace import process, sandbox
from retinue.tools.workspace.changes import Watched
from retinue.tools.workspace.options import Workspace, workspace_of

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


class Shell(Watched):
    async def tools(self, ctx: Context) -> Sequence[Tool]:
        await super().tools(ctx)
        workspace = workspace_of(ctx)
        if await asyncio.to_thread(sandbox.find_sandbox, workspace):
            return [_read_only if ctx.read_only else _sandboxed]
        if ctx.read_only:
            if workspace.sandbox:
                logger.warning("%s is read-only and bubblewrap cannot run here, so it gets no shell.", ctx.path[-1])
            return []
        return [dataclasses.replace(_bare, requires_approval=not workspace.approve_unsandboxed)]


shell = Shell(_sandboxed)


async def _run_in_sandbox(ctx: Context, command: str, *, read_only: bool) -> str:
    workspace = workspace_of(ctx)
    return await _run(await asyncio.to_thread(sandbox.wrapper, workspace, read_only=read_only), workspace, command)


async def _run(wrapper: list[str], workspace: Workspace, command: str) -> str:
    words = [*wrapper, sandbox.shell_program(), "-c", command]
    try:
        output, code = await process.run(words, workspace._root, sandbox.environment(workspace), workspace.timeout)
    except (OSError, ValueError) as error:  # too long, or it holds a character that a command line cannot
        raise ToolError(f"The command could not start: {getattr(error, 'strerror', None) or error}.") from error
    ending = f"[stopped: still running after {workspace.timeout:g} s]" if code is None else f"[exit code {code}]"
    return f"{output.removesuffix(chr(10))}\n{ending}" if output else ending
