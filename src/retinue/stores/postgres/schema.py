"""Makes and migrates the tables, in the first schema on the connection's search path."""

from pathlib import Path

import asyncpg

from retinue.core.errors import StoreError
from retinue.stores.postgres.address import Connection
from retinue.stores.sql import refusals

FORMAT = 2
_MIGRATION_LOCK = f"{int.from_bytes(b'Rtnu')}, 0"  # a two-number key, so that it is no owner's

# The first schema on the search path that exists, and the first that has the tables.
_SCHEMAS = """SELECT current_schema, (SELECT nspname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE pg_class.oid = to_regclass('retinue_format'))"""


def migration(version: int) -> str:
    """The statements that take the format before `version` to it. They are in format_N.sql and format_N_*.sql."""
    scripts = sorted(Path(__file__).parent.glob(f"format_{version}[._]*"))
    return "\n".join(script.read_text("utf-8") for script in scripts)


async def _home(connection: Connection, where: str) -> str:
    """The quoted name of the store's schema.

    PostgreSQL skips a schema that is missing or has no such table, which would give staging the tables of production.
    Only "$user", with which its default path starts, may be skipped.
    """
    path = await connection.fetchval("SELECT current_setting('search_path')")
    first = path.partition(",")[0].strip()
    first = first[1:-1].replace('""', '"') if first.startswith('"') else first.lower()
    current, found = (await connection.fetch(_SCHEMAS))[0]
    if current is None or first not in ("$user", current):
        raise StoreError(
            f"Cannot use {where}: the schema {first!r} does not exist, or this user may not use it. "
            "Create the schema that search_path names."
        )
    home: str = (found or current) if first == "$user" else current
    return '"' + home.replace('"', '""') + '"'


async def prepare(connection: Connection, where: str) -> str:
    """Returns the store's secret. Tables that are up to date are only read, so that needs no right to create."""
    home = await _home(connection, where)
    while True:
        try:
            version, secret = (await connection.fetch(f"SELECT version, secret FROM {home}.retinue_format"))[0]
        except asyncpg.UndefinedTableError:
            version, secret = 0, ""
        except (asyncpg.UndefinedColumnError, IndexError):
            raise StoreError(
                f"{where} is not a Retinue database: its table retinue_format does not hold a format. "
                "Choose another database, or a schema with ?search_path=NAME."
            ) from None
        if version > FORMAT:
            raise refusals.newer_format(where, version, FORMAT)
        if version == FORMAT:
            return str(secret)
        # One statement, so that a process that freezes here blocks nobody. Whoever comes second finds it done.
        await connection.execute(
            f"""DO $migration$ BEGIN
                PERFORM pg_advisory_xact_lock({_MIGRATION_LOCK});
                PERFORM set_config('search_path', $home${home}, $home$ || current_setting('search_path'), true);
                IF EXISTS (SELECT FROM pg_tables WHERE tablename = 'retinue_format' AND schemaname = current_schema)
                THEN
                    IF (SELECT version FROM retinue_format) <> {version} THEN RETURN; END IF;
                END IF;
                EXECUTE $step$ {migration(version + 1)} $step$;
                UPDATE retinue_format SET version = {version + 1};
            END $migration$""",
            timeout=3600,
        )
