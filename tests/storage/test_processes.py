"""What both SQL stores promise when processes share them, die, freeze and fork."""

import asyncio
import gc
import os
import signal
import subprocess
import threading
from contextlib import ExitStack

import pytest
from storage.support import child, entries, finish, heard, is_dead, row, run_async, script, until, write

from retinue.core.errors import BusyError, StoreError
from retinue.stores.base import LOST, Ending, Entry, RunFilter
from retinue.stores.open import open_store
from retinue.stores.postgres import link
from retinue.stores.sqlite import lanes


@run_async
async def test_a_killed_owners_run_is_free_though_its_children_live_on(db, opened):
    owner = """
        import subprocess, warnings
        warnings.simplefilter("ignore")
        lease = await store.create(row(), own=True)
        await lease.append([Entry(1, b"entry 1")])
        spawned = subprocess.Popen(["sleep", "60"], close_fds=False)
        if os.fork() == 0:
            say(spawned.pid, os.getpid())
            time.sleep(60)
        await hear()
    """
    store = opened(db)
    with child(owner, db) as process:
        children = (await heard(process)).split()
        try:
            assert (await store.get("r")).alive
            with pytest.raises(BusyError):
                await store.claim("r")
            process.kill()
            process.wait()
            await until(lambda: is_dead(store), seconds=10)
            assert (await store.claim("r")).row.epoch == 2
            assert await store.read("r") == entries(1)
        finally:
            for pid in children:
                os.kill(int(pid), signal.SIGKILL)


@run_async
async def test_a_frozen_owner_is_taken_over_and_writes_nothing_when_it_wakes(db, opened):
    owner = """
        lease = await store.create(row(), own=True)
        say("owning")
        await hear()
        try:
            await lease.append([Entry(1, b"stale")])
        except Exception as error:
            say(type(error).__name__)
    """
    store = opened(db)
    with child(owner, db) as process:
        await heard(process)
        process.send_signal(signal.SIGSTOP)
        lease = await store.claim("r", force=True)
        process.send_signal(signal.SIGCONT)
        process.stdin.write("\n")
        assert await heard(process) == "BusyError"
    await write(lease, entries(1))
    assert await store.read("r") == entries(1)


@run_async
async def test_signals_and_a_takeover_reach_another_store(db, opened):
    lease, other, signals = await opened(db).create(row(), own=True), opened(db), []
    lease.listen(signals.append)
    await other.signal("r", b"hello")
    await until(lambda: signals)
    await other.claim("r", force=True)
    await until(lambda: len(signals) == 2)
    assert signals == [b"hello", LOST]


@run_async
async def test_many_processes_can_open_a_new_database_and_share_a_session(db, opened):
    writer = """
        say("ready")
        await hear()
        for n in range(5):
            queued = RunRow(run_id=f"{os.getpid()}-{n}", member="m", session_id="s")
            lease = await store.create(queued, own=True)
            while isinstance(session := await lease.take_turn(), RunRow):
                await asyncio.sleep(0.005)
            await lease.release(Ending(status="completed", close=True, turn=b"%d" % session.turns))
    """
    with ExitStack() as stack:
        processes = [stack.enter_context(child(writer, db)) for _ in range(5)]
        for process in processes:
            await heard(process)
        for process in processes:
            process.stdin.write("\n")
        assert [process.wait() for process in processes] == [0] * 5
    turns = await opened(db).turns("s")
    assert [int(turn.data) for turn, _, _ in turns] == list(range(25))
    positions = [run.position for _, run, _ in turns]
    assert positions == sorted(positions)


@run_async
async def test_a_failed_write_fails_its_own_lease_and_no_other(db, opened):
    store = opened(db)
    leases = [await store.create(row(str(n)), own=True) for n in range(20)]
    unstorable = [*entries(1), Entry(2**70, b"")]
    writes = [lease.append(unstorable if n == 10 else entries(1)) for n, lease in enumerate(leases)]
    results = await asyncio.gather(*writes, return_exceptions=True)
    assert isinstance(results.pop(10), StoreError) and results == [None] * 19
    with pytest.raises(StoreError):
        await write(leases[10], entries(3))
    with pytest.raises(StoreError):
        await leases[10].release(Ending(status="failed", entries=entries(4)))
    assert await store.read("10") == [] and await store.read("11") == entries(1)

    other = opened(db)
    assert await is_dead(store, "10")
    await until(lambda: is_dead(other, "10"))
    assert (await other.get("11")).alive


@run_async
async def test_a_lease_that_nobody_received_does_not_hold_its_run(db, opened):
    store, other = opened(db), opened(db)
    kept = await store.create(row("kept"), own=True)
    creating = asyncio.ensure_future(store.create(row(), own=True))
    await asyncio.sleep(0)
    creating.cancel()
    await until(lambda: other.get("r"))
    await until(lambda: is_dead(other))
    await write(kept, entries(1))


@run_async
async def test_a_forked_child_and_its_parent_can_both_go_on_using_a_store(db, opened):
    forker = """
        import warnings
        warnings.simplefilter("ignore")
        lease = await store.create(row("parent"), own=True)
        await store.get("parent")
        async def in_child():
            mine = await store.create(row("child"), own=True)
            say((await store.get("parent")).alive)
            await hear()
            await mine.release(Ending(status="completed", entries=[Entry(1, b"entry 1")]))
            say("done")
        if os.fork() == 0:
            import threading
            thread = threading.Thread(target=asyncio.run, args=(in_child(),))
            thread.start()
            thread.join()
            os._exit(0)
        while not await store.get("child"):
            await asyncio.sleep(0.01)
        await asyncio.sleep(0.3)
        await lease.release(Ending(status="completed", entries=[Entry(1, b"entry 1")]))
    """
    with child(forker, db) as process:
        assert await heard(process) == "True"
        assert process.wait() == 0
        process.stdin.write("\n")
        assert await heard(process) == "done"
    store = opened(db)
    assert await store.read("parent") == await store.read("child") == entries(1)


def test_a_store_that_is_never_closed_exits_without_a_word(db):
    body = "globals()['lease'] = await store.create(row(), own=True); await store.get('r')"
    done = subprocess.run(script(body, db), capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("when", ["idle", "collected"])
@run_async
async def test_threads_end_by_themselves(db, when, monkeypatch):
    for module in (lanes, link):
        monkeypatch.setattr(module, "IDLE_SECONDS", 0.2 if when == "idle" else 1000)
    before = set(threading.enumerate())
    store = open_store(db)
    await finish(store, "a")
    await store.get("a")
    started = set(threading.enumerate()) - before
    assert started
    if when == "collected":
        del store
    await until(lambda: gc.collect() >= 0 and not any(t.is_alive() for t in started if "retinue" in t.name))
    if when == "idle":
        await finish(store, "b")
        assert len(await store.runs(RunFilter(), 10)) == 2
        await store.close()
