import asyncio
from collections import Counter

import pytest
from durable.support import KINDS, Gate, agent, approve, assert_valid, in_order, inside, payer, results, texts

from retinue import (
    ConfigError,
    Context,
    Deny,
    ErrorPolicy,
    Handoff,
    Limits,
    Outcome,
    Parallel,
    PausedError,
    RetinueError,
    RunError,
    ask_user,
    events,
    tool,
    workflow,
)
from retinue.testing import call


@pytest.mark.parametrize("kind", KINDS)
def test_an_approved_call_runs_once_and_nothing_above_it_starts_over(kind, make):
    paid, log = [], []
    clerk = agent(
        respond=in_order(call("pay", amount=5), "done", log=log.append), tools=[payer(paid, requires_approval=True)]
    )
    runner = make(inside(kind, clerk, log.append))
    paused = runner.run("go", session_id="s")
    [request] = paused.pending
    assert (request.kind, request.tool, request.arguments, paid) == ("approval", "pay", {"amount": 5}, [])
    with pytest.raises(PausedError, match=request.id):
        _ = paused.output
    assert runner.resume(paused.run_id).pending == runner.get(paused.run_id).pending == [request]
    result = approve(runner, paused)
    assert (result.status, paid, set(Counter(log).values())) == ("completed", [5], {1})
    assert result.usage.model_calls == len(log)
    assert approve(runner, paused).output == result.output
    assert paid == [5]
    assert results(runner.history("s")).count("paid 5") == (kind in ("agent", "handoff"))
    assert_valid(runner.history("s"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_question_is_asked_from_any_kind_of_member(kind, make):
    clerk = agent(call("ask_user", question="Which?"), "done", tools=[ask_user])
    runner = make(inside(kind, clerk))
    paused = runner.run("go")
    assert [(r.kind, r.question) for r in paused.pending] == [("question", "Which?")]
    assert approve(runner, paused, "the red one").status == "completed"
    assert results(clerk.model.requests[-1].messages) == ["the red one"]


def test_the_ungated_one_of_two_calls_is_not_repeated(make):
    paid = []
    pay = payer(paid, requires_approval=lambda amount: amount > 10)
    clerk = agent([call("pay", amount=50), call("pay", amount=1)], "done", tools=[pay])
    runner = make(clerk)
    paused = runner.run("go")
    assert paid == [1]
    approve(runner, paused)
    assert paid == [1, 50]
    assert results(clerk.model.requests[-1].messages) == ["paid 50", "paid 1"]


def test_answers_may_come_one_at_a_time_and_be_repeated(make):
    paid = []
    clerk = agent([call("pay", amount=n) for n in (1, 2, 3)], "done", tools=[payer(paid, requires_approval=True)])
    runner = make(clerk)
    paused = runner.run("go")
    one, two, three = paused.pending
    assert runner.resume(paused.run_id, answers={two.id: True}).pending == [one, three]
    with pytest.raises(ConfigError, match="different answer"):
        runner.resume(paused.run_id, answers={two.id: False})
    runner.resume(paused.run_id, answers={one.id: False, two.id: True, three.id: Deny("too much")})
    denied, done, refused = results(clerk.model.requests[-1].messages)
    assert ("denied" in denied, done, "too much" in refused, paid) == (True, "paid 2", True, [2])


@pytest.mark.parametrize("wrong", ["yes", 1, None, Outcome("paid"), object()], ids=lambda value: type(value).__name__)
def test_one_wrong_answer_stores_none_of_them(wrong, make):
    paid = []
    runner = make(agent([call("pay", amount=1), call("pay", amount=2)], tools=[payer(paid, requires_approval=True)]))
    paused = runner.run("go")
    one, two = paused.pending
    with pytest.raises(ConfigError, match="takes True, False or Deny"):
        runner.resume(paused.run_id, answers={one.id: True, two.id: wrong})
    with pytest.raises(ConfigError, match="no request 'nope'"):
        runner.resume(paused.run_id, answers={one.id: True, "nope": True})
    assert (runner.get(paused.run_id).status, runner.resume(paused.run_id).pending, paid) == ("paused", [one, two], [])


def test_an_approval_binds_the_arguments_that_were_shown_and_covers_one_call(make):
    paid = []
    runner = make(agent(call("pay", amount=5), call("pay", amount=5), tools=[payer(paid, requires_approval=True)]))
    paused = runner.run("go")
    paused.pending[0].arguments["amount"] = 500
    again = approve(runner, paused)
    assert (paid, again.status) == ([5], "paused")
    assert again.pending[0].id != paused.pending[0].id


def test_a_pending_approval_stays_when_the_tool_no_longer_needs_one(opened, file):
    paid = []
    paused = opened(agent(call("pay", amount=5), tools=[payer(paid, requires_approval=True)]), db=file).run("go")
    assert opened(agent(tools=[payer(paid)]), db=file).resume(paused.run_id).pending == paused.pending
    assert paid == []


def test_a_pause_waits_for_a_sibling_that_is_working(make):
    gate = Gate()
    slow = agent(call("work"), "slow done", name="slow", tools=[gate.tool()])
    asker = agent(call("ask_user", question="Well?"), "asked", tools=[ask_user])
    runner = make(Parallel(name="both", members=[asker, slow]))
    run_id = runner.start("go").run_id
    next(event for event in runner.follow(run_id) if isinstance(event, events.InputRequestedEvent))
    gate.reached()
    assert runner.get(run_id).status == "running"
    gate.open()
    assert approve(runner, runner.wait(run_id), "yes").output == {"clerk": "asked", "slow": "slow done"}


def test_a_handoff_that_asks_the_user_goes_on_with_the_reply(make):
    clerk = agent("Which order?", call("finish", answer="Refunded."))
    runner = make(Handoff(name="desk", members=[clerk], on_answer="ask_user"))
    assert runner.run("refund", session_id="s").pending[0].question == "Which order?"
    assert runner.run("A17", session_id="s").output == "Refunded."
    assert texts(runner.history("s")) == ["refund", "Which order?", "A17", "Refunded."]


async def gathered(*jobs):
    return await asyncio.gather(*jobs)


async def gathered_with_exceptions(*jobs):
    return await asyncio.gather(*jobs, return_exceptions=True)


async def grouped(*jobs):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(job) for job in jobs]
    return [task.result() for task in tasks]


async def waited(*jobs):
    tasks = [asyncio.create_task(job) for job in jobs]
    await asyncio.wait(tasks)
    return [task.result() for task in tasks]


@pytest.mark.parametrize("together", [gathered, gathered_with_exceptions, grouped, waited])
def test_a_workflows_own_tasks_pause_together_and_repeat_nothing(together, make):
    done = []

    @workflow
    async def flow(ctx, input):
        async def branch(name):
            await ctx.step(done.append, f"before {name}")
            reply = await ctx.ask(name)
            await ctx.step(done.append, f"after {name}")
            return reply

        async def dawdle():
            await asyncio.sleep(0.02)  # work between steps, which a pause must wait for
            return await ctx.step(done.append, "late")

        return (await together(branch("a"), branch("b"), dawdle()))[:2]

    runner = make(flow)
    paused = runner.run("go")
    ids = {request.question: request.id for request in paused.pending}
    assert sorted(done) == ["before a", "before b", "late"]
    assert [r.id for r in runner.resume(paused.run_id, answers={ids["b"]: "B"}).pending] == [ids["a"]]
    assert runner.resume(paused.run_id, answers={ids["a"]: "A"}).output == ["A", "B"]
    assert done[3:] == ["after b", "after a"]


def test_a_step_in_a_finally_runs_at_the_real_end_and_not_at_a_pause(make):
    done = []

    @workflow
    async def flow(ctx, input):
        await ctx.step(done.append, "lock")
        try:
            return await ctx.ask("Go on?")
        finally:
            await ctx.step(done.append, "unlock")

    runner = make(flow)
    paused = runner.run("go")
    assert done == ["lock"]
    assert approve(runner, paused, "yes").output == "yes"
    assert done == ["lock", "unlock"]


@pytest.mark.parametrize("reaction", ["return", "raise"])
def test_a_workflow_cannot_catch_a_pause(reaction, make):
    @workflow
    async def flow(ctx, input):
        try:
            return await ctx.ask("Go on?")
        except BaseException as error:
            ctx.state["caught"] = True
            if reaction == "raise":
                raise ValueError("wrapped") from error
            return "swallowed"

    runner = make(flow)
    paused = runner.run("go")
    result = approve(runner, paused, "yes")
    assert (paused.state, result.output, result.state) == ({}, "yes", {})


def test_the_same_question_twice_gets_two_answers(make):
    @workflow
    async def flow(ctx, input):
        return [await ctx.ask("Next?"), await ctx.ask("Next?")]

    runner = make(flow)
    assert approve(runner, approve(runner, runner.run("go"), "one"), {"n": 2}).output == ["one", {"n": 2}]


def test_a_tool_that_asks_is_not_in_doubt_and_its_steps_replay(make):
    done = []

    async def book(ctx: Context) -> str:
        """Book."""
        ctx.state["tries"] = ctx.state.get("tries", 0) + 1
        await ctx.step(done.append, "held")
        return await ctx.ask("Confirm?")

    runner = make(agent(call("book"), "booked", tools=[book]))
    result = approve(runner, runner.run("go"), "yes")
    assert (result.output, result.state, done) == ("booked", {"tries": 1}, ["held"])


def test_a_tool_that_was_cut_off_by_a_siblings_failure_is_in_doubt(make):
    gate, tries = Gate(), []

    def flaky() -> str:
        """Fails once."""
        gate.reached()
        tries.append(1)
        return str(1 / (len(tries) - 1))

    clerk = agent([call("work"), call("flaky")], "done", tools=[gate.tool(), flaky])
    runner = make(clerk)
    with pytest.raises(RunError) as failure:
        runner.run("go")
    paused = runner.resume(failure.value.run_id)
    assert [(r.kind, r.tool) for r in paused.pending] == [("in_doubt", "work")]
    assert approve(runner, paused, False).output == "done"
    unknown, second = results(clerk.model.requests[-1].messages)
    assert ("unknown" in unknown, second) == (True, "1.0")


def test_a_retry_of_an_approved_call_does_not_ask_again(make):
    keys = []

    @tool(requires_approval=True)
    def pay(ctx: Context) -> str:
        """Fails once."""
        keys.append(ctx.idempotency_key)
        return str(1 / (len(keys) - 1))

    runner = make(agent(call("pay"), "done", tools=[pay]), on_error=ErrorPolicy("raise", retries=1))
    assert approve(runner, runner.run("go")).output == "done"
    assert keys == keys[:1] * 2


def test_a_map_asks_for_every_item_within_its_concurrency(make):
    @workflow
    async def ask(ctx, input):
        return await ctx.ask(f"{input}?")

    @workflow
    async def flow(ctx, input):
        return await ctx.map(ask, ["a", "a", "b", "c", "d"], concurrency=2)

    runner = make(flow)
    result = runner.run("go")
    while result.status == "paused":
        assert len(result.pending) <= 2
        result = runner.resume(result.run_id, answers={result.pending[-1].id: result.pending[-1].question})
    assert result.output == ["a?", "a?", "b?", "c?", "d?"]


def test_a_task_that_wakes_just_as_the_tree_looks_idle_is_not_left_out():
    @workflow
    async def flow(ctx, delay):
        async def late():
            await asyncio.sleep(delay)
            return await ctx.ask("late")

        return await asyncio.gather(ctx.ask("early"), late())

    async def main():
        return [len((await flow.run_async((n % 30 + 1) * 1e-5)).pending) for n in range(300)]

    assert set(asyncio.run(main())) == {2}


def test_a_tool_that_timed_out_is_in_doubt(make):
    runner = make(agent(call("work"), "done", tools=[Gate().tool(timeout=0.01)]))
    with pytest.raises(RunError) as failure:
        runner.run("go")
    paused = runner.resume(failure.value.run_id)
    assert [request.kind for request in paused.pending] == ["in_doubt"]
    assert approve(runner, paused, Outcome("worked")).output == "done"


@pytest.mark.parametrize(("answer", "output"), [(True, "ran"), (Outcome("found"), "found"), (False, "unknown")])
def test_a_step_in_doubt_is_run_again_given_its_result_or_raises(answer, output, make):
    @workflow
    async def flow(ctx, input):
        try:
            return await ctx.step(str, "ran")
        except RetinueError as error:
            return str(error)

    runner = make(flow)
    run_id = runner.run("go").run_id
    started = next(event for event in runner.events(run_id) if isinstance(event, events.StepStartedEvent))
    paused = runner.fork(run_id, at=started.seq)
    assert paused.pending[0].arguments == {"args": ["ran"]}
    assert approve(runner, paused, answer).output.endswith(output)


def test_a_key_keeps_the_same_question_in_two_branches_apart(make):
    delays = [0, 0.01, 0.01, 0]  # the branches ask in the other order on the resume

    @workflow
    async def flow(ctx, input):
        async def branch(name):
            await asyncio.sleep(delays.pop(0))
            return await ctx.ask("OK?", key=name)

        return await asyncio.gather(branch("a"), branch("b"))

    runner = make(flow)
    paused = runner.run("go")
    first, second = paused.pending
    assert runner.resume(paused.run_id, answers={first.id: "A", second.id: "B"}).output == ["A", "B"]


def test_a_question_can_come_from_deeper_than_the_stack_would_go(make):
    @workflow
    async def descend(ctx, levels: int):
        return await ctx.call(descend, levels - 1) if levels else await ctx.ask("Anyone there?")

    runner = make(descend, limits=Limits(depth=None))
    assert approve(runner, runner.run(200), "yes").output == "yes"


def test_a_denial_after_the_run_has_ended_is_refused(make):
    runner = make(agent(call("pay", amount=1), "paid", tools=[payer([], requires_approval=True)]))
    paused = runner.run("go")
    assert [approve(runner, paused).output for _ in range(2)] == ["paid", "paid"]
    with pytest.raises(ConfigError, match="already has a different answer"):
        approve(runner, paused, False)
