"""What has changed since the run began."""

import asyncio
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from retinue.core.context import Context
from retinue.core.errors import ConfigError, ToolError
from retinue.tools import baselines
from retinue.tools.base import Tool
from retinue.tools.function import tool
from retinue.tools.toolset import Toolset
from retinue.tools.workspace import disk
from retinue.tools.workspace.baseline import MAX_FILES, Baseline, Change, Version
from retinue.tools.workspace.hunks import hunks
from retinue.tools.workspace.options import root_of, workspace_of
from retinue.tools.workspace.reading import not_found
from retinue.tools.workspace.text import MAX_OUTPUT, Text, clip, decode, lines_of, shown

NO_CHANGES = "No changes."


def baseline_of(ctx: Context) -> Baseline:
    """The tree's baseline for this workspace. The first call takes it."""
    workspace = workspace_of(ctx)
    key = _key(workspace)
    if key not in ctx.scratch:
        taken = Baseline.take(workspace)
        if ctx.scratch.setdefault(key, taken.name) != taken.name:
            taken.drop()  # a parallel member was quicker, and may have begun to change things
    if not baselines.is_claimed(ctx.scratch[key], ctx):
        baselines.claim(ctx.scratch[key], ctx)
    return Baseline(workspace, ctx.scratch[key])


def _key(root: str | os.PathLike[str]) -> str:
    return "baseline:" + disk.digest(os.fsencode(root))


def _has_baseline(ctx: Context) -> bool:
    """Cheap enough for the event loop, as it is asked before every model call."""
    root = root_of(ctx)
    return root is not None and _key(root) in ctx.scratch and os.path.isdir(root)


class Watched(Toolset):
    """A tool that needs the baseline to be taken before its agent does anything."""

    def __init__(self, offered: Tool) -> None:
        self._tool = offered
        self.name = offered.name

    def __repr__(self) -> str:
        return f"<workspace tool {self.name}>"

    async def prepare(self, ctx: Context) -> None:
        with suppress(ConfigError):  # the tool's agent may have a workspace of its own; if not, `tools` raises this
            await asyncio.to_thread(baseline_of, ctx)

    async def tools(self, ctx: Context) -> Sequence[Tool]:
        if not _has_baseline(ctx):
            await asyncio.to_thread(baseline_of, ctx)
        return [self._tool]


class Diff(Watched):
    async def __call__(self, ctx: Context, *, clipped: bool = True) -> str:
        """The diff, for a workflow's step or a tool of your own."""
        return await asyncio.to_thread(_report, ctx, ".", clipped)


@tool(name="diff", read_only=True)
def _diff(ctx: Context, path: str = ".") -> str:
    """Show what has changed since the task began."""
    return _report(ctx, path, True)


diff = Diff(_diff)


def _report(ctx: Context, path: str, clipped: bool) -> str:
    baseline = baseline_of(ctx)
    within = disk.locate(baseline.workspace, path)
    try:
        changes, complete = baseline.changes()
    except FileNotFoundError:
        raise ToolError("The copy of the workspace from the start of this run is gone, so there is no diff.") from None
    changes = [change for change in changes if within == "." or f"{change.path}/".startswith(f"{within}/")]
    if not changes and not os.path.lexists(baseline.workspace._root / within):
        raise not_found(baseline.workspace, path)
    patches = ["".join(_patch(change)) for change in changes]
    if clipped and sum(map(len, patches)) > MAX_OUTPUT:
        patches = list(_abridged(changes, patches))
    if not complete:
        patches.append(f"[The workspace has over {MAX_FILES:,} files. Changes that commands made may be missing.]\n")
    return "".join(patches) or NO_CHANGES


def _abridged(changes: list[Change], patches: list[str]) -> Iterator[str]:
    """An equal share for each file, so that one big change cannot hide the others."""
    count = MAX_OUTPUT // 300
    for patch in patches[:count]:
        advice = ". Give diff this file's path" if len(patches) > 1 else ""
        yield clip(patch, MAX_OUTPUT // min(len(patches), count), advice).removesuffix("\n") + "\n"
    if rest := changes[count:]:
        yield f"[clipped: {len(rest):,} more files changed: {clip(', '.join(shown(c.path) for c in rest), 3000)}]\n"


def _patch(change: Change) -> Iterator[str]:
    """One file's change, in git's format."""
    path, (_, old, new) = shown(change.path), change
    yield f"diff --git a/{path} b/{path}\n"
    if old and new and old.mode != new.mode:
        yield f"old mode {old.mode}\nnew mode {new.mode}\n"
    elif new and not old:
        yield f"new file mode {new.mode}\n"
    elif old and not new:
        yield f"deleted file mode {old.mode}\n"
    if old and new and old.digest == new.digest:
        return
    before, after = _text(old), _text(new)
    if before is None or after is None:
        yield "[A binary or very large file: its content is not shown.]\n"
        return
    if before.content and after.content:
        if (before.encoding, before.mark) != (after.encoding, after.mark):
            yield f"[The encoding changed from {_encoding(before)} to {_encoding(after)}.]\n"
        if before.newline != after.newline or (before.plain == after.plain and before.content != after.content):
            yield "[The line ends changed.]\n"
    if before.plain != after.plain:
        yield f"--- {f'a/{path}' if old else os.devnull}\n+++ {f'b/{path}' if new else os.devnull}\n"
    for line in hunks(lines_of(before.plain), lines_of(after.plain)):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _text(version: Version | None) -> Text | None:
    if version is None:
        return Text("")
    return None if version.data is None else decode(version.data)


def _encoding(text: Text) -> str:
    return text.encoding + " with a BOM" * bool(text.mark)
