"""PostgreSQL behind a real PgBouncer in transaction mode."""

import asyncio

import pytest
from programs import need
from storage.services import cluster, fresh_database, postgres
from storage.support import child, entries, finish, heard, is_dead, row, run_async, until, write
from tenants.support import HERS, MANAGER, answering, billing

from retinue import BusyError, ConfigError, Quota, Runner, StoreError
from retinue.stores.base import run_topic
from retinue.stores.open import open_store

pytestmark = pytest.mark.xdist_group("services")


@pytest.fixture(scope="module")
def bouncer():
    need("pgbouncer")
    with cluster.PgBouncer(postgres()) as service:
        yield service


@pytest.fixture
def name():
    return fresh_database().rpartition("/")[2]


@pytest.fixture
def url(bouncer, name):
    return f"{bouncer.url(name)}?direct={cluster.HOST}:{postgres().port}"


def test_many_runs_of_two_runners_share_three_server_connections(url):
    async def main():
        paid = []
        desk, quota = billing(paid, approvers=["manager"]), Quota(cost=99, runs=99)
        async with Runner(desk, db=url, quota=quota) as one, Runner(desk, db=url, quota=quota) as other:
            paused = await asyncio.gather(*(one.run_async("Refund me", session_id=str(n), **HERS) for n in range(12)))
            await asyncio.gather(
                *(other.resume_async(run.run_id, answers=answering(run), by=MANAGER) for run in paused)
            )
            assert (len(paid), (await one.usage_async(**HERS)).cost, await one.delete_async(**HERS)) == (12, 24, 12)

    asyncio.run(main())


@run_async
async def test_an_owner_is_heard_while_it_lives_and_is_gone_when_it_dies(url, opened):
    store, seen = opened(url), []
    owner = """
        lease = await store.create(row(), own=True)
        lease.listen(lambda data: say(data.decode()))
        say("owning")
        await hear()
        await lease.append([Entry(1, b"entry 1")])
        await hear()
    """
    with child(owner, url) as process, store.hub.watch(run_topic("r"), seen.append):
        assert await heard(process) == "owning"
        with pytest.raises(BusyError):
            await store.claim("r")
        await store.signal("r", b"stop")
        assert await heard(process) == "stop"
        await until(lambda: seen)  # it is listening
        process.stdin.write("\n")
        await until(lambda: entries(1) in seen)
    await until(lambda: is_dead(store))
    await write(await store.claim("r"), entries(2))


@run_async
async def test_a_restart_of_the_pooler_loses_no_write_and_no_owner(url, bouncer, opened):
    lease = await opened(url).create(row(), own=True)
    await asyncio.to_thread(bouncer.stop)
    writing = lease.append(entries(1))
    await asyncio.to_thread(bouncer.start)
    await writing
    assert (await opened(url).get("r")).alive
    assert await opened(url).read("r") == entries(1)


@run_async
async def test_a_url_that_would_break_ownership_is_refused(url, bouncer, name, opened):
    await finish(opened(url), "r")
    elsewhere = fresh_database().rpartition("/")[2]
    port = cluster.free_port()
    for wrong, advice in {
        bouncer.url(name): "is a pooler. Add .direct=",
        f"{url}/{elsewhere}": "lead to different databases",
        f"{url}&search_path=public": "ALTER ROLE",
        f"{bouncer.url(name)}?direct={cluster.HOST}:{bouncer.port}": "is a pooler",
        f"{bouncer.url(name)}?direct={cluster.HOST}:{port}": f"{port}.*Check that it is running",
    }.items():
        with pytest.raises(StoreError, match=advice) as refused:
            await opened(wrong).get("r")
        assert postgres().password not in str(refused.value)
    whole = f"{bouncer.url(name)}?direct=postgresql://retinue@{cluster.HOST}:{postgres().port}/{name}"
    assert await opened(whole).read("r") == entries(1)


@pytest.mark.parametrize("direct", ["", "user:secret@127.0.0.1:1", "127.0.0.1:port", "127.0.0.1:1/a/b"])
def test_a_direct_address_that_is_malformed_is_named_without_being_quoted(direct):
    with pytest.raises(ConfigError) as refused:
        open_store(f"postgresql://user@127.0.0.1:1/app?direct={direct}")
    assert "secret" not in str(refused.value)
