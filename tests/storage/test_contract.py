"""The rules in stores/base.py, on every store."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from storage.support import entries, finish, row, run_async, until, write

from retinue.core.errors import BusyError, NotFoundError
from retinue.stores.base import LOST, Ending, Entry, RunFilter, RunRow, Turn, run_topic, session_topic

AWKWARD = ["", "nul\0", "lone \ud800", "\ud83d\ude00", "😀", "'; --\"%_", "\\u0041", "é", "x" * 9000, "x" * 9000 + "y"]


async def ids(store, limit=100, **where):
    return [found.run_id for found in await store.runs(RunFilter(**where), limit)]


@run_async
async def test_a_run_comes_back_as_it_was_stored(store):
    fields = {"session_id": "s", "user_id": "u", "metadata": b'{"a":1}', "request": b"\0\xff", "created": 1.25}
    assert await store.create(row(status="queued", managed=True, **fields), own=False, entries=entries(1, 2)) is None
    found = await store.get("r")
    assert found == row(status="queued", managed=True, position=found.position, **fields)
    assert await store.read("r") == entries(1, 2)
    assert (await store.session("s")).user_id == "u"
    assert (await store.get("other"), await store.read("other"), await store.session("other")) == (None, [], None)


@run_async
async def test_of_many_creators_of_one_id_exactly_one_owns_it(store):
    made = await asyncio.gather(*(store.create(row(request=b"%d" % n), own=True) for n in range(10)))
    (lease,) = [one for one in made if not isinstance(one, RunRow)]
    assert (lease.row.epoch, lease.row.alive) == (1, True)
    assert [one for one in made if one is not lease] == [lease.row] * 9


@pytest.mark.parametrize("intruder", ["eve", None])
@run_async
async def test_another_users_session_is_not_found_and_nothing_is_added(store, intruder):
    await finish(store, "first", session_id="s", user_id="ada")
    with pytest.raises(NotFoundError):
        await store.create(row(session_id="s", user_id=intruder), own=True, entries=entries(1))
    assert await store.get("r") is None


@run_async
async def test_entries_are_read_in_order_and_in_pages(store):
    lease = await store.create(row(), own=True)
    for seq in range(1, 50):
        lease.append(entries(seq))
        await asyncio.sleep(0)
    await write(lease, [Entry(50, b"\0\xff" * 500_000)])
    assert await store.read("r") == [*entries(*range(1, 50)), Entry(50, b"\0\xff" * 500_000)]
    assert await store.read("r", after=10, limit=3) == entries(11, 12, 13)
    assert await store.read("r", after=10**30) == await store.read("r", limit=0) == []


@run_async
async def test_deltas_reach_watchers_in_order_and_are_not_stored(store):
    lease = await store.create(row(session_id="s"), own=True)
    sent = [Entry(seq, b"x", durable=seq % 3 == 0) for seq in range(1, 31)]
    seen, session_news = [], []
    with store.hub.watch(run_topic("r"), seen.append), store.hub.watch(session_topic("s"), session_news.append):
        for entry in sent[:-2]:
            lease.append([entry])
            await asyncio.sleep(0)
        await lease.release(Ending(status="paused", entries=sent[-2:]))
    assert [entry for batch in seen for entry in batch] == sent
    assert not seen[-1] and session_news
    assert await store.read("r") == sent[2::3]


@run_async
async def test_a_release_stores_its_ending_and_keeps_what_it_leaves_out(store):
    lease = await store.create(row(request=b"asked", managed=True), own=True)
    await lease.release(Ending(status="paused", outcome=b"waiting"))
    found = await store.get("r")
    assert (found.status, found.outcome, found.request) == ("paused", b"waiting", b"asked")
    assert found.managed and found.updated > 0 and not found.alive and not found.closed

    await (await store.claim("r")).release(Ending(status="completed", request=b"new", managed=False, close=True))
    found = await store.get("r")
    assert (found.outcome, found.request, found.managed, found.closed) == (b"waiting", b"new", False, True)


@run_async
async def test_a_living_run_is_claimed_only_by_force_and_its_old_owner_is_fenced(store):
    old, signals = await store.create(row(session_id="s"), own=True), []
    old.listen(signals.append)
    with pytest.raises(BusyError):
        await store.claim("r")
    with pytest.raises(NotFoundError):
        await store.claim("other", force=True)
    new = await store.claim("r", force=True)
    assert new.row.epoch == 2
    await until(lambda: signals == [LOST])
    for stale in (old.take_turn, lambda: write(old, entries(1)), lambda: old.release(Ending(status="failed"))):
        with pytest.raises(BusyError):
            await stale()
    await write(new, entries(2))
    found = await store.get("r")
    assert (found.alive, found.status, await store.read("r")) == (True, "running", entries(2))


@run_async
async def test_a_stale_owner_cannot_write_to_a_new_run_with_the_same_id(store):
    old = await store.create(row(), own=True)
    await (await store.claim("r", force=True)).release(Ending(status="cancelled", close=True))
    await store.delete(run_id="r")
    new = await store.create(row(), own=True)
    with pytest.raises(BusyError):
        await write(old, entries(1))
    assert await store.read("r") == [] and new.row.epoch == old.row.epoch


@pytest.mark.parametrize(
    ("fields", "stored"),
    [
        ({"status": "paused"}, "running"),
        ({"status": "queued"}, "running"),
        ({"status": "queued", "session_id": "s"}, "queued"),
        ({"status": "completed", "closed": True}, "completed"),
    ],
)
@run_async
async def test_a_claim_sets_the_status_unless_the_run_is_closed_or_awaits_its_turn(store, fields, stored):
    await store.create(row(**fields), own=False)
    lease = await store.claim("r", status="running")
    assert (lease.row.status, (await store.get("r")).status) == (fields["status"], stored)


@run_async
async def test_runs_take_their_turns_in_order_of_creation(store):
    queued = {"session_id": "s", "status": "queued"}
    await store.create(row("abandoned", **queued), own=False)
    await store.create(row("a", managed=True, **queued), own=False)
    b, c = [await store.create(row(name, **queued), own=True) for name in "bc"]
    assert (await c.take_turn()).run_id == "a"

    a = await store.claim("a")
    assert (await a.take_turn()).open_run == (await a.take_turn()).open_run == "a"
    assert (await store.get("a")).status == "running"
    await a.release(Ending(status="paused"))
    blocker = await b.take_turn()
    assert (blocker.run_id, blocker.status, blocker.alive) == ("a", "paused", False)

    await (await store.claim("a")).release(Ending(status="completed", close=True, turn=b"said"))
    assert (await c.take_turn()).run_id == "b"
    session = await b.take_turn()
    assert (session.open_run, session.turns) == ("b", 1)

    await c.release(Ending(status="cancelled", close=True, turn=b"never had the session"))
    assert await store.session("s") == session


@run_async
async def test_turns_come_with_their_journals_and_outlive_their_runs(store):
    for name in "abc":
        await finish(store, name, session_id="s", turn=name.encode())
    before = await store.session("s")
    assert await store.delete(run_id="b") == 1
    await finish(store, "b")  # the same id, but no part of the session
    (turn, run, journal), kept = await store.turns("s", 1)
    assert (turn.data, run, journal) == (b"b", None, [])
    assert kept == (Turn("c", b"c"), await store.get("c"), entries(1))
    assert await store.turns("s", 2, journals=False) == [(Turn("c", b"c"), None, [])]
    after = await store.session("s")
    assert after.turns == 3 and after.revision != before.revision
    assert await store.turns("other") == []


@run_async
async def test_signals_reach_the_present_owner_and_the_next_once_each(store):
    await store.signal("unknown", b"ignored")
    await store.create(row(), own=False)
    await store.signal("r", b"old")
    lease, first, second, third = await store.claim("r"), [], [], []
    lease.listen(first.append)
    for data in (b"new", b"new"):
        await store.signal("r", data)
    await until(lambda: len(first) == 3)
    await lease.release(Ending(status="paused"))

    lease = await store.claim("r")
    lease.listen(second.append)
    await lease.release(Ending(status="cancelled", close=True))
    await store.signal("r", b"too late")
    (await store.claim("r")).listen(third.append)
    assert first == second == [b"old", b"new", b"new"] and third == []


@run_async
async def test_runs_are_filtered_and_paged_newest_first(store):
    await store.create(row("a", user_id="u", metadata=b'{"n":1,"deep":{"x":[1,null],"y":2}}', updated=1), own=False)
    await store.create(row("b", session_id="s", status="paused", metadata=b'{"n":"1","no":null}', updated=2), own=False)
    await store.create(row("c", member="other", status="completed", managed=True, updated=3), own=False)
    await (await store.create(row("alias"), own=True)).release(Ending(status="completed", alias="b", close=True))
    assert await ids(store) == ["c", "b", "a"]
    assert await ids(store, 1, before=(await store.get("c")).position) == ["b"]
    assert await ids(store, user_id="u") == await ids(store, updated_before=2.0) == ["a"]
    assert await ids(store, session_id="s") == await ids(store, statuses=["paused", "queued"]) == ["b"]
    assert await ids(store, member="other") == await ids(store, managed=True) == ["c"]
    assert await ids(store, managed=False, statuses=["running", "completed"]) == ["a"]
    assert await ids(store, metadata={"n": 1.0, "deep": {"y": 2, "x": [1, None]}}) == ["a"]
    assert await ids(store, metadata={"n": "1"}) == await ids(store, metadata={"no": None}) == ["b"]
    assert await ids(store, metadata={"deep": {"y": 2}}) == await ids(store, statuses=[]) == []
    assert await ids(store, metadata={}) == ["c", "b", "a"]


@run_async
async def test_any_text_serves_as_an_id_a_name_or_metadata(store):
    for text in AWKWARD:
        metadata = json.dumps({text: text}).encode()
        await finish(store, text, member=text, session_id=text, user_id=text, metadata=metadata)
    for text in AWKWARD:
        (found,) = await store.runs(RunFilter(user_id=text, session_id=text, member=text), 10)
        assert (found.run_id, found.member, found.session_id, found.user_id) == (text,) * 4
        assert text in await ids(store, metadata=json.loads(found.metadata))
        assert await store.turns(text) == [(Turn(text, b""), found, entries(1))]
        assert (await store.session(text)).user_id == text
        assert await store.delete(user_id=text) == 1


@run_async
async def test_deleting_a_run_takes_its_aliases_and_frees_its_session(store):
    lease = await store.create(row(session_id="s"), own=True, entries=entries(1))
    await lease.take_turn()
    await lease.release(Ending(status="paused"))
    alias = await store.create(row("alias", session_id="s"), own=True)
    await alias.release(Ending(status="completed", alias="r", close=True))
    assert (await store.get("alias")).alias == "r"
    assert await store.delete(run_id="r") == 1
    assert (await store.get("r"), await store.get("alias"), await store.read("r")) == (None, None, [])
    assert (await store.session("s")).open_run is None
    assert await store.delete(run_id="r") == 0


@run_async
async def test_deleting_a_session_or_a_user_is_all_or_nothing(store):
    for run_id, session_id, user_id in [("a", "s", "u"), ("b", "t", "u"), ("c", None, "u"), ("d", "v", "other")]:
        await finish(store, run_id, session_id=session_id, user_id=user_id)
    living = await store.create(row(session_id="s", user_id="u"), own=True)
    for which in ({"run_id": "r"}, {"session_id": "s"}, {"user_id": "u"}):
        with pytest.raises(BusyError):
            await store.delete(**which)
    assert len(await ids(store)) == 5 and len(await store.turns("s")) == 1

    await living.release(Ending(status="failed"))
    assert await store.delete(session_id="s") == 2
    assert await store.delete(user_id="u") == 2
    assert await ids(store) == ["d"]
    assert (await store.session("s"), await store.session("t"), await store.turns("t")) == (None, None, [])
    assert len(await store.turns("v")) == 1


def test_one_store_serves_many_threads_and_event_loops(store):
    async def work(n):
        await asyncio.gather(*(finish(store, f"{n}-{m}", session_id=f"{n}-{m}") for m in range(10)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: asyncio.run(work(n)), range(8)))
    assert len(asyncio.run(ids(store, statuses=["completed"]))) == 80


@run_async
async def test_a_closed_store_opens_again(store):
    await finish(store, "a")
    await store.close()
    await store.close()
    await finish(store, "b")
    assert await ids(store) == ["b", "a"]
