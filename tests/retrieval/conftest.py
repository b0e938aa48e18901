import functools
import os
from pathlib import Path

import pytest
from programs import TOOLS, missing
from storage.services import _started, cluster, fresh_database

SERVICES = pytest.mark.xdist_group("services")
KINDS = ["memory", "sqlite", pytest.param("postgres", marks=SERVICES)]


@functools.cache
def pgvector_server():
    for programs in map(Path, [TOOLS / "pgvector" / "bin", *os.environ["PATH"].split(os.pathsep)]):
        if (programs.parent / "share" / "extension" / "vector.control").exists():
            try:
                return _started(cluster.Postgres("fsync=off", programs=programs))
            except PermissionError:
                pytest.skip(f"PostgreSQL does not run as root, and no other user can read {programs}")
    missing("pgvector is not installed; see scripts/install-tools")


def location(kind, tmp_path):
    if kind == "pgvector":
        name = f"test_{os.urandom(6).hex()}"
        pgvector_server().sql(f"CREATE DATABASE {name}")
        pgvector_server().sql("CREATE SCHEMA extras; CREATE EXTENSION vector SCHEMA extras", name)
        return pgvector_server().url(name)
    return fresh_database() if kind == "postgres" else str(tmp_path / "index.db") if kind == "sqlite" else ":memory:"


@pytest.fixture(params=KINDS)
def any_db(request, tmp_path):
    return location(request.param, tmp_path)


@pytest.fixture(params=KINDS[1:])
def db(request, tmp_path):
    return location(request.param, tmp_path)


@pytest.fixture(params=[*KINDS[1:], pytest.param("pgvector", marks=SERVICES)])
def vector_db(request, tmp_path):
    return location(request.param, tmp_path)


@pytest.fixture
def docs(tmp_path):
    """Writes files into a folder of documents, and returns the folder."""

    def write(files, folder="docs"):
        for name, content in files.items():
            (path := tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / folder

    return write
