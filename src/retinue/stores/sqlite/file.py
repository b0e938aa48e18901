"""Opening the database file: its format, its migrations, and what to say when it cannot be used."""

import errno
import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from retinue.core.errors import StoreError
from retinue.stores.sql import refusals

APPLICATION_ID = int.from_bytes(b"Rtnu")
_HEADER_BYTES = 100
_NO_SPACE = (errno.ENOSPC, errno.EDQUOT)
_VAGUE = (sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_IOERR)  # a full disk is one of their causes

# Step n takes a file from format n to format n + 1. A released step never changes: add another.
MIGRATIONS: list[list[str]] = [
    [
        """CREATE TABLE retinue_runs (
            position INTEGER PRIMARY KEY AUTOINCREMENT,
            epoch INTEGER NOT NULL,
            owner INTEGER,
            run_id TEXT NOT NULL UNIQUE,
            member TEXT NOT NULL,
            session_id TEXT,
            user_id TEXT,
            alias TEXT,
            status TEXT NOT NULL,
            managed INTEGER NOT NULL,
            closed INTEGER NOT NULL,
            created REAL NOT NULL,
            updated REAL NOT NULL,
            labels TEXT NOT NULL,
            metadata BLOB NOT NULL,
            request BLOB NOT NULL,
            outcome BLOB NOT NULL)""",
        "CREATE INDEX retinue_runs_by_session ON retinue_runs (session_id) WHERE session_id IS NOT NULL",
        "CREATE INDEX retinue_runs_by_user ON retinue_runs (user_id) WHERE user_id IS NOT NULL",
        "CREATE INDEX retinue_runs_by_alias ON retinue_runs (alias) WHERE alias IS NOT NULL",
        """CREATE INDEX retinue_runs_unfinished ON retinue_runs (status, session_id)
            WHERE status IN ('queued', 'running', 'paused', 'failed')""",
        "CREATE TABLE retinue_entries (run INTEGER NOT NULL, seq INTEGER NOT NULL, data BLOB NOT NULL)",
        "CREATE UNIQUE INDEX retinue_entries_by_run ON retinue_entries (run, seq)",
        "CREATE TABLE retinue_signals (id INTEGER PRIMARY KEY, run INTEGER NOT NULL, data BLOB NOT NULL)",
        "CREATE INDEX retinue_signals_by_run ON retinue_signals (run)",
        """CREATE TABLE retinue_sessions (
            session_id TEXT NOT NULL PRIMARY KEY,
            user_id TEXT,
            open_run TEXT,
            turns INTEGER NOT NULL,
            revision TEXT NOT NULL)""",
        "CREATE INDEX retinue_sessions_by_user ON retinue_sessions (user_id) WHERE user_id IS NOT NULL",
        """CREATE TABLE retinue_turns (
            session TEXT NOT NULL,
            number INTEGER NOT NULL,
            run INTEGER NOT NULL,
            run_id TEXT NOT NULL,
            data BLOB NOT NULL,
            PRIMARY KEY (session, number))""",
    ],
]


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
    # The wait for a lock is short because callers try again: SQLite's own back-off starves the longest waiter.
    db = sqlite3.connect(path, timeout=0.02, isolation_level=None, check_same_thread=False)
    try:
        version = _version(db, path)
        for setting in ("journal_mode = WAL", "synchronous = FULL", "secure_delete = ON"):
            db.execute(f"PRAGMA {setting}")
        db.execute(f"PRAGMA journal_size_limit = {16 * 2**20}")
        if version < len(MIGRATIONS):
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
    if version > len(MIGRATIONS):
        raise refusals.newer_format(str(path), version, len(MIGRATIONS))
    return int(version)


def _migrate(db: sqlite3.Connection, path: Path) -> None:
    with transaction(db):
        for step in MIGRATIONS[_version(db, path) :]:  # read again: another process may have got here first
            for statement in step:
                db.execute(statement)
        db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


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
