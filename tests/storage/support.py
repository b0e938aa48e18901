import asyncio
import functools
import inspect
import subprocess
import sys
import textwrap
import time
from contextlib import contextmanager

from retinue.stores.base import Ending, Entry, RunRow


def run_async(test):
    """Lets a test be a coroutine."""

    @functools.wraps(test)
    def run(*arguments, **fixtures):
        asyncio.run(test(*arguments, **fixtures))

    return run


async def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while True:
        value = condition()
        if value := (await value if inspect.isawaitable(value) else value):
            return value
        assert time.monotonic() < deadline, "the condition never held"
        await asyncio.sleep(0.01)


def row(run_id="r", **fields):
    return RunRow(run_id=run_id, **{"member": "m", "status": "running", **fields})


def entries(*seqs):
    return [Entry(seq, b"entry %d" % seq) for seq in seqs]


async def write(lease, written):
    if pending := lease.append(written):
        await pending


async def finish(store, run_id, *, turn=b"", **fields):
    """Add a completed run with one entry."""
    lease = await store.create(row(run_id, **fields), own=True)
    if fields.get("session_id") is not None:
        await lease.take_turn()
    await lease.release(Ending(status="completed", entries=entries(1), close=True, turn=turn))


async def is_dead(store, run_id="r"):
    return not (await store.get(run_id)).alive


PRELUDE = """
import asyncio, os, sys, time
from retinue.stores.base import *
from retinue.stores.postgres import PostgresStore
from retinue.stores.sqlite import SQLiteStore
db = sys.argv[1]
store = PostgresStore(db) if "://" in db else SQLiteStore(db)
def row(run_id="r", **fields): return RunRow(run_id=run_id, member="m", status="running", **fields)
def say(*words): print(*words, flush=True)
hear = lambda: asyncio.to_thread(sys.stdin.readline)
async def main():
{body}
asyncio.run(main())
"""


def script(body, db, *arguments):
    """The command for a process that runs `body` as a coroutine, with `store` open on `db`."""
    code = PRELUDE.format(body=textwrap.indent(textwrap.dedent(body), "    "))
    return [sys.executable, "-X", "dev", "-W", "error", "-c", code, str(db), *map(str, arguments)]


@contextmanager
def child(body, db, *arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(script(body, db, *arguments), text=True, bufsize=1, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


async def heard(process):
    return (await asyncio.to_thread(process.stdout.readline)).strip()
