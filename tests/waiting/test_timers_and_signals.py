import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import timedelta

import pytest

from retinue import Agent, BusyError, Caller, ConfigError, Context, PausedError, RunError, Runner, Usage, tool, workflow
from retinue.engine.service import management, waking
from retinue.testing import ScriptedModel, call, crash_test, replay

DAY = 86_400


@dataclass
class Payment:
    cents: int


@workflow
async def order(ctx, _):
    await ctx.sleep(timedelta(days=1))
    try:
        return (await ctx.receive("paid", timeout=DAY)).cents
    except TimeoutError:
        return "cancelled"


def test_a_timer_ends_at_its_first_time_however_often_the_run_is_resumed(opened, db, skip_ahead):
    runner = opened(order, db=db)
    paused = runner.run("go", tenant="acme", user_id="ada")
    with pytest.raises(PausedError, match=r"a timer that ends at .* Runner\.wake"):
        _ = paused.output
    skip_ahead(DAY - 60)
    assert (runner.wake(), runner.inbox(Caller("ada", tenant="acme"))) == ([], [])
    assert runner.resume(paused.run_id, tenant="acme").pending == paused.pending
    skip_ahead(61)
    assert [[(r.kind, r.name) for r in run.pending] for run in runner.wake()] == [[("signal", "paid")]]
    skip_ahead(DAY + 1)
    assert [run.output for run in runner.wake()] == ["cancelled"]
    assert replay(runner, paused.run_id, tenant="acme").output == "cancelled"


def test_a_signal_that_came_in_time_wins_over_its_timeout_however_late_the_wake(opened, db, skip_ahead):
    runner = opened(order, db=db)
    run = runner.run("go")
    skip_ahead(DAY + 1)
    runner.wake()
    assert [runner.signal(run.run_id, "paid", Payment(n), key="hook") for n in (5, 6)] == [True, False]
    skip_ahead(9 * DAY)
    assert [run.output for run in runner.wake()] == [5]
    assert replay(runner, run.run_id).output == 5
    with pytest.raises(ConfigError, match="has ended"):
        runner.signal(run.run_id, "paid")


def test_signals_are_received_once_and_in_order_by_branches_and_across_pauses(opened, db):
    @workflow
    async def collect(ctx, _):
        first = await asyncio.gather(ctx.receive("n"), ctx.receive("n"), ctx.receive("other"))
        return [sorted(first[:2]), first[2], await ctx.receive("n")]

    runner = opened(collect, db=db)
    run = runner.run("go")
    for name, value in [("n", 1), ("unwanted", 0), ("other", "x"), ("n", 2), ("n", 3)]:
        runner.signal(run.run_id, name, value)
        assert len(runner.wake()) == (name != "unwanted")
    assert runner.get(run.run_id).output == [[1, 2], "x", 3]


def test_a_timer_and_a_signal_end_their_waits_while_another_branch_is_working(opened, db):
    listening, heard = threading.Event(), asyncio.Event()

    @workflow
    async def flow(ctx, _):
        async def listen():
            await ctx.sleep(0.01)
            asyncio.get_running_loop().call_later(0.05, listening.set)
            value = await ctx.receive("go")
            heard.set()
            return value

        return (await asyncio.gather(listen(), ctx.step(heard.wait)))[0]

    runner = opened(flow, db=db)
    run = runner.start("go")
    assert listening.wait(60)
    runner.signal(run.run_id, "go", "now")
    assert runner.wait(run.run_id).output == "now"
    assert not any(event.type == "run_paused" for event in runner.events(run.run_id))


def test_of_many_wakers_one_gets_each_run(opened, shared_db, skip_ahead):
    rang = []

    @workflow
    async def alarm(ctx, name):
        await ctx.sleep(60)
        await ctx.step(rang.append, name)

    runners = [opened(alarm, db=shared_db) for _ in range(3)]
    names = [runners[0].run(str(n)).input for n in range(12)]
    skip_ahead(61)
    with ThreadPoolExecutor() as pool:
        assert sum(map(len, pool.map(Runner.wake, runners))) == 12
    assert sorted(rang) == sorted(names)


def test_a_chat_message_is_never_a_signal_but_can_answer_a_question_beside_one(opened):
    @workflow
    async def flow(ctx, _):
        return await asyncio.gather(ctx.receive("paid"), ctx.ask("Gift wrap?"))

    runner = opened(flow)
    run = runner.run("go", session_id="s")
    waiting = runner.run("Yes", session_id="s")
    with pytest.raises(BusyError, match="the signal 'paid'"):
        runner.run("I paid", session_id="s")
    with pytest.raises(ConfigError, match="takes no answer"):
        runner.resume(run.run_id, answers={waiting.pending[0].id: "I paid"})
    runner.signal(run.run_id, "paid", 5)
    assert runner.wake()[0].output == [5, "Yes"]


def test_an_approval_expires_and_a_late_answer_is_refused(opened, db, skip_ahead):
    paid = []

    @tool(requires_approval=True, expires=timedelta(hours=1))
    def refund() -> None:
        """Give money back."""
        paid.append(1)

    model = ScriptedModel(call("refund"), lambda request: request.messages[-1].text)
    runner = opened(Agent(name="a", tools=[refund], model=model), db=db)
    paused = runner.run("go")
    skip_ahead(3601)
    for _ in range(2):
        with pytest.raises(ConfigError, match="expired"):
            runner.resume(paused.run_id, answers={paused.pending[0].id: True})
        runner.wake()
    assert (runner.get(paused.run_id).output, paid) == ("This call was not run: nobody approved it in time.", [])
    assert replay(runner, paused.run_id).status == "completed"


def test_a_question_in_a_tool_expires_with_a_timeout_error(opened, skip_ahead):
    async def confirm(ctx: Context) -> str:
        """Ask first."""
        return await ctx.ask("Sure?", expires=5)

    runner = opened(Agent(name="a", tools=[confirm], model=ScriptedModel(call("confirm"))))
    runner.run("go")
    skip_ahead(6)
    assert isinstance(runner.wake()[0].error.__cause__, TimeoutError)


def test_a_run_that_needs_dependencies_stays_due_until_it_gets_them(opened, skip_ahead, caplog):
    runner = opened(order)
    runner.run("go", dependencies={"bank": object()})
    skip_ahead(DAY + 1)
    assert runner.wake() == [] and "'bank'" in caplog.text
    assert len(runner.wake(dependencies={"bank": object()})) == 1


def test_crash_test_ends_timers_at_once_and_asks_for_signals():
    assert crash_test(Runner(order), "go", answer=lambda request: Payment(len(request.name))) > 4


@pytest.mark.parametrize("duration", [-1, timedelta(seconds=-1), float("nan"), float("inf"), "5", True, None])
def test_a_wrong_duration_is_refused(duration):
    @workflow
    async def flow(ctx, _):
        await ctx.sleep(duration)

    with pytest.raises(RunError, match="takes seconds or a timedelta"):
        flow.run("go")


def test_a_signal_that_is_wrong_too_large_or_one_too_many_is_not_stored(opened, monkeypatch):
    monkeypatch.setattr(management, "MAX_MAIL", 1)
    runner = opened(order)
    run = runner.run("go")
    for name, value, problem in [
        ("", 1, "name is text"),
        ("a", object(), "cannot be stored"),
        ("a", "x" * 10**6, "limit"),
    ]:
        with pytest.raises(ConfigError, match=problem):
            runner.signal(run.run_id, name, value)
    assert runner.signal(run.run_id, "a")
    with pytest.raises(ConfigError, match="limit of 1 signals"):
        runner.signal(run.run_id, "a")


def test_runs_that_cannot_be_woken_do_not_hold_up_those_behind_them(opened, skip_ahead, monkeypatch):
    monkeypatch.setattr(waking, "AT_ONCE", 2)
    runner = opened(order)
    for _ in range(5):
        runner.run("go", dependencies={"bank": object()})
    last = runner.run("go")
    skip_ahead(DAY + 1)
    assert [run.run_id for run in runner.wake()] == [last.run_id]


def test_a_duration_or_a_count_may_come_from_the_state(opened, db, skip_ahead):
    @workflow
    async def pause(ctx, _):
        ctx.add_usage(Usage(input_tokens=ctx.state["tokens"]))
        await ctx.sleep(ctx.state["backoff"])

    @workflow
    async def top(ctx, _):
        ctx.state.update(backoff=90.5, tokens=7)
        await ctx.call(pause, "go")

    runner = opened(top, db=db)
    assert runner.run("go").usage.input_tokens == 7
    skip_ahead(91)
    assert [run.status for run in runner.wake()] == ["completed"]
