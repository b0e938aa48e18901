"""Opening the database file: its format, its migrations, and what to say when it cannot be used."""

import errno
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from retinue.core.errors import StoreError
from retinue.stores.sql import refusals

APPLICATION_ID = int.from_bytes(b"Rtnu")
_HEADER_BYTES = 100
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
_VAGUE = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR)  # a full disk is one of their causes

_creating = threading.Lock()

FORMAT = 2


def migration(version: int) -> Iterator[str]:
    """The statements that take the format before `version` to it. They are in format_N.sql and format_N_*.sql."""
    for script in sorted(Path(__file__).parent.glob(f"format_{version}[._]*")):
        statement = ""
        for line in script.read_text("utf-8").splitlines(keepends=True):
            if sqlite3.complete_statement(statement := statement + line):
                yield statement
                statement = ""


def in_memory() -> sqlite3.Connection:
    """A database with the tables of a file."""
    db = sqlite3.connect(":memory:", isolation_level=None, check_same_thread=False)
    _migrate(db, Path(":memory:"))
    return db


def connect(path: Path) -> sqlite3.Connection:
    """Open a Retinue database, making or migrating it if need be. Any other file is left as it was."""
    _make_folder(path)
    if path.is_dir():
        raise StoreError(f"{path} is a folder. Give the path of a file, such as {path / 'runs.db'}.")
    if path.exists() and (0 < path.stat().st_size < _HEADER_BYTES or not path.is_file()):
        raise _foreign(path)  # SQLite would take a one-byte file for an empty one, and overwrite it
    if _unwritable(path):
        # SQLite would open it for reading, and leave read-only files beside it that stop its owner from writing.
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    _make_private(path)
    # The wait for a lock is short because callers try again: SQLite's own back-off starves the longest waiter.
    db = sqlite3.connect(path, timeout=0.02, isolation_level=None, check_same_thread=False)
    try:
        version = _version(db, path)
        for setting in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
            db.execute(f"PRAGMA {setting}")
        db.execute(f"PRAGMA journal_size_limit = {16 * 2**20}")
        if version < FORMAT:
            _migrate(db, path)
    except BaseException:
        db.close()
        raise
    return db


def _make_folder(path: Path) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        if error.errno in _NO_SPACE or _unwritable(path):
            raise
        reason = f"the folder {error.filename} cannot be made ({error.strerror})"
        raise StoreError(f"Cannot create {path}: {reason}. Choose another path.") from error


def _make_private(path: Path) -> None:
    """Create the file for its owner alone, if it is new. SQLite gives its log the same mode."""
    # Closing a descriptor drops the process's locks on the file, so no other thread may connect in between.
    with _creating, suppress(OSError):  # it exists, or else SQLite will say what is wrong
        os.close(os.open(os.path.realpath(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    db.execute("BEGIN IMMEDIATE")
    try:
        yield
        db.execute("COMMIT")
    finally:
        if db.in_transaction:
            db.execute("ROLLBACK")


def _version(db: sqlite3.Connection, path: Path) -> int:
    application, version, tables = db.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application != APPLICATION_ID and (application or version or tables):
        raise _foreign(path)
    if version > FORMAT:
        raise refusals.newer_format(str(path), version, FORMAT)
    return int(version)


def _migrate(db: sqlite3.Connection, path: Path) -> None:
    with transaction(db):
        for version in range(_version(db, path), FORMAT):  # read again: another process may have got here first
            for statement in migration(version + 1):
                db.execute(statement)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {FORMAT}")


def _foreign(path: Path) -> StoreError:
    return StoreError(f"{path} is not a Retinue database, and has been left as it is. Choose another path.")


def _code(error: Exception) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def is_locked(error: Exception) -> bool:
    return _code(error) in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_PROTOCOL)


def explain(error: Exception, path: Path) -> StoreError:
    if isinstance(error, StoreError):
        return error
    code, number = _code(error), getattr(error, "errno", None)
    if code == sqlite3.SQLITE_NOTADB:
        explained = _foreign(path)
    elif is_locked(error):
        explained = StoreError(f"{path} is locked by another program. End that program's transaction, and try again.")
    elif code == sqlite3.SQLITE_CORRUPT:
        explained = StoreError(f"{path} is damaged ({error}). Restore it from a backup, or choose another path.")
    elif blocked := _unwritable(path):  # before the next: a read-only disk has no free space either
        explained = StoreError(f"Cannot write to {path}: {blocked}. Change that, or choose another path.")
    elif code == sqlite3.SQLITE_FULL or number in _NO_SPACE or (code in _VAGUE and _disk_is_full(path)):
        explained = StoreError(f"Cannot write to {path}: the disk is full. Free some space, and try again.")
    elif code == sqlite3.SQLITE_CANTOPEN and not os.path.exists(path):
        explained = StoreError(f"Cannot create {path}: no file can be made there. Choose another path.")
    elif code == sqlite3.SQLITE_IOERR:
        explained = StoreError(f"Cannot use {path}: {error}. Check that the disk is not full, over a quota or failing.")
    else:
        explained = StoreError(f"Cannot use {path}: {getattr(error, 'strerror', None) or error}.")
    explained.__cause__ = error
    return explained


def _nearest_existing(path: Path) -> Path:
    return next(parent for parent in path.parents if os.path.exists(parent))


def _disk_is_full(path: Path) -> bool:
    if hasattr(os, "statvfs"):
        with suppress(OSError):
            disk = os.statvfs(_nearest_existing(path))
            # A file system that does not count its blocks or its files gives 0 for all and for those free.
            return (disk.f_blocks > 0 and disk.f_bavail == 0) or (disk.f_files > 0 and disk.f_favail == 0)
    return False


def _leads_nowhere(link: Path) -> bool:
    return os.path.islink(link) and not os.path.exists(link)


def _unwritable(path: Path) -> str | None:
    folder = _nearest_existing(path)
    if broken := next((link for link in path.parents if _leads_nowhere(link)), None):
        return f"{broken} is a link that leads nowhere"
    if not os.path.isdir(folder):
        return f"{folder} is a file, not a folder"
    if not os.access(folder, os.W_OK | os.X_OK):
        return f"the folder {folder} is read-only for this user"
    if os.path.exists(path) and not os.access(path, os.R_OK | os.W_OK):
        return "the file is read-only for this user"
    return None
