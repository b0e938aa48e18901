"""read_file, list_files and search."""

import difflib
import os
import time
from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from itertools import islice, product
from pathlib import PurePosixPath

import regex

from retinue.core.context import Context
from retinue.core.errors import ToolError
from retinue.tools.function import tool
from retinue.tools.workspace import disk
from retinue.tools.workspace.options import Workspace, workspace_of
from retinue.tools.workspace.text import clip, decode, lines_of, page_of, shown
from retinue.tools.workspace.walk import Walk

MAX_LISTED = 200
MAX_WALKED = 50_000
MAX_MATCHES = 100
MAX_GLOBS = 200
SEARCH_SECONDS = 20


def seen_key(ctx: Context, workspace: Workspace, path: str) -> str:
    """Where the scratch state keeps the digest of a file as this agent last saw it."""
    return "seen:" + disk.digest(os.fsencode(f"{ctx.run_id}:{workspace._root / path}"))


def reply_mark(ctx: Context) -> str:
    """The same for two calls only if no model has replied between them."""
    return str(ctx.usage.model_calls)


def not_found(workspace: Workspace, path: str) -> ToolError:
    if os.path.islink(workspace._root / path):
        return ToolError(f"{path} is a link to a file that does not exist.")
    paths = [shown(found) for found, _ in islice(Walk(workspace).files(), 2000)]
    close = [found for found in paths if os.path.basename(found).lower() == os.path.basename(path).lower()]
    if close := close[:3] or difflib.get_close_matches(path, paths):
        return ToolError(f"{path} does not exist. Did you mean {' or '.join(close)}?")
    listing = f" The workspace has: {', '.join(paths) or 'no files'}." if len(paths) <= 10 else ""
    return ToolError(f"{path} does not exist.{listing}")


@tool(read_only=True)
def read_file(ctx: Context, path: str, start_line: int = 1) -> str:
    """Read a text file."""
    workspace = workspace_of(ctx)
    real = disk.locate(workspace, path)
    with disk.explained(path):
        try:
            data, size = disk.read(workspace._root, real)
        except FileNotFoundError:
            raise not_found(workspace, path) from None
    whole = len(data) == size
    text = decode(data, whole=whole)
    if text is None:
        return f"[{path} is a binary file of {size:,} bytes, and is not shown.]"
    lines = lines_of(text.plain)
    if lines and start_line > len(lines):
        raise ToolError(f"{path} has {len(lines):,} lines{'' if whole else ' that can be read'}.")
    seen, digest = seen_key(ctx, workspace, real), disk.digest(data)
    if ctx.scratch.get(seen) != digest:
        ctx.scratch[seen], ctx.scratch[f"{seen}:reply"] = digest, reply_mark(ctx)
    page = page_of(lines, max(start_line, 1)) if lines else f"[{path} is empty.]"
    return page if whole else f"{page}\n[The file has {size:,} bytes. Only the first {len(data):,} can be read.]"


def _matching(workspace: Workspace, path: str) -> Iterator[str]:
    """The files that a file's path, a folder's path or a glob stands for."""
    real = disk.locate(workspace, path)
    if os.path.isdir(workspace._root / real):
        return (found for found, _ in Walk(workspace).files(real))
    if os.path.exists(workspace._root / real):
        return iter([real])
    # What exists is taken as written, so that app/[id]/*.tsx finds its folder, and build/*.js an ignored one.
    folder = next(parent for parent in PurePosixPath(real).parents if os.path.isdir(workspace._root / parent))
    prefix = f"{folder}/" if folder.parts else ""
    rest = real.removeprefix(prefix)
    if not set("*?[{") & set(rest):
        raise not_found(workspace, path)
    forms = (form for glob in _alternatives(rest) for form in _alternatives(glob.replace("**/", "{,*/}")))
    globs = list(islice(forms, MAX_GLOBS))
    files = Walk(workspace).files(str(folder))
    return (found for found, _ in files if any(fnmatchcase(found.removeprefix(prefix), glob) for glob in globs))


def _alternatives(glob: str) -> Iterator[str]:
    """*.{py,md} is *.py and *.md."""
    pieces = regex.split(r"\{([^{}]*,[^{}]*)\}", glob)
    return map("".join, product(*(piece.split(",") if place % 2 else [piece] for place, piece in enumerate(pieces))))


@tool(read_only=True)
def list_files(ctx: Context, path: str = ".") -> str:
    """List the files under a folder, or matching a glob."""
    paths = list(islice(_matching(workspace_of(ctx), path), MAX_WALKED))
    listing = "\n".join(map(shown, sorted(paths[:MAX_LISTED]))) or "No files."
    if rest := paths[MAX_LISTED:]:
        depth = len(os.path.commonpath(paths).split("/")) + 1
        folders = Counter("/".join(found.split("/")[:-1][:depth]) or "." for found in rest)
        where = ", ".join(f"{shown(folder)}/ ({count})" for folder, count in folders.most_common(20))
        listing += f"\n[clipped: {'over ' * (len(paths) == MAX_WALKED)}{len(rest):,} more files, in {where}]"
    return listing


@tool(read_only=True)
def search(ctx: Context, pattern: str, path: str = ".") -> str:
    """Find lines that match a regular expression, in a file, folder or glob."""
    workspace = workspace_of(ctx)
    flags = regex.MULTILINE | (regex.IGNORECASE if pattern.islower() else 0)
    try:
        wanted = regex.compile(pattern, flags)
    except Exception:  # not always regex.error: clashing flags are a ValueError or a KeyError
        wanted = regex.compile(regex.escape(pattern), flags)  # such as "main(", which can only be meant literally
    found: list[str] = []
    try:
        for line in _search(workspace, wanted, path):
            if len(found) == MAX_MATCHES:
                found.append(f"[clipped at {MAX_MATCHES} matches. Narrow the pattern or the path.]")
                break
            found.append(line)
    except TimeoutError:
        found.append(f"[stopped after {SEARCH_SECONDS} s. Simplify the pattern or narrow the path.]")
    return "\n".join(found) or "No matches."


def _search(workspace: Workspace, wanted: "regex.Pattern[str]", path: str) -> Iterator[str]:
    # `re` cannot be interrupted, and one careless pattern would stall every run in the process.
    deadline = time.monotonic() + SEARCH_SECONDS
    for name in _matching(workspace, path):
        try:
            data, size = disk.read(workspace._root, name)
        except OSError:
            continue
        if (text := decode(data, whole=len(data) == size)) is None:
            continue
        content, position, number = text.plain, 0, 1
        while position < len(content):
            match = wanted.search(content, position, concurrent=True, timeout=max(deadline - time.monotonic(), 0))
            if match is None:
                break
            number += content.count("\n", position, match.start())
            start, end = content.rfind("\n", 0, match.start()) + 1, content.find("\n", match.start())
            end = len(content) if end < 0 else end
            if start < len(content):
                yield f"{shown(name)}:{number}: {clip(content[max(start, match.start() - 150) : end], 250)}"
            position, number = end + 1, number + 1
        if len(data) < size:
            yield f"[{shown(name)}: only the first {len(data):,} bytes were searched.]"
