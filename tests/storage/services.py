"""Real PostgreSQL and Temporal servers on loopback. Each is started once for all the tests in a process."""

import atexit
import functools
import importlib.util
import secrets

from programs import ROOT, need

_spec = importlib.util.spec_from_file_location("cluster", ROOT / "scripts" / "cluster.py")
cluster = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(cluster)


def _started(service):
    service.__enter__()
    atexit.register(service.__exit__)
    return service


@functools.cache
def postgres():
    need("initdb")
    return _started(cluster.Postgres("fsync=off"))  # these tests stop the server, never the machine


@functools.cache
def temporal():
    need("temporal")
    return _started(cluster.TemporalServer(persistent=True))


def fresh_database():
    name = f"test_{secrets.token_hex(6)}"
    postgres().sql(f"CREATE DATABASE {name}")
    return postgres().url(name)


def fresh_schema():
    """An empty store, for a test that needs no database of its own, which takes several times as long to make."""
    name = f"test_{secrets.token_hex(6)}"
    postgres().sql(f"CREATE SCHEMA {name}")
    return f"{postgres().url()}?search_path={name}"
