"""Makes and migrates the tables, in the first schema on the connection's search path."""

from importlib.resources import files

import asyncpg

from retinue.core.errors import StoreError
from retinue.stores.postgres.address import Connection
from retinue.stores.sql import refusals

FORMAT = 1
_MIGRATION_LOCK = f"{int.from_bytes(b'Rtnu')}, 0"  # a two-number key, so that it is no owner's


def migration(version: int) -> str:
    """The statements that take the format before `version` to it."""
    return files(__package__).joinpath(f"format_{version}.sql").read_text()


async def prepare(connection: Connection, where: str) -> str:
    """Returns the store's secret. Tables that are up to date are only read, so that needs no right to create."""
    while True:
        try:
            version, secret = (await connection.fetch("SELECT version, secret FROM retinue_format"))[0]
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
                IF EXISTS (SELECT FROM pg_tables WHERE tablename = 'retinue_format' AND schemaname = current_schema)
                THEN
                    IF (SELECT version FROM retinue_format) <> {version} THEN RETURN; END IF;
                END IF;
                EXECUTE $step$ {migration(version + 1)} $step$;
                UPDATE retinue_format SET version = {version + 1};
            END $migration$""",
            timeout=3600,
        )
