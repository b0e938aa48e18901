"""Checks for a pooler such as PgBouncer, which gives each transaction whichever server connection is free.

Every write is one statement, so those can go through it. The connection that holds the store's lock and listens for
notices cannot, and goes to the address in the URL's `direct`.
"""

import secrets

import asyncpg

from retinue.core.errors import StoreError
from retinue.core.log import log
from retinue.stores.postgres.address import Connection

_SEEN = """SELECT NOT pg_try_advisory_xact_lock_shared($1::bigint), current_setting('transaction_isolation'),
    (SELECT secret FROM retinue_format)"""


async def check_same_store(pooled: Connection, direct: Connection, secret: str, where: str) -> None:
    """If the two led to different servers, every owner would seem dead, and its runs would be taken from it."""
    lock = -secrets.randbits(62)  # an owner's number is above 0
    await direct.execute("SELECT pg_advisory_lock($1)", lock)
    try:
        sees_lock, isolation, found = (await pooled.fetch(_SEEN, lock))[0]
    except asyncpg.UndefinedTableError:
        sees_lock, isolation, found = False, None, None
    await direct.execute("SELECT pg_advisory_unlock($1)", lock)
    if not sees_lock or found != secret:
        raise StoreError(
            f"Cannot use {where}: it and its direct= address lead to different databases or schemas. Point both at "
            "one database, and choose a schema with ALTER ROLE ... SET search_path."
        )
    if isolation != "read committed":
        raise StoreError(
            f"Cannot use {where}: through a pooler, Retinue needs the isolation level 'read committed'. Set that with "
            "ALTER ROLE ... SET default_transaction_isolation."
        )


async def warn_if_pooled(connection: Connection, where: str) -> None:
    """A pooler makes up the process id that it reports. It cannot be told whether it is in session mode."""
    if await connection.fetchval("SELECT pg_backend_pid()") != connection.get_server_pid():
        log.warning("%s is a pooler. Unless it is in session mode, add ?direct=HOST:PORT to the URL.", where)
