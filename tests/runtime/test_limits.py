import asyncio
import itertools

import pytest
from runtime.support import CONTAINERS, agent, calling, endings, forever, team, using

from retinue import (
    Agent,
    ConfigError,
    ErrorPolicy,
    LimitError,
    Limits,
    Parallel,
    Pipeline,
    RunError,
    Runner,
    StuckError,
    tool,
    workflow,
)
from retinue.models import Price
from retinue.testing import ScriptedModel, call

TEN_CENTS_A_CALL = Price(input=5_000, output=10_000)


def runaway(name="runaway", price=None, **options):
    """An agent that never answers, and whose calls never repeat."""
    count = itertools.count()
    model = ScriptedModel(respond=lambda _: call("tick"), price=price)
    return Agent(name=name, model=model, tools=[tool(lambda: next(count), name="tick")], **options)


def test_usage_adds_up_through_the_tree_and_by_member(run):
    worker = using(tool(lambda: "x", name="look"))
    calls = [call("ask_worker", task="a"), call("ask_worker", task="b")]
    usage = run(team("boss", [worker], calls, "done")).usage
    assert (usage.model_calls, usage.input_tokens, usage.output_tokens, usage.total_tokens) == (6, 60, 30, 90)
    assert {name: own.model_calls for name, own in usage.by_member.items()} == {"boss": 2, "worker": 4}
    assert (usage.tool_calls, usage.cost, run.events[-1].usage.total_tokens) == (4, None, 90)


def test_a_failed_members_usage_still_counts():
    failing = agent("a", call("nothing"), ValueError("boom"))
    assert Parallel(name="p", members=[failing]).run("go", on_error="ignore").usage.total_tokens == 15


@pytest.mark.parametrize("kind", CONTAINERS)
@pytest.mark.parametrize(
    "policy", ["raise", "ignore", ErrorPolicy("report", retries=3)], ids=["raise", "ignore", "retry"]
)
def test_the_trees_cap_binds_children_and_cannot_be_contained(kind, policy):
    child = runaway(limits=Limits(model_calls=None))
    with pytest.raises(LimitError, match="model_calls=4"):
        CONTAINERS[kind](child, "top").run("go", limits=Limits(model_calls=4), on_error=policy)
    assert len(child.model.requests) == (3 if kind == "team" else 4)


def test_a_workflow_cannot_catch_the_trees_limit():
    @workflow
    async def stubborn(ctx, _):
        with pytest.raises(LimitError):
            await ctx.call(runaway(), "x")
        return "fine"

    with pytest.raises(LimitError):
        stubborn.run("go", limits=Limits(model_calls=2))


def test_call_counts_are_exact_under_parallel_work(run):
    members = [runaway(f"r{n}") for n in range(10)]
    with pytest.raises(LimitError):
        run(Parallel(name="p", members=members, on_error=ErrorPolicy(siblings="finish")), limits=Limits(model_calls=13))
    assert sum(len(member.model.requests) for member in members) == 13


def test_a_run_that_uses_exactly_its_limit_completes():
    limits = Limits(model_calls=2, tool_calls=1, tokens=30, depth=1, concurrency=1, repeats=1)
    assert using(tool(lambda: "x", name="look")).run("go", limits=limits).output == "x"


@pytest.mark.parametrize(
    ("limit", "calls"), [({"tool_calls": 2}, 3), ({"tokens": 40}, 3), ({"cost": 0.25}, 3), ({"model_calls": 0}, 0)]
)
def test_each_limit_stops_the_next_call(run, limit, calls):
    spender = runaway(price=TEN_CENTS_A_CALL)
    with pytest.raises(LimitError, match=next(iter(limit))):
        run(Pipeline(name="p", members=[spender]), limits=Limits(**limit))
    assert len(spender.model.requests) == calls
    assert run.events[-1].usage.cost == pytest.approx(0.1 * calls)


def test_a_cost_limit_needs_a_price_before_any_call():
    first = runaway("first", price=TEN_CENTS_A_CALL)
    with pytest.raises(ConfigError, match=r"'second'.*price"):
        Pipeline(name="p", members=[first, agent("second")]).run("go", limits=Limits(cost=1))
    assert not first.model.requests


def test_a_members_limit_is_contained_above_it_and_begins_afresh_in_each_run(run):
    capped = runaway(limits=Limits(model_calls=2))
    result = run(Pipeline(name="p", members=[capped, capped, agent("last", "ok")], on_error="report"))
    assert (result.output, len(capped.model.requests)) == ("ok", 4)
    assert [type(error) for error in result.errors] == [LimitError, LimitError]


def test_the_defaults_end_a_runaway_and_none_lifts_one():
    spender = runaway()
    with pytest.raises(LimitError, match="model_calls=200"):
        spender.run("go")
    with pytest.raises(LimitError, match="tool_calls=210"):
        Runner(spender, limits=Limits(model_calls=5, tool_calls=210)).run("go", limits=Limits(model_calls=None))


def test_seconds_interrupts_a_call(run):
    with pytest.raises(LimitError, match="seconds"):
        run(CONTAINERS["team"](using(forever), "boss"), limits=Limits(seconds=0.05), on_error="ignore")
    assert endings(run.events)[-1] == ("boss", "failed")


def test_a_members_seconds_can_be_contained():
    slow = using(forever, limits=Limits(seconds=0.01))
    result = Parallel(name="p", members=[slow, agent("quick", "ok")], on_error="ignore").run("go")
    assert (result.output, type(result.errors[0])) == ({"quick": "ok"}, LimitError)


@pytest.mark.parametrize(("limits", "depth"), [(None, 25), (Limits(depth=3), 3), (Limits(depth=60), 60)])
def test_depth_ends_a_recursion(limits, depth):
    reached = []

    @workflow
    async def again(ctx, input):
        reached.append(len(ctx.path))
        return await ctx.call(again, input)

    with pytest.raises(LimitError, match="depth"):
        again.run("go", limits=limits)
    assert max(reached) == depth


def test_concurrency_bounds_the_calls_in_flight_without_starving_delegations(run):
    active, most = [], []

    async def work():
        active.append(1)
        await asyncio.sleep(0.001)
        most.append(len(active))
        active.pop()

    worker = Agent(name="worker", tools=[work], model=calling(call("work"), call("work")))
    boss = team("boss", [worker], [call("ask_worker", task=str(n)) for n in range(5)], "done")
    assert (run(boss, limits=Limits(concurrency=2)).output, len(most)) == ("done", 10)
    assert max(most) <= 2


@pytest.mark.parametrize(("limits", "calls"), [(None, 6), (Limits(repeats=2), 3)])
def test_identical_calls_with_identical_results_are_named_and_stopped(limits, calls):
    model = ScriptedModel(respond=lambda _: call("poll"))
    with pytest.raises(StuckError, match=f"poll {calls} times"):
        Agent(name="a", model=model, tools=[tool(lambda: "same", name="poll")]).run("go", limits=limits)


def test_a_member_may_lift_repeats_for_its_own_polling():
    poller = agent("a", *[call("poll")] * 9, "ok", tools=[tool(lambda: 0, name="poll")], limits=Limits(repeats=None))
    assert Pipeline(name="p", members=[poller]).run("go").output == "ok"


def test_a_leader_that_keeps_asking_a_failing_member_is_stopped():
    boss = team("boss", [using(tool(lambda: 1 / 0, name="t"), on_error="raise")], *[call("ask_worker", task="x")] * 9)
    with pytest.raises(RunError, match="ask_worker 6 times"):
        boss.run("go", on_error="report")
