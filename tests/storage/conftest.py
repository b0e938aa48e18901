import asyncio

import pytest
from storage.services import fresh_schema

from retinue.stores.memory import MemoryStore
from retinue.stores.open import open_store

POSTGRES = pytest.param("postgres", marks=pytest.mark.xdist_group("services"))


def location(kind, tmp_path):
    return fresh_schema() if kind == "postgres" else str(tmp_path / "new folder" / "runs.db")


@pytest.fixture
def opened():
    """Opens stores, and closes them after the test."""
    stores = []
    yield lambda db: stores.append(open_store(db) if isinstance(db, str) else db) or stores[-1]
    for store in stores:
        asyncio.run(store.close())


@pytest.fixture(params=["memory", "sqlite", POSTGRES])
def store(request, tmp_path, opened):
    return opened(MemoryStore(keep=None) if request.param == "memory" else location(request.param, tmp_path))


@pytest.fixture(params=["sqlite", POSTGRES])
def db(request, tmp_path):
    return location(request.param, tmp_path)
