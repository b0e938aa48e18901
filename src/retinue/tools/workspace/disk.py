"""The only code that opens a workspace's files.

A path is resolved and checked once, then opened folder by folder without following links, so a command that swaps a
folder for a link in between cannot lead a tool outside.
"""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from retinue.core.errors import ToolError
from retinue.tools.workspace.options import OWN_FOLDER, Workspace

MAX_BYTES = 16 * 2**20
TEMPORARY = ".retinue-tmp-"


def locate(workspace: Workspace, path: str, *, to_change: bool = False) -> str:
    """The real path from the workspace's root, which is ".". Raises ToolError for one that is out of bounds."""
    root = workspace._root
    try:
        real = Path(os.path.realpath(root / (os.path.expanduser(path) if path.startswith("~/") else path)))
    except (ValueError, OSError):
        raise ToolError(f"{path!r} is not a valid path.") from None
    if not real.is_relative_to(root):
        raise ToolError(f"{path} is outside the workspace. Give a path relative to the workspace.")
    relative = real.relative_to(root)
    if _is_private(workspace, real) or _is_private(workspace, Path(os.path.normpath(root / path))):
        raise ToolError(f"{path} is private, and tools cannot use it.")
    if to_change and ".git" in map(str.casefold, relative.parts) and not workspace.write_git:
        raise ToolError(f"{path} belongs to git, and tools cannot change it.")
    return relative.as_posix()


def _is_private(workspace: Workspace, path: Path) -> bool:
    if not path.is_relative_to(workspace._root):
        return False
    # Folded, because some file systems take .ENV for .env.
    relative, folded = path.relative_to(workspace._root), Path(str(path).casefold())
    return (
        OWN_FOLDER in map(str.casefold, relative.parts)
        or any(folded.is_relative_to(str(private).casefold()) for private in workspace._out_of_sight())
        or (bool(relative.parts) and workspace._matches_hidden(relative.as_posix() + "/" * os.path.isdir(path)))
    )


@contextmanager
def explained(path: str) -> Iterator[None]:
    """Tell the model why a file could not be used."""
    try:
        yield
    except OSError as error:
        raise ToolError(f"{path}: {error.strerror}.") from error


@contextmanager
def _folder_of(root: Path, path: str, *, create: bool = False) -> Iterator[int]:
    folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for name in PurePosixPath(path).parent.parts:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, dir_fd=folder)
            outer, folder = folder, os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.close(outer)
        yield folder
    finally:
        os.close(folder)


def read(root: Path, path: str, limit: int = MAX_BYTES) -> tuple[bytes, int]:
    """Up to `limit` bytes of a file, and its whole size."""
    with _folder_of(root, path) as folder:
        # Without O_NONBLOCK, opening a named pipe would wait for ever.
        handle = os.open(os.path.basename(path), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        status = os.fstat(handle)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(0, "Is a folder, not a file" if stat.S_ISDIR(status.st_mode) else "Not an ordinary file")
        with open(handle, "rb", closefd=False) as file:
            return file.read(min(limit, status.st_size)), status.st_size
    finally:
        os.close(handle)


def is_read_only(root: Path, path: str) -> bool:
    """`write` replaces a file, so the system would not refuse for it."""
    with _folder_of(root, path) as folder:
        name = os.path.basename(path)
        marked = not os.stat(name, dir_fd=folder, follow_symlinks=False).st_mode & 0o222  # root may write anything
        return marked or not os.access(name, os.W_OK, dir_fd=folder)


def write(root: Path, path: str, data: bytes, *, key: str) -> None:
    """Replace or create a file in one step. A second try with the same `key` clears up after a killed one."""
    name, temporary = os.path.basename(path), TEMPORARY + digest(key.encode())
    with _folder_of(root, path, create=True) as folder:
        old = None
        with suppress(FileNotFoundError):
            old = os.stat(name, dir_fd=folder, follow_symlinks=False)
        with suppress(FileNotFoundError):
            os.unlink(temporary, dir_fd=folder)
        mode = 0o600 if old else 0o777 if data.startswith(b"#!") else 0o666
        try:
            with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder), "wb") as file:
                file.write(data)
                file.flush()
                if old:
                    with suppress(OSError):  # only root may give a file away
                        os.fchown(file.fileno(), old.st_uid, old.st_gid)
                    os.fchmod(file.fileno(), stat.S_IMODE(old.st_mode))
                os.fsync(file.fileno())
            os.replace(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
            os.fsync(folder)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary, dir_fd=folder)


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]
