"""write_file and edit_file.

A change is made only to the content that its agent last saw. That rule also stops a resumed call from applying an edit
twice, and the receipt lets such a call give the result that the first try would have given.
"""

import difflib
import re
import threading
from collections.abc import Callable

from retinue.core.context import Context
from retinue.core.errors import ToolError
from retinue.tools.function import tool
from retinue.tools.workspace import disk
from retinue.tools.workspace.changes import Watched, baseline_of
from retinue.tools.workspace.reading import not_found, reply_mark, seen_key
from retinue.tools.workspace.text import Text, clip, decode, lines_of

# Parallel members may change one file, so checking it and replacing it are one step.
_LOCKS = tuple(threading.Lock() for _ in range(16))


def _change(ctx: Context, path: str, revise: Callable[[Text | None], tuple[bytes, str]], *, whole: bool) -> str:
    """`revise` gets the file, or None if there is none, and gives its new bytes and the call's result."""
    baseline = baseline_of(ctx)
    workspace = baseline.workspace
    real = disk.locate(workspace, path, to_change=True)
    seen = seen_key(ctx, workspace, real)
    with _LOCKS[hash(real) % len(_LOCKS)], disk.explained(path):
        try:
            data, size = disk.read(workspace._root, real)
        except FileNotFoundError:
            text = None
        else:
            if size > disk.MAX_BYTES or (text := decode(data)) is None:
                raise ToolError(f"{path} is binary or too large, and this tool cannot change it.")
            digest = disk.digest(data)
            if (done := baseline.receipt(ctx.idempotency_key, digest)) is not None:
                ctx.scratch[seen] = digest
                return done
            if disk.is_read_only(workspace._root, real):
                raise ToolError(f"{path} is marked read-only, so it was not changed.")
            if seen not in ctx.scratch:
                raise ToolError(f"{path} exists. Call read_file on it before you change it.")
            if ctx.scratch[seen] != digest:
                raise ToolError(f"{path} has changed since you read it. Call read_file on it again.")
            if whole and ctx.scratch.pop(f"{seen}:reply", None) == reply_mark(ctx):
                raise ToolError(f"Nothing was written, as you had not yet seen {path}. Now call write_file again.")
        data, result = revise(text)
        baseline.keep_original(real)
        baseline.keep_receipt(ctx.idempotency_key, disk.digest(data), result)
        disk.write(workspace._root, real, data, key=ctx.idempotency_key)
        ctx.scratch[seen] = disk.digest(data)
    return result


@tool(name="write_file", sequential=True, idempotent=True)
def _write_file(ctx: Context, path: str, content: str) -> str:
    """Write a new file, such as a program or a document, or replace all of one."""
    if path.endswith("/"):
        raise ToolError(f"{path} names a folder. Give a file's path; its folders are made for it.")

    def revise(text: Text | None) -> tuple[bytes, str]:
        if text is None:
            return Text("").encode(content), f"Created {path}{', executable' * content.startswith('#!')}."
        revised = text.with_own_newlines(content.removeprefix("\ufeff") if text.mark else content)
        return text.encode(revised), f"{path} already had this text." if revised == text.content else f"Wrote {path}."

    return _change(ctx, path, revise, whole=True)


@tool(name="edit_file", sequential=True, idempotent=True)
def _edit_file(ctx: Context, path: str, old: str, new: str, replace_all: bool = False) -> str:
    """Replace the exact text `old` with `new` in a file that you have read."""

    def revise(text: Text | None) -> tuple[bytes, str]:
        if text is None:
            raise not_found(baseline_of(ctx).workspace, path)
        spans = _find(text, old, path, overlapping=not replace_all)
        if old == new:
            raise ToolError("`old` and `new` are the same, so nothing would change.")
        if len(spans) > 1 and not replace_all:
            lines = ", ".join(str(text.content.count("\n", 0, start) + 1) for start, _ in spans[:10])
            raise ToolError(
                f"`old` occurs {len(spans)} times (lines {lines}). Add the words around it, or set replace_all."
            )
        count = f" in {len(spans)} places" * (len(spans) > 1)
        return text.replaced(spans, new), f"Edited {path}{count}."

    return _change(ctx, path, revise, whole=False)


def _find(text: Text, old: str, path: str, *, overlapping: bool) -> list[tuple[int, int]]:
    """Where `old` is, whatever the file's line ends."""
    if not old:
        raise ToolError("`old` is empty. Give the text to replace, or use write_file.")
    newline = "\r" if text.newline == "\r" else "\r?\n"
    pattern = newline.join(map(re.escape, old.replace("\r\n", "\n").split("\n")))
    pattern = rf"(?!(?<=\r)\n)(?=({pattern}))" if overlapping else f"({pattern})"  # not from the middle of a CRLF
    if spans := [match.span(1) for match in re.finditer(pattern, text.content)]:
        return spans
    lines = lines_of(text.plain)
    short = [line for line in lines[:20_000] if len(line) < 500]
    close = difflib.get_close_matches(old.strip().split("\n")[0][:500], short, n=1)
    hint = ""
    if len(text.plain) <= 500:
        hint = f"The file says:\n{text.plain}\n"
    elif close:
        start = lines.index(close[0])
        hint = f"The nearest text is:\n{clip(''.join(lines[start : start + len(lines_of(old))]), 2000)}\n"
    # It ends with the next step, or a small model takes a wrong guess to mean that there is nothing to change.
    raise ToolError(
        f"The edit failed: `old` must be copied from {path}. {hint}"
        "Call edit_file again, with the file's wrong text as `old` and the corrected text as `new`."
    )


write_file = Watched(_write_file)
edit_file = Watched(_edit_file)
