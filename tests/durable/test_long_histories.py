import asyncio
from datetime import timedelta

import pytest
from durable.support import KINDS, agent, approve, assert_valid, echo, in_order, inside, payer, results, texts
from msgspec.structs import replace

from retinue import GroupChat, Handoff, History, Hooks, Message, NotFoundError, RunError, ask_user, events
from retinue.engine.reading.scope import Scope
from retinue.engine.runner import service_of
from retinue.testing import ScriptedModel, call

LONG = "word " * 40


def summariser():
    return ScriptedModel(respond=lambda request: "the gist", name="cheap")


@pytest.mark.parametrize(("last", "sent"), [(0, ["c"]), (1, ["b", "c"]), (9, ["a", "b", "c"])])
def test_trimming_keeps_whole_exchanges(last, sent, make):
    clerk = agent(respond=in_order(call("pay", amount=1), "ok"), tools=[payer([])], history=last)
    runner = make(clerk)
    for text in "abc":
        runner.run(text, session_id="s")
    messages = clerk.model.requests[-1].messages
    assert ([m.text for m in messages if m.role == "user"], len(results(messages))) == (sent, len(sent))
    assert len(runner.history("s")) == 12


def test_a_summary_is_paid_for_once_and_the_originals_are_kept(opened, file):
    cheap = summariser()
    clerk = agent(respond=lambda request: "ok", history=History(condense_at=80, model=cheap))
    turns = [opened(clerk, db=file).run(text, session_id="s") for text in (f"one {LONG}", f"two {LONG}", "three")]
    assert [turn.usage.model_calls for turn in turns] == [1, 2, 1]
    assert "one word" in cheap.requests[0].messages[0].text
    summary, *rest = texts(clerk.model.requests[-1].messages)
    assert ("the gist" in summary, rest) == (True, [f"two {LONG}", "ok", "three"])
    assert texts(opened(db=file).history("s"))[:2] == [f"one {LONG}", "ok"]


def test_condensing_keeps_a_call_that_awaits_approval(make):
    paid, cheap = [], summariser()
    tools = [payer(paid, requires_approval=True)]
    clerk = agent("ok", call("pay", amount=5), "done", tools=tools, history=History(condense_at=20, model=cheap))
    runner = make(clerk)
    runner.run(LONG, session_id="s")
    paused = runner.run(LONG, session_id="s")
    assert len(cheap.requests) == 1
    assert approve(runner, paused).output == "done"
    assert_valid(sent := clerk.model.requests[-1].messages)
    assert (results(sent), paid) == (["paid 5"], [5])
    assert len({request.messages[0].text for request in cheap.requests}) == len(cheap.requests)


def test_one_long_run_is_condensed_between_rounds_and_keeps_its_task(make):
    def read(page: int) -> str:
        """Read."""
        return f"{page} {LONG}"

    replies = [call("read", page=page) for page in range(8)]
    clerk = agent(*replies, "done", tools=[read], history=History(condense_at=150, model=summariser()))
    make(clerk).run("read it all")
    for request in clerk.model.requests:
        assert_valid(request.messages)
        assert texts(request.messages).count("read it all") == 1
        assert len(results(request.messages)) <= 3


def test_a_summary_that_failed_is_tried_again_on_a_resume(make):
    cheap = ScriptedModel(ConnectionError("down"), "the gist")
    runner = make(agent(respond=lambda request: "ok", history=History(condense_at=20, model=cheap)))
    runner.run(LONG, session_id="s")
    with pytest.raises(RunError) as failure:
        runner.run("more", session_id="s")
    assert runner.resume(failure.value.run_id).output == "ok"
    cheap.assert_done()


def test_a_condensed_session_goes_on_after_its_old_runs_are_erased(make):
    clerk = agent(respond=echo, history=History(condense_at=150, model=summariser()))
    runner = make(clerk)
    first, *_ = [runner.run(LONG, session_id="s") for _ in range(3)]
    runner.delete(first.run_id)
    assert runner.run("again", session_id="s").output == "re: again"
    runner.prune(older_than=timedelta(0))
    runner.run("anew", session_id="s")
    assert texts(clerk.model.requests[-1].messages) == ["anew"]


def edit(ctx, request):
    request.instructions += f" ({len(request.messages)})"
    request.messages[-1:] = [replace(request.messages[-1], text=request.messages[-1].text), Message("user", "psst")]


def assert_rebuilt(runner, run_ids, sent):
    rebuilt = [
        asyncio.run(service_of(runner).reader.request_sent(run_id, event.seq, Scope(None)))
        for run_id in run_ids
        for event in runner.events(run_id)
        if isinstance(event, events.ModelCallStartedEvent)
    ]
    assert [(request.instructions, request.messages) for request in rebuilt] == sent


@pytest.fixture
def sent(monkeypatch):
    """What every scripted model was really sent, in order."""
    requests, complete = [], ScriptedModel.complete

    async def spy(model, request, sink):
        requests.append((request.instructions, list(request.messages)))
        return await complete(model, request, sink)

    monkeypatch.setattr(ScriptedModel, "complete", spy)
    return requests


def rounds(request):
    last = [message for message in request.messages if message.text != "psst"][-1]
    if last.tool == "ask_user":
        return LONG
    return call("ask_user", question="?") if last.tool == "pay" else call("pay", amount=1)


@pytest.mark.parametrize("kind", [*KINDS, "chosen speaker", "next in line"])
@pytest.mark.parametrize("twist", ["plain", "trimmed", "condensed", "hooked"])
def test_a_request_is_rebuilt_from_the_journal_as_it_was_sent(twist, kind, sent, opened):
    history = {"trimmed": 1, "condensed": History(condense_at=40, model=summariser())}.get(twist)
    hooks = [Hooks(before_run=lambda ctx, input: f"<{input}>", before_model=edit)] if twist == "hooked" else []
    clerk = agent(respond=rounds, instructions="Pay.", tools=[payer([]), ask_user], history=history, hooks=hooks)
    other = agent(name="other", respond=lambda request: "clerk")
    if kind == "chosen speaker":
        root = GroupChat(name="chat", members=[other, clerk], speaker="model", model=other.model, max_turns=1)
    elif kind == "next in line":
        root = Handoff(name="desk", members=[other, clerk], on_answer="next")
    else:
        root = inside(kind, clerk)
    runner = opened(root)
    run_ids = [approve(runner, runner.run(text, session_id="s"), "yes").run_id for text in "abc"]
    assert_rebuilt(runner, run_ids, sent)


def test_a_request_is_rebuilt_for_earlier_messages_and_for_a_fork(sent, make):
    runner = make(agent(respond=echo, instructions="Echo."))
    first = runner.run([Message("user", "a"), Message("assistant", "b"), Message("user", "c")], session_id="s")
    second = runner.run("d", session_id="s", run_id="second")
    assert_rebuilt(runner, [first.run_id, second.run_id, runner.fork("second", at=0).run_id], sent)
    with pytest.raises(NotFoundError, match="no model call"):
        asyncio.run(service_of(runner).reader.request_sent("second", 1, Scope(None)))
