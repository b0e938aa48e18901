import asyncio
import contextlib
import inspect
from datetime import timedelta

import pytest
from tenants.support import ADA, HERS, answering, billing, calling, greeter

from retinue import Caller, ConfigError, Hooks, NotFoundError, Runner, Team, workflow
from retinue.engine.runner import service_of
from retinue.stores.retrieval.memories import Memories
from retinue.testing import call


def remembering(runner):
    """The runner, once Ada has the memory "m"."""
    asyncio.run(Memories(service_of(runner).store, **HERS).add("m", "secret", "r"))
    return runner


def scheduling(runner):
    """The runner, once Ada has the schedule "hers"."""
    runner.schedule("hers", "secret", cron="0 0 * * *", **HERS)
    return runner


def replaces_hers(runner, who):
    with contextlib.suppress(ConfigError):
        runner.schedule("hers", "mine", cron="0 0 * * *", **who)
        runner.unschedule("hers", **who)
    return [schedule.input for schedule in runner.schedules(**HERS)] != ["secret"]


def as_user(who):
    return {**who, "user_id": who["user_id"] or "ada"}


# Each call of Runner, aimed at Ada's run "r" in her session "s". It gives what it found of hers.
CALLS = {
    "run": lambda r, who: r.run("Hi", run_id="r", session_id="s", **who).input == "secret",
    "start": lambda r, who: r.wait(r.start("Hi", run_id="r", **who).run_id, **who).input == "secret",
    "resume": lambda r, who: r.resume("r", **who),
    "fork": lambda r, who: r.fork("r", at=1, **who),
    "get": lambda r, who: r.get("r", **who),
    "wait": lambda r, who: r.wait("r", **who),
    "runs": lambda r, who: r.runs(**who) + r.runs(session_id="s", **who) + r.runs(search="secret", **who),
    "history": lambda r, who: r.history("s", **who),
    "events": lambda r, who: r.events("r", **who),
    "follow": lambda r, who: list(r.follow("r", **who)),
    "send": lambda r, who: r.send("r", "Hi", **who),
    "cancel": lambda r, who: r.cancel("r", **who),
    "delete": lambda r, who: (who["user_id"] and r.delete(**who)) or r.delete("r", **who),
    "delete a session": lambda r, who: r.delete(session_id="s", **who),
    "prune": lambda r, who: who["tenant"] != "acme" and r.prune(older_than=timedelta(0), tenant=who["tenant"]),
    "inbox": lambda r, who: r.inbox(Caller(who["user_id"] or "ada", tenant=who["tenant"])),
    "resume as a caller": lambda r, who: r.resume("r", by=Caller(who["user_id"] or "ada", tenant=who["tenant"])),
    "signal": lambda r, who: r.signal("r", "paid", **who),
    "schedule": lambda r, who: replaces_hers(scheduling(r), who),
    "schedules": lambda r, who: [s for s in scheduling(r).schedules(**who) if s.input == "secret"],
    "unschedule": lambda r, who: scheduling(r).unschedule("hers", **who) is None,
    "feedback": lambda r, who: r.feedback("r", 0, **who),
    "usage": lambda r, who: r.usage(**who).model_calls,
    "usage_by": lambda r, who: r.usage_by(["member"], **who),
    "memories": lambda r, who: remembering(r).memories(**as_user(who)),
    "correct_memory": lambda r, who: remembering(r).correct_memory("m", "Changed.", **as_user(who)),
    "delete_memory": lambda r, who: remembering(r).delete_memory("m", **as_user(who)) is None,
}
# These name no tenant's run, session or user. They are for whoever operates the runner.
OPERATORS = {"check_open_runs", "wake", "close", "member", "subscribe", "unsubscribe"}

STRANGERS = {
    "another tenant": {"tenant": "bolt", "user_id": "ada"},
    "all of another tenant": {"tenant": "bolt", "user_id": None},
    "no tenant": {"tenant": None, "user_id": None},
    "another user": {"tenant": "acme", "user_id": "eve"},
}


def test_every_call_of_runner_is_in_the_walk():
    public = {name.removesuffix("_async") for name in dir(Runner) if not name.startswith("_")}
    assert public - OPERATORS == {name for name in CALLS if " " not in name}


def test_every_call_that_takes_a_user_takes_a_tenant():
    for name, method in inspect.getmembers(Runner, inspect.isfunction):
        parameters = inspect.signature(method).parameters
        assert "user_id" not in parameters or "tenant" in parameters, name


@pytest.mark.parametrize("stranger", STRANGERS.values(), ids=STRANGERS)
def test_no_call_finds_or_changes_what_is_anothers(opened, db, stranger):
    runner = opened(billing([]), db=db)
    done = runner.run("secret", run_id="done", **HERS)
    runner.cancel(done.run_id, **HERS)
    runner.run("secret", run_id="r", session_id="s", **HERS)

    def hers():
        return [run.to_dict() for run in runner.runs(**HERS)], runner.events("r", **HERS), runner.history("s", **HERS)

    before = hers()
    for name in sorted(CALLS, key=lambda name: name in ("run", "start")):  # those two make runs of the stranger's own
        try:
            found = CALLS[name](runner, stranger)
        except NotFoundError:
            found = None
        assert not found, name
        assert hers() == before, name


@pytest.mark.parametrize("name", [name for name in CALLS if name not in ("send", "prune")])
def test_each_call_of_the_walk_does_find_the_owners_run(opened, name):
    runner = opened(billing([]))
    runner.run("secret", run_id="r", session_id="s", **HERS)
    assert CALLS[name](runner, HERS)


def test_the_tenant_reaches_every_depth_and_outlasts_the_process(opened, shared_db):
    paid, seen = [], set()
    hooks = [Hooks(before_model=lambda ctx, request: seen.add(ctx.tenant))]
    team = Team(name="lead", members=[billing(paid)], hooks=hooks, model=calling(call("ask_billing", task="Pay")))
    with opened(team, db=shared_db).run("Refund me", stream=True, **HERS) as stream:
        seen |= {event.tenant for event in stream}
    runner = opened(team, db=shared_db)
    done = runner.resume(stream.run_id, answers=answering(stream.result), **HERS)
    fork = runner.fork(done.run_id, at=1, tenant="acme")
    seen |= {event.tenant for event in runner.events(done.run_id, tenant="acme")}
    assert (seen, paid, done.to_dict()["tenant"], fork.tenant) == ({"acme"}, [("acme", 900)], "acme", "acme")
    assert (done.closed, fork.closed, fork.forked_from) == (True, False, done.run_id)


def test_runs_with_one_id_in_two_tenants_go_at_once_and_are_steered_apart(opened, db):
    async def main():
        go, keys = asyncio.Event(), set()

        async def note(ctx) -> None:
            keys.add(ctx.idempotency_key)
            await go.wait()

        @workflow
        async def slow(ctx, text: str) -> str:
            await ctx.step(note, ctx)
            return text

        runner = opened(slow, db=db)
        for tenant in ("acme", "bolt", None):
            await runner.start_async(str(tenant), run_id="r", session_id="s", tenant=tenant)
        async for event in runner.follow_async("r", tenant="acme"):
            if event.type == "step_started":
                break
        assert (await runner.cancel_async("r", tenant="acme")).status == "cancelled"
        go.set()
        followed = [event async for event in runner.follow_async("r", tenant="bolt")]
        assert ({event.tenant for event in followed}, followed[-1].output) == ({"bolt"}, "bolt")
        assert (await runner.wait_async("r")).output == "None"
        assert len(keys) >= 2

    asyncio.run(main())


def test_each_tenants_session_keeps_its_own_history_and_its_own_question(opened, db):
    @workflow
    async def form(ctx, text: str) -> list[str]:
        ctx.state.setdefault("said", []).append(await ctx.ask("Name?"))
        return ctx.state["said"]

    runner = opened(form, db=db)
    for turn in range(2):
        for tenant in ("acme", "bolt"):
            runner.run("Hi", session_id="s", run_id=f"ask {turn}", tenant=tenant)
        for tenant in ("acme", "bolt"):
            assert runner.run(tenant, session_id="s", run_id=f"reply {turn}", tenant=tenant).output == [tenant] * (
                turn + 1
            )
    assert runner.get("reply 0", tenant="bolt").output == ["bolt"]


def test_all_tenants_are_listed_page_by_page_and_pruned_only_when_asked(opened, db):
    runner = opened(greeter(), db=db)
    for tenant in (None, "acme", "bolt"):
        runner.run("Hi", run_id="r", session_id="s", tenant=tenant)
    first = runner.runs(all_tenants=True, limit=2)
    assert [run.tenant for run in first + runner.runs(all_tenants=True, before=first[-1])] == ["bolt", "acme", None]
    assert len(runner.runs(all_tenants=True, session_id="s")) == 3
    assert [runner.prune(older_than=timedelta(0), **which) for which in ({}, {"all_tenants": True})] == [1, 2]


@pytest.mark.parametrize("tenant", ["", 7, ["acme"], "a" * 129])
def test_a_tenant_that_is_no_name_is_refused(opened, tenant):
    runner = opened(greeter())
    for attempt in (
        runner.runs,
        runner.usage,
        lambda **who: runner.run("Hi", **who),
        lambda **who: runner.get("r", **who),
    ):
        with pytest.raises(ConfigError, match="tenant"):
            attempt(tenant=tenant)
    assert runner.runs(all_tenants=True) == []


def test_options_that_disagree_on_the_tenant_are_refused(opened):
    runner = opened(greeter())
    with pytest.raises(ConfigError, match="all_tenants"):
        runner.runs(tenant="acme", all_tenants=True)
    with pytest.raises(ConfigError, match="tenant"):
        runner.resume("r", tenant="bolt", by=ADA)
    with pytest.raises(ConfigError, match="Caller"):
        runner.resume("r", by="ada")
    with pytest.raises(NotFoundError):
        runner.get(("acme", runner.run("Hi", tenant="acme").run_id))
