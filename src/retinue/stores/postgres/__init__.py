"""The store that many machines share."""

from retinue.core.errors import missing_extra

try:
    import asyncpg  # noqa: F401
except ImportError:
    raise missing_extra("postgres", "A postgresql:// database") from None

from retinue.stores.postgres.store import PostgresStore

__all__ = ["PostgresStore"]
