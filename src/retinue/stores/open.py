"""Chooses the store that `db=` names."""

import os

from retinue.core.errors import ConfigError
from retinue.stores.base import Store
from retinue.stores.memory import MemoryStore

Database = str | os.PathLike[str] | None


def open_store(db: Database | Store) -> Store:
    if isinstance(db, Store):
        return db
    if db is None or db == ":memory:":
        return MemoryStore()
    if not isinstance(db, str | os.PathLike) or not os.fspath(db):
        raise ConfigError(f"db= takes a SQLite path or a postgresql:// URL, not {db!r}.")
    scheme, is_url, _ = os.fspath(db).partition("://")
    if is_url and scheme in ("postgresql", "postgres"):
        from retinue.stores.postgres import PostgresStore

        return PostgresStore(os.fspath(db))
    if is_url:
        raise ConfigError(f"db= does not take {scheme}:// URLs. Give a SQLite file's path or a postgresql:// URL.")
    from retinue.stores.sqlite import SQLiteStore

    return SQLiteStore(os.fspath(db))
