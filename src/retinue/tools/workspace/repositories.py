"""The git repositories in a workspace, whose own files a command must not change.

A hook or a setting planted in one would run outside the sandbox, the next time the user ran git.
"""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from retinue.tools.workspace import disk


class Repositories:
    """Keep a reference for as long as the command runs. `paths` are real, and inside the workspace."""

    def __init__(self, root: Path) -> None:
        self.paths = sorted({path for path in _find(root) if path.is_relative_to(root)})


_in_use: "WeakValueDictionary[Path, Repositories]" = WeakValueDictionary()
_lock = threading.Lock()


def repositories_in(root: Path) -> Repositories:
    """Commands that overlap share one list, or one could make a repository and swap it for a link as it is mounted."""
    with _lock:
        if (found := _in_use.get(root)) is None:
            found = _in_use[root] = Repositories(root)
        return found


def _find(root: Path) -> Iterator[Path]:
    # A folder that cannot be looked into may hold one, so it is protected whole.
    closed: list[OSError] = []
    for folder, folders, files in os.walk(root, onerror=closed.append):
        if not os.access(folder, os.X_OK):
            folders.clear()
            yield Path(folder)
            continue
        if ".git" not in folders and ".git" not in files:
            continue
        with suppress(ValueError):
            folders.remove(".git")
        git = Path(folder, ".git")
        yield Path(os.path.realpath(git))
        with suppress(OSError, ValueError):  # a submodule's or a work tree's is a file that names the real folder
            line = os.fsdecode(disk.read(root, git.relative_to(root).as_posix(), 4096)[0]).strip()
            if line.startswith("gitdir: "):
                yield Path(os.path.realpath(Path(folder, line.removeprefix("gitdir: ")), strict=True))
    yield from (Path(error.filename) for error in closed if isinstance(error, PermissionError))
