import asyncio
import subprocess
import sys
import time
from datetime import UTC, date, datetime, timedelta

import pytest
from tenants.support import DOLLAR, HERS, answering, billing, calling, greeter

from retinue import (
    Agent,
    ConfigError,
    Context,
    Hooks,
    LimitError,
    Limits,
    ModelResponse,
    Parallel,
    Quota,
    RunError,
    Team,
    Usage,
    workflow,
)
from retinue.models import Price
from retinue.testing import ScriptedModel, call


def test_each_call_is_entered_once_through_pauses_forks_and_erasure(opened, db):
    runner = opened(billing([], hooks=[Hooks(after_model=lambda ctx, response: None)]), db=db)
    paused = runner.run("Refund me", **HERS)
    done = runner.resume(paused.run_id, answers=answering(paused), **HERS)
    runner.fork(done.run_id, at=runner.events(done.run_id, **HERS)[-1].seq, **HERS)
    runner.delete(done.run_id, **HERS)
    runner.prune(older_than=timedelta(0), tenant="acme")
    used = runner.usage(**HERS)
    assert (used.model_calls, used.total_tokens, used.cost) == (2, done.usage.total_tokens, 2)
    runner.delete(**HERS)
    assert (runner.usage(**HERS).cost, runner.usage(tenant="acme").cost) == (0, 2)


@pytest.mark.parametrize("hooked", [False, True])
def test_a_reply_that_was_paid_for_counts_though_it_was_unusable(opened, hooked):
    cut = ModelResponse(text="Hel", finish_reason="length", usage=Usage(input_tokens=10))
    hooks = [Hooks(after_model=lambda ctx, response: None)] * hooked
    runner = opened(Agent(name="desk", hooks=hooks, model=ScriptedModel(cut, "Hello.", price=DOLLAR)))
    with pytest.raises(RunError):
        runner.run("Hi", run_id="r")
    assert runner.resume("r").usage.cost == runner.usage().cost == 2


def test_a_hook_that_fails_or_answers_for_the_model_adds_no_call(opened):
    faults = [ValueError("not yet")]

    def after(ctx, response):
        if faults:
            raise faults.pop()

    def cached(ctx, request):
        return ModelResponse(text="Cached.") if request.messages[-1].text == "Again" else None

    runner = opened(greeter(hooks=[Hooks(before_model=cached, after_model=after)]))
    with pytest.raises(RunError):
        runner.run("Hi", run_id="r")
    assert (runner.resume("r").output, runner.run("Again").output, runner.usage().model_calls) == (
        "Hello.",
        "Cached.",
        1,
    )


def test_usage_is_split_and_keeps_each_calls_price_and_time(opened, file):
    team = Team(name="lead", members=[greeter()], model=calling(call("ask_desk", task="Greet")))
    opened(team, db=file).run("Hi", **HERS)
    between = datetime.now(UTC)
    dearer = Agent(name="desk", model=ScriptedModel("Hi", price=Price(input=500_000, output=0)))
    runner = opened(dearer, db=file)
    runner.run("Hi", tenant="bolt")

    def costs(*by):
        return {key: usage.cost for key, usage in runner.usage_by(by, all_tenants=True).items()}

    assert costs("tenant", "user", "member") == {
        ("acme", "ada", "desk"): 1,
        ("acme", "ada", "lead"): 2,
        ("bolt", None, "desk"): 5,
    }
    assert costs("model") == {("scripted:scripted",): 8}
    assert (between.date().isoformat(),) in costs("day")
    windows = [
        {"since": between},
        {"until": between.timestamp()},
        {"since": timedelta(hours=1)},
        {"until": date(2020, 1, 1)},
    ]
    assert [runner.usage(all_tenants=True, **window).cost for window in windows] == [5, 3, 8, 0]


def test_a_long_lived_runner_with_no_db_counts_every_call(opened):
    runner = opened(greeter())
    for _ in range(250):
        runner.run("Hi", tenant="acme")
    assert (runner.usage(tenant="acme").model_calls, runner.usage(tenant="acme").cost) == (250, 250)


def test_a_running_runs_usage_can_be_read(opened, file):
    @workflow
    async def job(ctx, text: str) -> float:
        await ctx.call(greeter(), text)
        return await ctx.step(look)

    async def look() -> float:
        return (await reader.get_async("r")).usage.cost

    reader = opened(db=file)
    assert opened(job, db=file).run("Hi", run_id="r").output == 1


@pytest.mark.parametrize("bound", [{"cost": 3}, {"tokens": 45}])
def test_a_quota_stops_one_tenant_in_mid_run_until_its_window_moves_on(opened, db, bound, monkeypatch):
    team = Team(name="lead", members=[greeter()], model=calling(call("ask_desk", task="Greet")), on_error="ignore")
    runner = opened(team, db=db, quota=Quota(**bound, per=timedelta(hours=2)))
    runner.run("Hi", **HERS)
    with pytest.raises(LimitError, match=r"'acme'.*quota.*2 hours"):
        runner.run("Hi", run_id="r", **HERS)
    assert (runner.run("Hi", tenant="bolt").output, runner.usage(tenant="acme").cost) == ("Hello.", 3)
    later = time.time() + 7201
    monkeypatch.setattr(time, "time", lambda: later)
    assert runner.resume("r", **HERS).output == "Hello."


def test_a_quota_of_runs_is_exact_across_runners_and_counts_no_resume(opened, shared_db):
    async def plan(tenant):
        return Quota(runs=3, per=3600) if tenant == "acme" else None

    async def main():
        runners = [opened(billing([]), db=shared_db, quota=plan) for _ in range(2)]
        tries = (runners[n % 2].run_async("Refund me", tenant="acme") for n in range(8))
        paused = [
            run for run in await asyncio.gather(*tries, return_exceptions=True) if not isinstance(run, LimitError)
        ]
        assert [run.status for run in paused] == ["paused"] * 3
        await runners[0].delete_async(paused[1].run_id, tenant="acme")
        with pytest.raises(LimitError):
            await runners[0].run_async("Refund me", tenant="acme")
        assert (await runners[1].resume_async(paused[0].run_id, answers=answering(paused[0]), tenant="acme")).output
        assert (await runners[0].run_async("Refund me", tenant="bolt")).status == "paused"

    asyncio.run(main())


def test_a_fork_counts_as_a_run_even_when_it_is_resumed(opened):
    runner = opened(billing([]), quota=Quota(runs=1))
    paused = runner.run("Refund me")
    with pytest.raises(LimitError) as refused:
        runner.fork(paused.run_id, at=runner.events(paused.run_id)[-1].seq)
    with pytest.raises(LimitError):
        runner.resume(refused.value.run_id)


def test_usage_that_a_tool_adds_is_entered_too(opened):
    def embed(ctx: Context) -> str:
        """Call a model of its own."""
        ctx.add_usage(Usage(input_tokens=30), provider="acme", model="embedder", price=DOLLAR)
        return "done"

    runner = opened(Agent(name="desk", tools=[embed], model=calling(call("embed"))))
    assert runner.run("Hi").usage.cost == runner.usage().cost == 5


def test_a_quota_leaves_a_run_that_it_stops_in_parallel_able_to_finish(opened, file):
    members = [Agent(name=name, model=ScriptedModel(respond=lambda _: "Hi", price=DOLLAR)) for name in "abc"]
    team = Parallel(name="all", members=members, limits=Limits(concurrency=1), on_error="report")
    with pytest.raises(LimitError):
        opened(team, db=file, quota=Quota(cost=2)).run("Go", run_id="r")
    assert opened(db=file).usage().cost == 2
    done = opened(team, db=file, quota=Quota(cost=3)).resume("r")
    assert (done.status, done.errors, done.usage.cost) == ("completed", [], 3)


@pytest.mark.parametrize("quota", [Quota(cost=1), lambda tenant: Quota(cost=1)], ids=["value", "function"])
def test_a_quota_of_cost_needs_a_price(opened, quota):
    model = ScriptedModel("Hello.")
    with pytest.raises((ConfigError, RunError), match="price"):
        opened(Agent(name="desk", model=model), quota=quota).run("Hi")
    assert model.requests == []


@pytest.mark.parametrize(
    "wrong",
    [
        {},
        {"cost": -1},
        {"tokens": 1.5},
        {"runs": True},
        {"cost": 1, "per": 0},
        {"cost": 1, "per": timedelta(-1)},
        {"cost": 1, "per": "1d"},
    ],
)
def test_a_wrong_quota_is_refused(wrong):
    with pytest.raises(ConfigError, match="Quota"):
        Quota(**wrong)


def test_wrong_options_for_usage_and_quotas_are_named(opened):
    runner = opened(greeter(), quota=lambda tenant: 5)
    for named, attempt in {
        "since": lambda: runner.usage(since="yesterday"),
        "until": lambda: runner.usage(until=float("nan")),
        "'model'": lambda: runner.usage_by(["models"]),
        "quota=": lambda: opened(greeter(), quota={"cost": 5}),
        "quota function": lambda: runner.run("Hi"),
    }.items():
        with pytest.raises((ConfigError, RunError), match=named):
            attempt()


def test_a_turn_with_no_quota_leaves_the_price_table_alone(file):
    program = f"""
import sys
from retinue import Agent, Runner
from retinue.testing import ScriptedModel
for db in (None, {file!r}):
    Runner(Agent(name="desk", model=ScriptedModel("Hello.")), db=db).run("Hi", tenant="acme")
    print([name in sys.modules for name in ("genai_prices", "retinue.stores.ledger", "sqlite3")])"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert printed.splitlines() == ["[False, False, False]", "[False, False, True]"]
