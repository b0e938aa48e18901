"""Chooses the store that `db=` names."""

import os
import re

from retinue.core.errors import ConfigError
from retinue.stores.base import Store
from retinue.stores.memory import MemoryStore

Database = str | os.PathLike[str] | None

# A URL with a slip in it, or libpq's `host=... password=...`. As a path, it would put its password in a file's name.
_MEANT_FOR_POSTGRES = r"(?i)^\W*postgres(ql)?(:|//)|^[^/\\:]+:[^/\\]*@|(^|\s)(host|dbname|password)=[^/\\]*(\s\w+=|$)"


def open_store(db: Database | Store) -> Store:
    if isinstance(db, Store):
        return db
    if db is None or db == ":memory:":
        return MemoryStore()
    if not isinstance(db, str | os.PathLike):  # not quoted, since it may hold a password
        raise ConfigError(f"db= takes a SQLite path or a postgresql:// URL as text, not a {type(db).__name__}.")
    location = os.fspath(db)
    if not location:
        raise ConfigError("db= is empty. Give a SQLite file's path or a postgresql:// URL.")
    if location.startswith(("postgresql://", "postgres://")):
        from retinue.stores.postgres import PostgresStore

        return PostgresStore(location)
    if other := re.match(r"[a-z][a-z0-9+]*://", location):
        raise ConfigError(f"db= does not take {other[0]} URLs. Give a SQLite file's path or a postgresql:// URL.")
    if "://" in location or re.search(_MEANT_FOR_POSTGRES, location):
        raise ConfigError(
            "db= is neither a path nor a URL. For PostgreSQL, write postgresql://USER:PASSWORD@HOST/NAME."
        )
    from retinue.stores.sqlite import SQLiteStore

    return SQLiteStore(location)
