import asyncio
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from functools import partial

import pytest
from durable.support import KINDS, Gate, agent, approve, in_order, inside, payer, results

from retinue import (
    BusyError,
    ConfigError,
    Context,
    GroupChat,
    Hooks,
    LimitError,
    Limits,
    Loop,
    Parallel,
    Pipeline,
    ReplayError,
    RunError,
    Runner,
    StoreError,
    Team,
    ask_user,
    events,
    tool,
    workflow,
)
from retinue.testing import ScriptedModel, call, crash_test, replay


def failed(runner, input="go", **options):
    with pytest.raises(RunError) as failure:
        runner.run(input, **options)
    return failure.value.run_id


def fails_once(then=None):
    calls = []

    def function(*_):
        calls.append(1)
        if len(calls) == 1:
            raise ValueError("not yet")
        return then

    return function


@workflow
async def confirm(ctx, input):
    return await ctx.ask("Sure?")


@pytest.mark.parametrize("kind", KINDS)
def test_a_failed_run_resumes_at_the_step_that_failed(kind, make):
    paid, log = [], []
    clerk = agent(call("pay", amount=5), ConnectionError("down"), "done", tools=[payer(paid)])
    runner = make(inside(kind, clerk, log.append))
    run_id = failed(runner, session_id="s")
    stored = runner.get(run_id)
    assert (stored.status, stored.error.path[-1]) == ("failed", "clerk")
    last = runner.events(run_id)[-1].seq
    with runner.resume(run_id, stream=True) as stream:
        seen = list(stream)
    assert (stream.result.status, stream.result.error, paid) == ("completed", None, [5])
    assert all(count == 1 for count in Counter(log).values())
    assert seen[0].seq > last
    assert not [event for event in seen if getattr(event, "tool", None) == "pay"]


def test_state_is_neither_lost_nor_doubled(make):
    flaky = fails_once()

    def count(ctx: Context, name: str) -> str:
        """Count."""
        ctx.state["count"] = ctx.state.get("count", 0) + 1
        ctx.state.setdefault("names", []).append(name)
        return flaky() if name == "c" else name

    clerk = agent([call("count", name="a"), call("count", name="b")], call("count", name="c"), "done", tools=[count])

    @workflow
    async def flow(ctx, input):
        ctx.state["body"] = ctx.state.get("body", 0) + 1
        await ctx.ask("Begin?")
        await ctx.call(clerk, input)
        seen = ctx.state["count"]
        await ctx.ask("End?")
        return seen

    runner = make(flow)
    paused = runner.run("go", session_id="s")
    with pytest.raises(RunError):
        approve(runner, paused, "yes")
    assert runner.get(paused.run_id).state["count"] == 2
    result = approve(runner, runner.resume(paused.run_id), "yes")
    assert (result.output, result.state["body"], result.state["count"]) == (3, 1, 3)
    assert sorted(result.state["names"]) == ["a", "b", "c"]


@dataclass
class Quote:
    day: date
    prices: tuple[int, ...]


def test_a_value_is_the_same_on_a_replay_as_it_first_was(make):
    seen = []

    def quote() -> Quote:
        return Quote(date(2026, 1, 2), (1, 2))

    @workflow
    async def flow(ctx, input) -> Quote:
        seen.append((await ctx.step(quote), await ctx.step(lambda: {"pair": (1, 2), 3: b"x"})))
        await ctx.ask("Fine?")
        return seen[-1][0]

    runner = make(flow)
    result = approve(runner, runner.run("go"), "yes")
    assert seen[0] == seen[1]
    assert result.output == runner.get(result.run_id).output == quote()


def test_decisions_are_not_made_again(make):
    asked = []

    def decide(answer):
        return lambda _: asked.append(answer) or answer

    chat = GroupChat(name="chat", members=[agent("hi")], speaker=decide("clerk"), until=decide(True))

    @workflow
    async def second_round(ctx, input):
        return await ctx.ask("More?") if "result" in input else await ctx.call(chat, input)

    runner = make(Loop(name="loop", members=[second_round], until=lambda said: asked.append(said) or said == "no"))
    assert approve(runner, runner.run("go"), "no").output == "no"
    assert asked == ["clerk", True, "hi", "no"]


def test_a_contained_failure_stays_contained_and_is_listed_once(make):
    broken = agent(ValueError("broken"), name="broken")
    runner = make(Pipeline(name="line", members=[broken, confirm], on_error="ignore"))
    result = approve(runner, runner.run("go"), "yes")
    assert [error.path for error in result.errors] == [("line", "broken")]
    assert len(broken.model.requests) == 1


def test_a_workflow_that_caught_an_exception_takes_the_same_path_again(make):
    flaky = fails_once("fine")

    @workflow
    async def flow(ctx, input):
        try:
            path = await ctx.step(flaky)
        except ValueError as error:
            path = f"fallback: {error}"
        await ctx.ask("Go on?")
        return path

    runner = make(flow)
    assert approve(runner, runner.run("go"), "yes").output == "fallback: not yet"


def steps(*names, done):
    @workflow
    async def flow(ctx, input):
        for name in names:
            await (ctx.ask(name) if name.endswith("?") else ctx.step(done.append, name))
        return "end"

    return flow


@pytest.mark.parametrize(
    "changed", [("new", "a", "b", "ok?"), ("a", "B", "ok?"), ("a", "ok?", "z"), ("a", "b", "fine?"), ("a",)], ids=str
)
def test_changed_code_is_a_replay_error_before_any_effect_and_the_old_code_still_resumes(changed, opened, file):
    done = []
    runner = opened(steps("a", "b", "ok?", "z", done=done), db=file)
    paused = runner.run("go")
    with pytest.raises(ReplayError, match="no longer"):
        approve(opened(steps(*changed, done=done), db=file), paused, "yes")
    assert (done, runner.get(paused.run_id).status) == (["a", "b"], "paused")
    assert approve(runner, paused, "yes").output == "end"
    assert done == ["a", "b", "z"]


def test_a_mismatch_in_one_branch_stops_an_approved_call_in_another(opened, file):
    paid, done = [], []
    clerk = agent(call("pay", amount=5), tools=[payer(paid, requires_approval=True)])
    paused = opened(Parallel(name="p", members=[clerk, steps("a", "ok?", done=done)]), db=file).run("go")
    changed = opened(Parallel(name="p", members=[clerk, steps("b", "ok?", done=done)], on_error="ignore"), db=file)
    with pytest.raises(ReplayError):
        changed.resume(paused.run_id, answers={r.id: True for r in paused.pending if r.kind == "approval"})
    assert (paid, done) == ([], ["a"])


@pytest.mark.parametrize("change", ["no tool", "other root", "no member"])
def test_a_changed_team_is_a_replay_error(change, opened, file):
    paid = []

    def team(name="team", member="clerk", tools=()):
        clerk = agent(name=member, respond=in_order(call("pay", amount=5), "done"), tools=tools)
        return Team(name=name, members=[clerk], model=ScriptedModel(call("ask_clerk", task="pay")))

    pay = [payer(paid, requires_approval=True)]
    paused = opened(team(tools=pay), db=file).run("go")
    changed = {"no tool": team(), "other root": team("crew", tools=pay), "no member": team(member="x", tools=pay)}
    with pytest.raises(ReplayError):
        approve(opened(changed[change], db=file), paused)
    assert paid == []


def test_changed_instructions_and_later_steps_only_affect_what_is_new(opened, file):
    old = agent(call("ask_user", question="?"), instructions="old", tools=[ask_user])
    paused = opened(Pipeline(name="line", members=[old]), db=file).run("go")
    new = agent("answered", instructions="new", tools=[ask_user])
    result = approve(opened(Pipeline(name="line", members=[new, agent("extra")]), db=file), paused, "!")
    assert (result.output, [request.instructions for request in new.model.requests]) == ("extra", ["new"])


def test_a_key_lets_an_input_vary(make):
    done, ticks = [], iter(range(9))

    @workflow
    async def flow(ctx, input):
        await ctx.step(done.append, next(ticks), key="stamp")
        return await ctx.ask("Go on?")

    runner = make(flow)
    assert (approve(runner, runner.run("go"), "yes").output, done) == ("yes", [0])


def test_a_resume_needs_the_dependencies_that_the_run_was_given(make):
    runner = make(confirm)
    paused = runner.run("go", dependencies={"shop": object()})
    with pytest.raises(ConfigError, match="'shop'"):
        approve(runner, paused, "yes")
    assert approve(runner, paused, "no", dependencies={"shop": object()}).output == "no"


def test_limits_last_across_a_resume_until_one_raises_them(make):
    question = call("ask_user", question="?")
    clerk = agent(question, question, question, "done", tools=[ask_user])
    runner = make(clerk)
    paused = approve(runner, runner.run("go", limits=Limits(model_calls=2)), "a")
    for _ in range(2):
        with pytest.raises(LimitError, match="model_calls=2"):
            approve(runner, paused, "b")
    assert len(clerk.model.requests) == 2
    paused = runner.resume(paused.run_id, limits=Limits(model_calls=4))
    assert approve(runner, paused, "c").usage.model_calls == 4


@pytest.mark.parametrize("hook", ["after_model", "after_tool", "after_run"])
def test_an_after_hook_that_raised_runs_again_and_its_call_does_not(hook, make):
    paid, verdicts = [], ["no", "no"]

    def guard(*_):
        if verdicts:
            raise PermissionError(verdicts.pop())

    clerk = agent(call("pay", amount=5), "done", tools=[payer(paid)])
    runner = make(inside("team", clerk.replace(hooks=[Hooks(**{hook: guard})])))
    run_id = failed(runner)
    with pytest.raises(RunError) as again:
        runner.resume(run_id)
    assert isinstance(again.value.__cause__, PermissionError)
    result = runner.resume(run_id)
    assert (result.output, result.usage.model_calls, result.usage.tool_calls, paid) == ("all done", 4, 2, [5])


def test_finished_steps_replay_without_hooks_and_with_what_the_hooks_gave(make):
    calls = Counter()
    names = ["before_run", "before_model", "after_model", "before_tool"]
    hooks = Hooks(**{name: lambda *_, name=name: calls.update([name]) for name in names})
    redact = Hooks(after_tool=lambda ctx, call, result: f"[{result}]")
    clerk = agent(call("pay", amount=5), ConnectionError(), "done", tools=[payer([])])
    runner = make(clerk, hooks=[hooks, redact])
    runner.resume(failed(runner))
    assert calls == {"before_run": 1, "before_model": 3, "after_model": 2, "before_tool": 1}
    assert results(clerk.model.requests[-1].messages) == ["[paid 5]"]


def test_what_hooks_write_to_the_state_is_the_same_with_a_pause_as_without(make):
    def count(name):
        return lambda ctx, *_: ctx.state.update({name: ctx.state.get(name, 0) + 1})

    names = ["before_run", "before_model", "after_model", "before_tool", "after_tool", "after_run"]
    hooks = [Hooks(**{name: count(name) for name in names})]
    pay = payer([], requires_approval=lambda amount: amount > 1)
    runner = make(
        inside("team", agent(call("pay", amount=1), "done", call("pay", amount=2), "done", tools=[pay])), hooks=hooks
    )
    straight = runner.run("go")
    assert approve(runner, runner.run("go")).state == straight.state


def test_two_resumes_at_once_run_an_approved_call_once(make):
    gate = Gate()
    runner = make(agent(call("work"), "done", tools=[gate.tool(requires_approval=True)]))
    paused = runner.run("go")
    assert approve(runner, paused, background=True).status == "running"
    gate.reached()
    with pytest.raises(BusyError):
        approve(runner, paused)
    gate.open()
    assert runner.wait(paused.run_id).output == "done"


def sql(file, script):
    with closing(sqlite3.connect(file, timeout=30)) as connection:
        connection.executescript(script)


BREAK = "CREATE TRIGGER broken BEFORE INSERT ON retinue_entries BEGIN SELECT RAISE(ABORT, 'disk trouble'); END"


@pytest.mark.parametrize("stream", [False, True])
def test_a_run_whose_journal_cannot_be_written_stops_before_its_next_effect(stream, opened, file):
    paid, seen = [], []

    async def break_the_store(request):
        await asyncio.to_thread(sql, file, BREAK)
        return call("pay", amount=5)

    clerk = agent(break_the_store, call("pay", amount=5), "done", tools=[payer(paid)])
    runner = opened(inside("team", clerk), db=file, on_error="report")
    with pytest.raises(StoreError, match="disk trouble"):
        seen.extend(runner.run("go", run_id="r", session_id="s", stream=stream))
    assert paid == []
    assert not stream or (type(seen[-1]), seen[-1].path) == (events.RunFailedEvent, ("team",))
    sql(file, "DROP TRIGGER broken")
    assert (runner.resume("r").output, paid) == ("all done", [5])


def test_a_reply_that_cannot_be_stored_leaves_the_session_free(opened, file):
    runner = opened(confirm, db=file)
    paused = runner.run("go", session_id="s")
    sql(file, BREAK)
    with pytest.raises(StoreError):
        runner.run("yes", session_id="s")
    sql(file, "DROP TRIGGER broken")
    assert [run.run_id for run in runner.runs()] == [paused.run_id]
    assert runner.run("yes", session_id="s").output == "yes"


def test_a_damaged_journal_is_an_error_that_leaves_the_run_free_to_delete(opened, file):
    runner = opened(confirm, db=file)
    run_id = runner.run("go", session_id="s").run_id
    sql(file, "UPDATE retinue_entries SET data = x'7b'")
    for action in (runner.resume, runner.cancel, lambda _: runner.run("yes", session_id="s")):
        with pytest.raises(StoreError, match="damaged"):
            action(run_id)
    assert runner.delete(session_id="s") == 1


@pytest.mark.parametrize("bind", [lambda f, to: partial(f, to=to), partial], ids=["keyword", "positional"])
def test_what_a_partial_binds_is_part_of_a_steps_input(make, bind):
    people, sent = ["ada", "bo"], []

    def send(to):
        sent.append(to)
        return to

    @workflow
    async def mail(ctx, input):
        receipts = {}
        for person in people:
            receipts[person] = await ctx.step(bind(send, person))
            await ctx.ask("Go on?")
        return receipts

    runner = make(mail)
    paused = runner.run("go")
    people.reverse()  # as a set's order changes between processes
    with pytest.raises(ReplayError, match="the step 'send'"):
        approve(runner, paused, "yes")
    people.reverse()
    assert approve(runner, runner.resume(paused.run_id), "yes").output == {"ada": "ada", "bo": "bo"}
    assert sent == ["ada", "bo"]


def test_a_step_in_doubt_shows_what_its_partial_binds(make):
    def charge(card, note, *, cents):
        return object()

    @workflow
    async def bill(ctx, input):
        await ctx.step(partial(charge, "visa", cents=5), "tea")

    runner = make(bill)
    [request] = runner.resume(failed(runner)).pending
    assert (request.tool, request.arguments) == ("charge", {"args": ["visa", "tea"], "kwargs": {"cents": 5}})


def test_a_step_in_doubt_shows_no_dependency_and_no_key(make):
    def charge(login, card, *, api_key, headers):
        return object()

    @workflow(dependencies={"login": "hunter2"})
    async def bill(ctx, input):
        bound = partial(charge, api_key="hunter3", headers={"Authorization": "Bearer hunter4"})
        await ctx.step(bound, ctx.dependencies["login"], "visa")

    runner = make(bill)
    [request] = runner.resume(failed(runner)).pending
    assert request.arguments == {"args": ["<login>", "visa"], "kwargs": {"api_key": "<hidden>", "headers": "<hidden>"}}


@pytest.mark.parametrize("wrap", [partial, tool])
def test_a_wrapped_step_has_its_functions_name_and_type(wrap):
    async def today() -> date:
        return "2030-01-02"

    @workflow
    async def flow(ctx, input):
        return await ctx.step(wrap(today))

    stream = flow.run("go", stream=True)
    assert [event.name for event in stream if event.type == "step_started"] == ["today"]
    assert stream.result.output == date(2030, 1, 2)


@pytest.mark.parametrize("asks", [False, True])
def test_a_tool_hook_that_takes_steps_lets_a_delegation_resume(make, asks):
    judged, paid = [], []

    async def guard(ctx, tool_call):
        if tool_call.name == "ask_clerk":
            await ctx.step(lambda: ctx.state.setdefault("checks", []).append("task"))
            await ctx.call(agent(name="judge", respond=in_order("fine", log=judged.append)), "May it?")
            if asks:
                await ctx.ask("Delegate?")

    clerk = agent(respond=in_order(call("pay", amount=5), "paid"), tools=[payer(paid, requires_approval=True)])
    runner = make(inside("team", clerk), hooks=[Hooks(before_tool=guard)])
    paused = approve(runner, runner.run("go"), "yes") if asks else runner.run("go")
    result = approve(runner, paused)
    assert (result.output, result.state, paid, len(judged)) == ("all done", {"checks": ["task"]}, [5], 1)
    assert crash_test(runner, "go", effects=paid, answer=lambda request: request.kind == "approval" or "yes")


def test_a_delegation_that_a_hook_stood_in_for_stays_blocked_in_a_fork(make):
    clerk = agent("paid")
    runner = make(inside("team", clerk), hooks=[Hooks(before_tool=lambda ctx, tool_call: "Not allowed.")])
    run_id = runner.run("go").run_id
    [started] = [event for event in runner.events(run_id) if isinstance(event, events.ToolCallStartedEvent)]
    assert runner.fork(run_id, at=started.seq).output == "all done"
    assert results(runner.member.model.requests[-1].messages) == ["Not allowed."] and not clerk.model.requests


def test_state_written_from_a_tools_own_thread_is_stored_with_that_tool(make):
    both = asyncio.Barrier(2)

    async def collect(ctx: Context, item: str) -> None:
        await both.wait()
        await asyncio.get_running_loop().run_in_executor(None, lambda: ctx.state.update({item: True}))
        await both.wait()
        if item == "bad":
            raise ValueError(item)

    replies = [call("collect", item="tea"), call("collect", item="bad")], call("pay", amount=1), "done"
    runner = make(agent(*replies, tools=[collect, payer([], requires_approval=True)], on_error="ignore"))
    assert approve(runner, runner.run("go")).state == {"tea": True}


def test_state_written_from_a_steps_own_threads_survives_a_resume(make):
    @workflow
    async def flow(ctx, input):
        def collect():
            with ThreadPoolExecutor() as pool:
                list(pool.map(ctx.state.setdefault("items", []).append, [1, 2]))

        await ctx.step(collect)
        await ctx.ask("Go on?")
        return sorted(ctx.state["items"])

    runner = make(flow)
    assert approve(runner, runner.run("go"), "yes").output == [1, 2]


def test_what_an_approval_rule_wrote_survives_the_pause_that_it_caused(make):
    def rule(ctx, amount):
        ctx.state["flagged"] = [amount]
        return True

    runner = make(agent(call("pay", amount=5), "done", tools=[payer([], requires_approval=rule)]))
    assert approve(runner, runner.run("go")).state == {"flagged": [5]}


@pytest.mark.parametrize("in_a_step", [False, True])
@pytest.mark.parametrize("place", ["rule", "before_tool", "tool", "after_tool"])
def test_replay_and_crash_test_count_a_write_around_a_tool_once(place, in_a_step):
    async def write(ctx, here):
        def note():
            ctx.state.setdefault("notes", []).append(here)

        if here == place:
            await ctx.step(note) if in_a_step else note()

    @tool(requires_approval=lambda ctx: write(ctx, "rule"))
    async def work(ctx: Context) -> None:
        await write(ctx, "tool")

    hooks = Hooks(
        before_tool=lambda ctx, *_: write(ctx, "before_tool"), after_tool=lambda ctx, *_: write(ctx, "after_tool")
    )
    worker = agent(respond=in_order(call("work"), "done"), tools=[work], hooks=[hooks])

    @workflow
    async def flow(ctx, input):
        return await ctx.ask(await ctx.call(worker, input))

    with Runner(flow) as runner:
        result = approve(runner, runner.run("go"), "yes")
        assert replay(runner, result.run_id).state == result.state == {"notes": [place]}
        assert crash_test(runner, "go", answer=lambda request: "yes")


@pytest.mark.parametrize("around", ["model", "tool"])
def test_an_after_hook_that_runs_again_does_not_take_an_earlier_steps_result(make, around):
    answers = {}

    def asking(when):
        async def hook(ctx, *_):
            answers[when] = await ctx.ask("Is this fine?")
            ctx.emit("checked", when)

        return hook

    hooks = Hooks(**{f"{when}_{around}": asking(when) for when in ("before", "after")})
    replies = [call("pay", amount=5), "done"] if around == "tool" else ["done"]
    runner = make(agent(*replies, tools=[payer([])], hooks=[hooks]))
    result = approve(runner, approve(runner, runner.run("go"), "yes"), "no")
    assert (result.output, answers) == ("done", {"before": "yes", "after": "no"})
    assert [event.data for event in runner.events(result.run_id) if event.type == "custom"] == ["before", "after"]
