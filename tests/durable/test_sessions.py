import asyncio
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import pytest
from durable.support import KINDS, Gate, agent, approve, assert_valid, echo, in_order, inside, payer, results, texts

from retinue import (
    BusyError,
    ConfigError,
    Context,
    File,
    Handoff,
    Hooks,
    NotFoundError,
    Pipeline,
    RunError,
    ask_user,
    events,
    workflow,
)
from retinue.testing import call


@workflow
async def counter(ctx, input):
    ctx.state["turns"] = ctx.state.get("turns", 0) + 1
    await asyncio.sleep(0)
    return f"{ctx.user_id} {ctx.state['turns']} {len(ctx.history)}"


@pytest.mark.parametrize("kind", KINDS)
def test_only_a_root_that_converses_is_sent_the_history(kind, make):
    clerk = agent(respond=lambda request: "noted")
    root = inside(kind, clerk)
    runner = make(root)
    runner.run("my name is Ada", session_id="s")
    runner.run("who am I?", session_id="s")
    listener = root if kind == "team" else root.members[1] if kind == "nested" else clerk
    sent = texts(listener.model.requests[-1].messages)
    assert ("my name is Ada" in sent) == (kind in ("agent", "team", "handoff", "group_chat", "nested"))
    history = runner.history("s")
    assert [m.text for m in history if m.role == "user" and not m.note] == ["my name is Ada", "who am I?"]
    assert history[-1].role == "assistant"


def test_different_members_and_runners_share_a_session(opened, file):
    chat = opened(agent(respond=echo), db=file)
    chat.run("one", session_id="s")
    assert opened(counter, db=file).run("two", session_id="s").output == "None 1 2"
    assert chat.run("three", session_id="s").state == {"turns": 1}
    assert texts(chat.member.model.requests[-1].messages) == ["one", "re: one", "two", "None 1 2", "three"]
    assert texts(chat.history("s", offset=1, limit=2)) == ["re: one", "two"]


def test_overlapping_users_stay_apart_and_each_sessions_runs_take_turns(make):
    runner = make(counter)
    with ThreadPoolExecutor(8) as pool:
        jobs = [pool.submit(runner.run, "hi", session_id=user, user_id=user) for user in "ab" * 6]
    assert sorted(job.result().output for job in jobs) == [f"{u} {n + 1} {2 * n}" for u in "ab" for n in range(6)]


def test_queued_runs_go_in_order_and_a_cancelled_one_leaves_no_trace(make):
    gate = Gate()
    runner = make(agent(gate.then("first"), respond=echo))
    started = [runner.start(text, session_id="s") for text in "abcd"]
    assert [run.status for run in started] == ["running", "queued", "queued", "queued"]
    assert runner.cancel(started[2].run_id).status == "cancelled"
    gate.open()
    runner.wait(started[3].run_id)
    assert texts(runner.history("s")) == ["a", "first", "b", "re: b", "d", "re: d"]


@pytest.mark.parametrize("other", ["eve", None])
def test_a_session_belongs_to_the_user_who_began_it(other, make):
    runner = make(counter)
    runner.run("hi", session_id="s", user_id="ada")
    with pytest.raises(NotFoundError):
        runner.run("hi", session_id="s", user_id=other, supersede=True)
    assert len(runner.runs()) == 1


def test_a_run_that_would_wait_for_its_own_session_is_refused(make):
    def nested(ctx: Context) -> str:
        """Run again."""
        return runner.run("inner", session_id=ctx.session_id).output

    runner = make(agent(call("nested"), tools=[nested]))
    with pytest.raises(RunError, match="its own session"):
        runner.run("go", session_id="s")


def test_a_new_message_answers_a_lone_question_once(make):
    clerk = agent(call("ask_user", question="Which?"), respond=echo, tools=[ask_user])
    runner = make(inside("team", clerk))
    paused = runner.run("go", session_id="s")
    with pytest.raises(ConfigError, match="cannot carry files"):
        runner.run(["this", File(data=b"x", media_type="image/png")], session_id="s")
    for _ in range(2):
        result = runner.run("the red one", session_id="s", run_id="reply")
        assert (result.run_id, result.status) == (paused.run_id, "completed")
    assert results(clerk.model.requests[-1].messages) == ["the red one"]
    assert [run.run_id for run in runner.runs()] == [runner.get("reply").run_id] == [paused.run_id]


def test_a_workflows_questions_and_replies_are_in_the_history(make):
    @workflow
    async def flow(ctx, input):
        return f"a {await ctx.ask('Colour?')} hat"

    runner = make(flow)
    runner.run("a hat", session_id="s")
    assert texts(runner.history("s")) == ["a hat", "Colour?"]
    runner.run("red", session_id="s")
    assert texts(runner.history("s")) == ["a hat", "Colour?", "red", "a red hat"]


@dataclass
class Order:
    number: int


def test_a_typed_member_takes_text_only_as_a_reply(make):
    @workflow
    async def flow(ctx, order: Order):
        return await ctx.ask(f"Ship {order.number}?")

    runner = make(flow)
    with pytest.raises(ConfigError, match="does not fit"):
        runner.run("yes", session_id="s")
    paused = runner.run(Order(1), session_id="s")
    with pytest.raises(ConfigError, match="does not fit"):
        runner.run("yes", session_id="s", supersede=True)
    assert runner.run("yes", session_id="s").run_id == paused.run_id
    assert len(runner.runs()) == 1


def test_a_pending_approval_makes_the_session_busy_until_it_is_superseded(make):
    paid = []
    clerk = agent(call("pay", amount=5), respond=echo, tools=[payer(paid, requires_approval=True)])
    runner = make(clerk)
    paused = runner.run("pay", session_id="s")
    for begin in (runner.run, runner.start):
        with pytest.raises(BusyError, match=paused.pending[0].id):
            begin("yes", session_id="s")
    assert len(runner.runs()) == 1
    runner.run("forget it", session_id="s", supersede=True)
    assert_valid(sent := clerk.model.requests[-1].messages)
    assert "never approved" in results(sent)[0]
    with pytest.raises(ConfigError, match="cancelled"):
        approve(runner, paused)
    assert paid == []


def test_a_queued_run_fails_if_the_one_before_it_pauses_for_approval(make):
    gate = Gate()
    runner = make(agent(gate.then(call("pay", amount=5)), "done", tools=[payer([], requires_approval=True)]))
    first, second = (runner.start(text, session_id="s") for text in "ab")
    gate.open()
    assert "waiting for approval" in str(runner.wait(second.run_id).error)
    assert approve(runner, runner.get(first.run_id)).output == "done"


def test_a_message_after_a_tool_was_cut_off_finds_a_result_that_says_so(make):
    gate = Gate()
    calls = [call("pay", amount=1), call("work"), call("pay", amount=2)]
    clerk = agent(calls, respond=echo, tools=[payer([]), gate.tool(sequential=True)])
    runner = make(clerk)
    run_id = runner.start("go", session_id="s").run_id
    gate.reached()
    runner.cancel(run_id)
    assert runner.run("well?", session_id="s").output == "re: well?"
    assert_valid(sent := clerk.model.requests[-1].messages)
    finished, cut_off, never = results(sent)
    assert (finished, "unknown" in cut_off, "not run" in never) == ("paid 1", True, True)


def test_a_new_message_closes_a_failed_run_and_keeps_its_finished_state(make):
    def mark(ctx: Context, name: str) -> None:
        """Mark."""
        ctx.state[name] = True
        if name == "bad":
            raise ValueError("secret detail")

    clerk = agent(call("mark", name="good"), call("mark", name="bad"), respond=echo, tools=[mark])
    runner = make(clerk)
    with pytest.raises(RunError) as failure:
        runner.run("go", session_id="s")
    assert runner.run("next", session_id="s").state == {"good": True}
    assert results(clerk.model.requests[-1].messages)[1] == "This call failed."
    with pytest.raises(ConfigError, match="Fork it"):
        runner.resume(failure.value.run_id)


def test_a_handoffs_last_holder_starts_the_next_turn(make):
    triage = agent(call("transfer_to_clerk"), name="triage")
    runner = make(Handoff(name="desk", members=[triage, agent(respond=echo)]))
    runner.run("one", session_id="s")
    assert runner.run("two", session_id="s").output == "re: two"
    assert texts(runner.history("s")) == ["one", "re: one", "two", "re: two"]


def refuse(ctx, said):
    if "secret" in str(said):
        raise PermissionError("refused")


@pytest.mark.parametrize("kind", ["agent", "handoff"])
@pytest.mark.parametrize(
    "guard",
    [Hooks(before_run=refuse), Hooks(before_model=lambda ctx, request: refuse(ctx, request.messages))],
    ids=["before_run", "before_model"],
)
def test_an_input_that_a_guardrail_rejects_does_not_enter_the_session(guard, kind, make):
    clerk = agent(respond=echo, hooks=[guard])
    runner = make(clerk if kind == "agent" else Handoff(name="desk", members=[clerk]))
    with pytest.raises(RunError):
        runner.run("a secret", session_id="s")
    assert runner.history("s") == []
    runner.run("hello", session_id="s")
    assert texts(runner.history("s")) == ["hello", "re: hello"]


def test_an_input_that_never_reached_its_guardrail_does_not_enter_the_session(make):
    runner = make(agent(respond=echo), hooks=[Hooks(before_run=refuse)])
    with pytest.raises(RunError):
        runner.run("a secret", session_id="s", dependencies={"shop": lambda: 1 / 0})
    runner.run("hello", session_id="s")
    assert texts(runner.history("s")) == ["hello", "re: hello"]


@pytest.mark.parametrize("kind", ["agent", "handoff", "pipeline"])
def test_the_session_has_the_input_and_the_answer_as_hooks_left_them(kind, make):
    def redact(ctx, text):
        return text.replace("secret", "***") if "secret" in text else None

    runner = make(inside(kind, agent("your secret is safe")), hooks=[Hooks(before_run=redact, after_run=redact)])
    runner.run("my secret", session_id="s")
    assert texts(runner.history("s")) == ["my ***", "your *** is safe"]


@pytest.mark.parametrize("hook", ["after_run", "after_model"])
def test_an_answer_that_a_guardrail_rejects_does_not_enter_the_session(hook, make):
    runner = make(agent("the secret", respond=echo), hooks=[Hooks(**{hook: refuse})])
    with pytest.raises(RunError):
        runner.run("tell me", session_id="s")
    runner.run("hello", session_id="s")
    assert texts(runner.history("s")) == ["tell me", "hello", "re: hello"]


def test_a_tool_result_that_a_guardrail_rejects_is_withheld(make):
    guard = Hooks(after_tool=lambda ctx, call, result: 1 / 0)
    runner = make(agent(call("pay", amount=5), respond=echo, tools=[payer([])]), hooks=[guard])
    with pytest.raises(RunError):
        runner.run("go", session_id="s")
    runner.run("hello", session_id="s")
    assert results(runner.history("s")) == ["This call ran, but its result was withheld."]


def test_a_message_reaches_a_running_agent_at_its_next_step_and_replays_there(make):
    gate = Gate()
    clerk = agent(call("work"), call("ask_user", question="?"), "done", tools=[gate.tool(), ask_user])
    runner = make(clerk)
    with runner.run("go", stream=True) as stream:
        for event in stream:
            if isinstance(event, events.ToolCallStartedEvent) and event.tool == "work":
                stream.send("hurry")
                gate.open()
    approve(runner, stream.result, "yes")
    assert texts(clerk.model.requests[-1].messages) == ["go", "", "worked", "hurry", "", "yes"]


def test_a_message_that_arrives_during_the_last_reply_is_answered_too(make):
    gate = Gate()
    runner = make(agent(gate.then("first"), respond=echo))
    run_id = runner.start("go", session_id="s").run_id
    gate.reached()
    runner.send(run_id, "one more thing")
    gate.open()
    assert runner.wait(run_id).output == "re: one more thing"
    assert texts(runner.history("s")) == ["go", "first", "one more thing", "re: one more thing"]
    with pytest.raises(BusyError, match="not running"):
        runner.send(run_id, "too late")


def test_a_message_goes_to_the_leader_and_not_to_its_delegate(make):
    gate = Gate()
    clerk = agent(call("work"), "done", tools=[gate.tool()])
    team = inside("team", clerk).replace(model=agent(call("ask_clerk", task="pay"), respond=echo).model)
    runner = make(team)
    run_id = runner.start("go").run_id
    gate.reached()
    runner.send(run_id, "psst")
    gate.open()
    assert runner.wait(run_id).output == "re: psst"
    assert "psst" not in texts(clerk.model.requests[-1].messages)


def test_a_message_that_no_agent_read_is_kept_for_the_next_turn(make):
    gate = Gate()

    @workflow
    async def flow(ctx, input):
        await gate.hold()
        return "done"

    runner = make(Pipeline(name="line", members=[flow]))
    run_id = runner.start("go", session_id="s").run_id
    gate.reached()
    runner.send(run_id, "psst")
    gate.open()
    runner.wait(run_id)
    assert texts(runner.history("s")) == ["go", "done", "psst"]


def test_a_message_that_an_agent_in_a_pipeline_read_is_in_the_history(make):
    gate = Gate()
    runner = make(Pipeline(name="line", members=[agent(gate.then("first"), respond=echo)]))
    run_id = runner.start("go", session_id="s").run_id
    gate.reached()
    runner.send(run_id, "psst")
    gate.open()
    runner.wait(run_id)
    assert texts(runner.history("s")) == ["go", "psst", "re: psst"]


def test_editing_what_was_read_from_a_session_does_not_change_it(make):
    def remember(ctx: Context, amount: int) -> None:
        """Remember."""
        ctx.state["amounts"] = [amount]

    runner = make(agent(call("remember", amount=1), respond=echo, tools=[remember]))
    runner.run("go", session_id="s").state["amounts"].clear()
    runner.history("s")[1].tool_calls[0].arguments.clear()
    assert runner.run("again", session_id="s").state == {"amounts": [1]}
    assert runner.member.model.requests[-1].messages[1].tool_calls[0].arguments == {"amount": 1}


def test_storage_grows_in_a_line_with_history_and_state(opened, file):
    def remember(ctx: Context) -> None:
        """Remember."""
        ctx.state.setdefault("notes", []).append("n" * 300)

    runner = opened(agent(respond=in_order(call("remember"), "w" * 300), tools=[remember]), db=file)
    sizes = [0]
    for _ in range(2):
        last = [runner.run("q" * 300, session_id="s") for _ in range(30)][-1]
        runner.close()
        sizes.append(Path(file).stat().st_size)
    assert sizes[2] <= 2.1 * sizes[1]
    assert len(runner.get(last.run_id).state["notes"]) == 60
    assert len(runner.get(runner.runs(limit=60)[-10].run_id).state["notes"]) == 10
