"""What a store keeps apart for each tenant, and how its runs are found."""

import pytest
from storage.support import entries, finish, row, run_async

from retinue import NotFoundError
from retinue.core.jsonio import dumps
from retinue.stores.base import Ending, RunFilter, Waits
from retinue.stores.evaluations import EvaluationRecords
from retinue.stores.keys import key_of
from retinue.stores.rows import Backlog, Feedback
from retinue.stores.sql.columns import pack_key


async def ids(store, limit=50, **where):
    return [found.run_id for found in await store.runs(RunFilter(**where), limit)]


@pytest.mark.parametrize("name", ["r", "é\0\ud800", "r" * 91, "r" * 3000], ids=["plain", "odd", "near limit", "long"])
@run_async
async def test_the_same_ids_in_each_tenant_are_different_things(store, name):
    tenants = [None, "acme", "acm", "4:acme/", "\\@é"]
    for tenant in tenants:
        await finish(store, name, tenant=tenant, session_id=name, user_id=name, turn=repr(tenant).encode())
    for tenant in tenants:
        key = key_of(name, tenant)
        found, session = await store.get(key), await store.session(key)
        assert (found.tenant, found.run_id, found.session_id, found.user_id) == (tenant, name, name, name)
        assert (session.tenant, session.session_id, session.turns) == (tenant, name, 1)
        ((turn, run, journal),) = await store.turns(key)
        assert (turn.data, turn.run_id, run.tenant, journal) == (repr(tenant).encode(), name, tenant, entries(1))
        assert await ids(store, tenant=tenant) == await ids(store, tenant=tenant, session_id=name) == [name]
    assert len(await ids(store, all_tenants=True, user_id=name)) == len(tenants)
    assert await store.get(pack_key(("acme", name))) is None

    for tenant, by in zip(tenants, ["user_id", "user_id", "session_id", "run_id"], strict=False):
        assert await store.delete(**{by: name}, tenant=tenant) == 1
    assert [found.tenant for found in await store.runs(RunFilter(all_tenants=True), 9)] == tenants[-1:]
    assert [await store.session(key_of(name, tenant)) is not None for tenant in tenants] == [False] * 3 + [True] * 2


@run_async
async def test_an_open_run_holds_only_its_own_tenants_session(store):
    first = await store.create(row("a", tenant="acme", session_id="s"), own=True)
    await first.take_turn()
    other = await store.create(row("a", tenant="bolt", session_id="s", user_id="u"), own=True)
    second = await store.create(row("b", tenant="acme", session_id="s"), own=True)
    assert (await other.take_turn()).tenant == "bolt"
    assert (await second.take_turn()).key == ("acme", "a")


@run_async
async def test_paused_runs_are_found_by_their_approvers_page_by_page(store):
    for name, tenant, roles in [("a", "acme", ["boss"]), ("b", "acme", ["cfo", "boss"]), ("c", "bolt", ["boss"])]:
        lease = await store.create(row(name, tenant=tenant), own=True)
        await lease.release(Ending(status="paused", waits=Waits(approvers=roles)))
    (newest,) = await store.runs(RunFilter(tenant="acme", approvers=["boss", "cfo"]), 1)
    assert newest.run_id == "b"
    assert await ids(store, tenant="acme", approvers=["boss", "cfo"], before=newest.position) == ["a"]
    assert await ids(store, approvers=["boss"]) == await ids(store, tenant="acme", approvers=[]) == []
    await (await store.claim(("acme", "b"))).release(Ending(status="paused", waits=Waits(approvers=["cfo"])))
    await (await store.claim(("acme", "a"))).release(Ending(status="failed"))
    assert await ids(store, tenant="acme", approvers=["boss"]) == []


@run_async
async def test_trials_are_listed_only_when_asked_for(store):
    await finish(store, "real")
    await finish(store, "tried", trial="nightly", forked_from="real")
    assert (await ids(store), await ids(store, trial="nightly")) == (["real"], ["tried"])
    assert await ids(store, all_trials=True) == ["tried", "real"]
    assert (await store.get("tried")).forked_from == "real"


@run_async
async def test_runs_are_found_by_their_latest_feedback(store):
    for name in "abcd":
        await finish(store, name)
    for name, score in [("a", 1), ("a", 0), ("b", 1), ("c", None)]:
        await store.set_feedback(name, Feedback(score=score, comment="so\0so", by="ada"))
    assert (await store.get("a")).feedback == Feedback(score=0, comment="so\0so", by="ada")
    assert (await ids(store, max_score=0.5), await ids(store, min_score=0.5)) == (["a"], ["b"])
    assert (await ids(store, has_feedback=True), await ids(store, has_feedback=False)) == (["c", "b", "a"], ["d"])
    with pytest.raises(NotFoundError):
        await store.set_feedback(("acme", "a"), Feedback(score=1))


@run_async
async def test_a_search_reads_the_id_and_the_input_as_text(store):
    inputs = {"Order-7": "Where is my CAFÉ order?", "b": {"note": ['100% "sure"\n']}, "c": "返金して", "d": 4200}
    for name, given in inputs.items():
        await finish(store, name, request=dumps({"kind": "agent", "input": given}))
    wanted = {"order-7": ["Order-7"], "my café": ["Order-7"], '% "sure"\n': ["b"], "返金": ["c"], "420": ["d"]}
    for text, expected in {**wanted, "agent": [], "_": [], "'\0": []}.items():
        assert await ids(store, text=text) == expected


@run_async
async def test_only_the_last_journals_of_a_session_are_read(store):
    for name in "abcd":
        await finish(store, name, session_id="s")
    for skip, last, expected in [(0, 2, [0, 0, 1, 1]), (1, 1, [0, 0, 1]), (2, 5, [1, 1]), (3, 0, [0])]:
        assert [len(journal) for _, _, journal in await store.turns("s", skip, last=last)] == expected


@run_async
async def test_evaluations_keep_their_records_by_name(store):
    records = EvaluationRecords(store)
    for name, item, data in [("é", "x" * 3000, b"1"), ("é", "x" * 3000, b"2"), ("b", "k", b"3")]:
        await records.put(name, item, data)
    await (theirs := EvaluationRecords(store, "acme")).put("b", "k", b"4", "ada")
    assert (await records.of_each("k"), await records.items("é")) == ([b"3"], {"x" * 3000: b"2"})
    await records.remove("é")
    await store.delete(user_id="ada")
    assert (await records.items("é"), await theirs.items("b")) == ({}, {"k": b"4"})
    await store.delete(user_id="ada", tenant="acme")
    assert (await records.items("b"), await theirs.items("b")) == ({"k": b"3"}, {})


@run_async
async def test_a_read_stops_at_the_entry_that_reaches_its_size(store):
    await store.create(row(), own=False, entries=entries(1, 2, 3, 4))  # of 7 bytes each
    assert [len(await store.read("r", 1, max_bytes=size)) for size in (1, 7, 8, 99)] == [1, 1, 2, 3]


@run_async
async def test_unfinished_runs_are_counted_across_tenants(store):
    await finish(store, "done")
    for name, fields in {"a": {"tenant": "acme"}, "b": {}, "c": {"trial": "nightly"}}.items():
        await store.create(row(name, status="paused", updated=ord(name), **fields), own=False)
    assert await store.unfinished() == [Backlog("m", "paused", 2, ord("a"))]
