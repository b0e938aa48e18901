"""The files of a workspace that are worth looking at."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress

from pathspec import GitIgnoreSpec

from retinue.tools.workspace import disk
from retinue.tools.workspace.options import OWN_FOLDER, Workspace

_CACHES = {"__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
_SKIPPED = {OWN_FOLDER, ".git", ".hg", ".svn", ".tox", ".venv", "node_modules", *_CACHES}

# pathspec lets a rule for a folder decide for all beneath it, where git asks anew about each entry: "!*/" would keep
# every file, and "data/**" would drop data itself. So rules and paths get a last part that ties one to the other.
_FILE, _FOLDER, _EITHER = "/\x01f", "/\x01d", "/\x01?"

_Rules = list[tuple[str, GitIgnoreSpec]]


class Walk:
    """Finds files and links. It follows no link, and leaves out caches, private paths and what git ignores.

    `ignores` collects each folder's .gitignore. A walk that is given them reads no others.
    """

    def __init__(self, workspace: Workspace, ignores: dict[str, str] | None = None) -> None:
        self._root, self._is_hidden = workspace._root, workspace._matches_hidden
        self._private = {path.relative_to(self._root).as_posix() for path in workspace._out_of_sight()}
        self._fixed = ignores is not None
        self.ignores = ignores or {}

    def files(self, start: str = ".") -> Iterator[tuple[str, os.DirEntry[str]]]:
        """Paths from the root, shallow ones first. `start` is entered even if it is ignored."""
        prefix, rules = "", _Rules()
        for name in [] if start == "." else start.split("/"):
            rules = self._rules(prefix, rules)
            prefix += name + "/"
            if _is_ignored(prefix, rules):
                rules = []
        folders = [(prefix, rules)]
        for prefix, outer in folders:
            rules = self._rules(prefix, outer)
            for entry in self._entries(prefix):
                path = prefix + entry.name
                if entry.name in _SKIPPED or entry.name.startswith(disk.TEMPORARY) or path in self._private:
                    continue
                if entry.is_dir(follow_symlinks=False):
                    if not _is_ignored(path + "/", rules) and not self._is_hidden(path + "/"):
                        folders.append((path + "/", rules))
                elif (entry.is_symlink() or entry.is_file()) and not (
                    _is_ignored(path, rules) or self._is_hidden(path)
                ):
                    yield path, entry

    def hidden(self) -> Iterator[str]:
        """What the workspace's `hidden` patterns match, in folders that git ignores too."""
        folders = [""]
        for prefix in folders:
            for entry in self._entries(prefix):
                path = prefix + entry.name + "/" * entry.is_dir(follow_symlinks=False)
                if self._is_hidden(path):
                    yield path
                elif path.endswith("/") and entry.name not in _SKIPPED:
                    folders.append(path)

    def _entries(self, prefix: str) -> list[os.DirEntry[str]]:
        try:
            with os.scandir(self._root / prefix) as entries:
                return sorted(entries, key=lambda entry: entry.name)
        except OSError:
            return []

    def _rules(self, prefix: str, outer: _Rules) -> _Rules:
        if not self._fixed:
            with suppress(OSError):
                self.ignores[prefix] = disk.read(self._root, prefix + ".gitignore")[0].decode("utf-8-sig", "replace")
        if prefix not in self.ignores:
            return outer
        lines = map(_for_one_entry, filter(_is_pattern, self.ignores[prefix].splitlines()))
        return [(prefix, GitIgnoreSpec.from_lines(filter(None, lines))), *outer]


def _for_one_entry(line: str) -> str:
    line = re.sub(r"(?<!\\) +$", "", line)
    glob = line.removeprefix("!").removesuffix("/")
    if not glob or line.startswith("#"):
        return ""
    glob = glob if "/" in glob else f"**/{glob}"
    return "!" * line.startswith("!") + glob + "/*" * glob.endswith("/**") + (_FOLDER if line[-1] == "/" else _EITHER)


def _is_pattern(line: str) -> bool:
    try:
        GitIgnoreSpec.from_lines([line])
    except Exception:  # git skips a line that it cannot read; pathspec raises ValueError or its regex engine's error
        return False
    return True


def _is_ignored(path: str, rules: _Rules) -> bool:
    path = path[:-1] + _FOLDER if path.endswith("/") else path + _FILE
    for prefix, spec in rules:  # the innermost file that has an opinion decides
        if (ignored := spec.check_file(path.removeprefix(prefix)).include) is not None:
            return ignored
    return False
