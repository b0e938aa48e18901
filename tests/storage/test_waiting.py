"""Wake times, mail and schedules."""

import asyncio
import time

import pytest
from msgspec.structs import replace
from storage.support import row, run_async

from retinue import NotFoundError
from retinue.stores.base import Ending, Waits
from retinue.stores.schedules import ScheduleRow, Schedules


async def pause(store, name, tenant=None, **waits):
    lease = await store.create(row(name, tenant=tenant), own=True)
    await lease.release(Ending(status="paused", waits=Waits(**waits)))


async def due(store, now=None, limit=100):
    return [found.run_id for found in await store.due("m", now or time.time() + 1, limit)]


@run_async
async def test_a_run_is_due_from_its_time_until_it_waits_for_something_else(store):
    for name, tenant, until in [("late", None, 30), ("early", "acme", 10), ("never", None, None)]:
        await pause(store, name, tenant, until=until)
    assert [await due(store, now) for now in (5, 10, 40)] == [[], ["early"], ["early", "late"]]
    assert [await store.next_wake("m", after) for after in (0, 10, 30)] == [10, 30, None]
    assert await store.due("another member", 40, 9) == []

    lease = await store.claim(("acme", "early"), status="running")
    assert await due(store, limit=1) == ["late"]
    await lease.release(Ending(status="running"))
    assert await due(store) == ["early", "late"]
    await (await store.claim(("acme", "early"))).release(Ending(status="paused", waits=Waits()))
    await (await store.claim("late")).release(Ending(status="failed"))
    assert await due(store) == []


@run_async
async def test_mail_is_kept_once_in_order_and_up_to_a_limit(store):
    lease = await store.create(row(), own=True)
    posts = [("paid", "k"), ("paid", "k"), (None, None), ("é\0", None), ("paid", "other"), ("paid", "k")]
    results = [await store.post("r", name, b"%d" % n, dedupe=key, limit=3) for n, (name, key) in enumerate(posts)]
    assert results == ["stored", "duplicate", "stored", "stored", "full", "duplicate"]
    assert [(m.number, m.name, m.data) for m in await store.mail("r", 1)] == [(2, None, b"2"), (3, "é\0", b"3")]
    await lease.release(Ending(status="completed", close=True))
    assert (await store.post("r", "paid", b"", limit=3), await store.mail("r"), await due(store)) == ("closed", [], [])
    with pytest.raises(NotFoundError):
        await store.post(("acme", "r"), "paid", b"", limit=3)


@run_async
async def test_only_unseen_mail_that_a_run_waits_for_makes_it_due(store):
    await pause(store, "r", signals=["paid"])
    await store.post("r", "shipped", b"", limit=9)
    assert await due(store) == []
    await store.post("r", "paid", b"", limit=9)
    assert await due(store) == ["r"]
    await (await store.claim("r")).release(Ending(status="paused", waits=Waits(signals=["paid", "shipped"], seen=2)))
    assert await due(store) == []
    await store.post("r", None, b"an answer", limit=9)
    assert await due(store) == ["r"]


@run_async
async def test_mail_that_races_a_pause_is_never_missed(store):
    async def race(name, mail_first):
        lease = await store.create(row(name), own=True)
        both = [
            lease.release(Ending(status="paused", waits=Waits(signals=["paid"]))),
            store.post(name, "paid", b"", limit=1),
        ]
        await asyncio.gather(*(reversed(both) if mail_first else both))

    await asyncio.gather(*(race(str(number), number % 2) for number in range(40)))
    assert len(await due(store)) == 40


@run_async
async def test_of_many_callers_one_advances_a_schedule(store):
    schedules = Schedules(store)
    nightly = ScheduleRow(id="nightly", tenant="acme", user_id="ada", member="m", next_time=10, definition=b"a")
    await schedules.put(nightly)
    await schedules.put(replace(nightly, tenant=None, next_time=50))
    assert (await schedules.due("m", 20, 9), await schedules.next_time("m")) == ([nightly], 10)
    assert sorted(await asyncio.gather(*(schedules.advance(nightly, 30) for _ in range(4)))) == [False] * 3 + [True]

    await schedules.put(replace(nightly, next_time=99))
    assert (await schedules.get(nightly.key)).next_time == 30
    await schedules.put(replace(nightly, next_time=99, definition=b"b"))
    assert [found.next_time for found in await schedules.of("acme")] == [99]
    await store.delete(user_id="ada", tenant="acme")
    assert [found.tenant for found in await schedules.of(None, all_tenants=True)] == [None]
    assert [await schedules.remove("nightly") for _ in range(2)] == [True, False]
