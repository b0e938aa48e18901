"""Who is alive. An owner is a number, and lives while it holds a lock on the file of that name beside the database.

The system drops the lock when the process ends, however it ends.
"""

import os
import secrets
import sys
from contextlib import suppress
from pathlib import Path

if sys.platform == "win32":

    def _lock(descriptor: int) -> None:
        """Having the file open is the lock, because Windows will not delete an open file."""

    def _reap(path: Path) -> bool:
        try:
            path.unlink(missing_ok=True)
        except PermissionError:
            return False
        return True

else:
    import fcntl

    def _lock(descriptor: int) -> None:
        # Not a POSIX lock, which a process loses when any of its code opens and closes the file.
        fcntl.flock(descriptor, fcntl.LOCK_EX)

    def _reap(path: Path) -> bool:
        """Whether the file's owner is dead. If so, removes the file."""
        try:
            with open(path, "rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                with suppress(OSError):
                    path.unlink()
        except FileNotFoundError:
            return True
        except (BlockingIOError, PermissionError):
            return False
        return True


class Owners:
    def __init__(self, database: Path) -> None:
        self._database = database
        self._mine: tuple[int, Path, int] | None = None  # the number, its file, and the descriptor with the lock

    def _folder(self) -> Path:
        return Path(f"{os.path.realpath(self._database)}-owners")

    def me(self) -> int:
        while self._mine is None:
            folder = self._folder()
            folder.mkdir(exist_ok=True)
            with suppress(FileNotFoundError):  # another owner, leaving, removed the empty folder
                for other in folder.iterdir():
                    if other.name.isdigit():
                        _reap(other)
                self._enrol(folder)
        return self._mine[0]

    def _enrol(self, folder: Path) -> None:
        number = secrets.randbits(63)
        path = folder / str(number)
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o644)
        try:
            _lock(descriptor)
            path.stat()  # it may have been reaped before it was locked
        except OSError:
            os.close(descriptor)
            raise
        self._mine = number, path, descriptor

    def is_me(self, owner: int) -> bool:
        mine = self._mine
        return mine is not None and mine[0] == owner

    def is_alive(self, owner: int | None) -> bool:
        return owner is not None and (self.is_me(owner) or not _reap(self._folder() / str(owner)))

    def leave(self, *, forked: bool = False) -> None:
        """Stop being an owner. A forked child only closes its copy of the descriptor: the lock is its parent's."""
        if self._mine is None:
            return
        (_, path, descriptor), self._mine = self._mine, None
        os.close(descriptor)
        if not forked:
            with suppress(OSError):
                path.unlink(missing_ok=True)
                path.parent.rmdir()
