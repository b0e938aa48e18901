import asyncio
import os
import signal
import subprocess
import sys
import traceback
from contextlib import asynccontextmanager

import pytest
from programs import ROOT
from storage.services import cluster, fresh_database, postgres
from storage.support import child, entries, finish, heard, row, run_async, until, write

from retinue import Runner
from retinue.core.errors import BusyError, ConfigError, StoreError
from retinue.engine.service import management
from retinue.stores.base import Ending, Entry, RunFilter, run_topic
from retinue.stores.postgres import PostgresStore, schema

pytestmark = pytest.mark.xdist_group("services")


@pytest.fixture
def url():
    return fresh_database()


def sql(url, statement):
    return postgres().sql(statement, url.rpartition("/")[2])


@run_async
async def test_entries_and_deltas_of_any_size_reach_a_watcher_on_another_store(url, opened):
    lease, other, seen = await opened(url).create(row(), own=True), opened(url), []
    sent = [Entry(1, b"\0\xff"), Entry(2, os.urandom(30_000), durable=False), Entry(3, b"x" * 30_000)]
    sent += [Entry(seq, b"same", durable=False) for seq in range(4, 3000)]
    with other.hub.watch(run_topic("r"), seen.append):
        await until(lambda: seen)  # it is told when it has begun to listen
        for entry in sent:
            lease.append([entry])
        await until(lambda: sent[-1] in [entry for batch in seen for entry in batch])
        assert [entry for batch in seen for entry in batch] == [*sent[:2], *sent[3:]]
        seen.clear()
        await lease.release(Ending(status="completed", entries=entries(3000)))
        await until(lambda: seen[-2:] == [entries(3000), []])
    assert sent[2] in await other.read("r")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGQUIT], ids=["shutdown", "crash"])
@run_async
async def test_a_restart_loses_no_write_and_no_owner(url, opened, how):
    store, seen, signals = opened(url), [], []
    lease = await store.create(row(), own=True)
    lease.listen(signals.append)
    sleeper = "lease = await store.create(row('slow'), own=True); say('owning'); await hear()"
    with child(sleeper, url) as slow, opened(url).hub.watch(run_topic("r"), seen.extend):
        await heard(slow)
        slow.send_signal(signal.SIGSTOP)  # so that it cannot have taken its lock again when we look
        await asyncio.to_thread(postgres().stop, how)
        writing = lease.append(entries(1))
        await asyncio.to_thread(postgres().start)
        newcomer = opened(url)
        with pytest.raises(BusyError):
            await newcomer.claim("slow")
        slow.send_signal(signal.SIGCONT)
        await writing
        held = "SELECT count(*) FROM retinue_runs WHERE NOT pg_try_advisory_xact_lock_shared(owner)"
        await until(lambda: sql(url, held) == "2")
        await newcomer.signal("r", b"hello")
        await until(lambda: signals == [b"hello"])
        await until(lambda: lease.append([Entry(2, b"delta", durable=False)]) or Entry(2, b"delta", False) in seen)
    assert await store.read("r") == entries(1)


@asynccontextmanager
async def losing_answers(url):
    """A proxy that, while `losses` has items, drops a connection in place of the answer to a write that has landed."""
    losses = []

    async def serve(client_reader, client):
        server_reader, server = await asyncio.open_connection(cluster.HOST, postgres().port)

        async def copy(reader, writer):
            while data := await reader.read(65536):
                if writer is client and losses and b"SELECT 1\0" in data and data.endswith(b"Z\0\0\0\5I"):
                    losses.pop()
                    break
                writer.write(data)
            client.close()
            server.close()

        await asyncio.gather(copy(client_reader, server), copy(server_reader, client), return_exceptions=True)

    proxy = await asyncio.start_server(serve, cluster.HOST, 0)
    store = PostgresStore(url.replace(f":{postgres().port}/", f":{proxy.sockets[0].getsockname()[1]}/"))
    try:
        yield store, losses
    finally:
        await store.close()
        proxy.close()


@run_async
async def test_a_write_whose_answer_was_lost_takes_effect_once(url):
    async with losing_answers(url) as (store, losses):

        async def unanswered(call):
            losses.append(True)
            result = await call
            assert not losses
            return result

        await finish(store, "warm")
        lease = await unanswered(store.create(row(session_id="s"), own=True, entries=entries(1)))
        await unanswered(lease.take_turn())
        await unanswered(write(lease, entries(2)))
        await unanswered(store.signal("r", b"once"))
        await unanswered(lease.release(Ending(status="paused", entries=entries(3))))
        lease, signals = await unanswered(store.claim("r", status="running")), []
        lease.listen(signals.append)
        assert (lease.row.epoch, lease.row.status, signals) == (2, "paused", [b"once"])
        await unanswered(lease.release(Ending(status="completed", entries=entries(4), close=True)))
        assert await store.read("r") == entries(1, 2, 3, 4) and len(await store.turns("s")) == 1


@run_async
async def test_an_owner_frozen_in_mid_write_never_blocks_a_takeover(url, opened):
    busy = """
        async def churn(name):
            while True:
                try:
                    lease = await store.claim(name, force=True)
                    await lease.take_turn()
                    await lease.append([Entry(lease.row.epoch, b"x" * 20_000)])
                    await lease.release(Ending(status="paused"))
                except Exception as error:
                    assert type(error).__name__ == "BusyError", error
        await store.get("0")
        say("busy")
        await asyncio.gather(*map(churn, "0123"))
    """
    store = opened(url)
    for name in "0123":
        await store.create(row(name, session_id=name), own=False)
    with child(busy, url) as process:
        await heard(process)
        for _ in range(20):
            await asyncio.sleep(0.01)
            process.send_signal(signal.SIGSTOP)
            async with asyncio.timeout(20):
                await asyncio.gather(*(store.claim(name, force=True) for name in "0123"))
            process.send_signal(signal.SIGCONT)
        assert process.poll() is None


@run_async
async def test_a_database_that_stays_away_fails_the_write(url, opened):
    store = opened(PostgresStore(url, patience=0.2))
    lease = await store.create(row(), own=True)
    await asyncio.to_thread(postgres().stop)
    try:
        with pytest.raises(StoreError, match="Check that it is running"):
            await write(lease, entries(1))
        with pytest.raises(StoreError):
            await lease.release(Ending(status="failed"))
    finally:
        await asyncio.to_thread(postgres().start)
    assert (await store.claim("r")).row.epoch == 2


@pytest.mark.parametrize(
    ("template", "error", "message"),
    [
        ("postgresql://retinue:hunter2@{here}/postgres", StoreError, "Check the user and the password"),
        ("postgresql://retinue:{password}@{here}/absent", StoreError, "Create the database first"),
        ("postgresql://retinue@{nowhere}/x?password=hunter2", StoreError, "Check that it is running"),
        ("postgresql://retinue:hunter2@{here}/x?sslmode=sometimes", StoreError, "sslmode"),
        ("postgresql://retinue:hunter2@{here}/x?sslmode=require", StoreError, "Check the port, sslmode"),
        ("postgresql://retinue:hunter2@{here}/x?sslmode=verify-ca&sslrootcert=absent", StoreError, "certificate files"),
        ("postgresql://retinue:hunter2@{here}/x?channel_binding=require", ConfigError, "no channel binding"),
        ("postgresql://retinue:{password}@{here}/postgres?pgbouncer=true", StoreError, "pgbouncer.*Take it out"),
        ("postgresql://retinue@{here}/x&password=hunter2", ConfigError, "malformed"),
        ("postgresql://retinue:hunter2/x@{here}/x", ConfigError, "percent-encode"),
        ("postgresql://retinue:1?hunter2@{here}/x", ConfigError, "percent-encode"),
        ("postgresql://retinue:x@hunter2@{here}/x", ConfigError, "percent-encode"),
        ("postgresql://retinue:[hunter2@{here}/x", ConfigError, "percent-encode"),
    ],
)
@run_async
async def test_a_wrong_url_says_what_is_wrong_and_never_shows_the_password(opened, template, error, message):
    here, nowhere = (f"{cluster.HOST}:{port}" for port in (postgres().port, cluster.free_port()))
    with pytest.raises(error, match=message) as caught:
        await opened(PostgresStore(template.format(here=here, nowhere=nowhere, password=postgres().password))).get("r")
    shown = "".join(traceback.format_exception(caught.value))
    assert "hunter2" not in shown and postgres().password not in shown


@run_async
async def test_a_url_made_for_libpq_works(url, opened):
    options = "connect_timeout=10&keepalives=1&sslmode=disable&keepalives_idle=30&channel_binding=prefer"
    await finish(opened(f"{url}?{options}"), "r")
    assert await opened(url).read("r") == entries(1)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("retinue_runs (x int)", "Another program has a table"),
        ("retinue_format (x int)", "not a Retinue database"),
        ("retinue_format (version int, secret text)", "not a Retinue database"),
    ],
)
@run_async
async def test_another_programs_table_is_named_and_nothing_is_added(url, opened, table, message):
    sql(url, f"CREATE TABLE {table}")
    with pytest.raises(StoreError, match=message):
        await opened(url).get("r")
    assert sql(url, "SELECT count(*) FROM pg_tables WHERE schemaname = 'public'") == "1"


@run_async
async def test_a_migration_runs_once_and_an_older_retinue_then_refuses(url, opened, monkeypatch):
    await finish(opened(url), "r")
    monkeypatch.setattr(schema, "FORMAT", schema.FORMAT + 1)
    monkeypatch.setattr(schema, "migration", lambda _: "ALTER TABLE retinue_runs ADD later text; SELECT pg_sleep(0.2)")
    assert await asyncio.gather(*(opened(url).read("r") for _ in range(4))) == [entries(1)] * 4
    monkeypatch.undo()
    with pytest.raises(StoreError, match="Upgrade Retinue"):
        await opened(url).get("r")


@run_async
async def test_schemas_keep_stores_apart(url, opened):
    sql(url, "CREATE SCHEMA other")
    await finish(opened(url), "r")
    for path in ("search_path=other,public", "search_path=OTHER", "options=-csearch_path%3Dother,public"):
        assert await opened(f"{url}?{path}").runs(RunFilter(), 10) == []
    await finish(opened(f"{url}?search_path=other,public"), "staged")
    assert await opened(url).get("staged") is None
    with pytest.raises(StoreError, match="the schema 'mistyped' does not exist"):
        await opened(f"{url}?search_path=mistyped,public").get("r")


@run_async
async def test_a_schema_made_later_for_the_user_does_not_hide_the_store(url, opened):
    await finish(opened(url), "r")
    sql(url, "CREATE SCHEMA AUTHORIZATION CURRENT_USER")
    assert await opened(url).read("r") == entries(1)


@pytest.mark.slow
def test_the_durability_acceptance_checks_pass(url, tmp_path):
    checks = ROOT.parent / "shared" / "acceptance" / "test_durable.py"
    if not checks.exists():
        pytest.skip("the acceptance checks are not beside this checkout")
    schema_url = f'psql="{cluster.find("psql", "postgresql")}"; "$psql" -Xqc "CREATE SCHEMA s$$" {url}'
    environment = os.environ | {"ACCEPTANCE_DB": f'{schema_url} && echo "{url}?search_path=s$$"'}
    command = [sys.executable, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", checks]
    done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
    assert int(sql(url, "SELECT count(*) FROM pg_tables WHERE tablename = 'retinue_runs'")) > 1


def test_a_cancel_takes_a_run_from_a_frozen_owner_without_waiting_for_it(url, monkeypatch):
    monkeypatch.setattr(management, "_PATIENCE", 3600)
    owner = """lease = await store.create(row(request=b'{"kind":"agent"}'), own=True); say('owning'); await hear()"""
    with child(owner, url) as process, Runner(db=url) as runner:
        process.stdout.readline()
        process.send_signal(signal.SIGSTOP)
        assert runner.cancel("r").status == "cancelled"
