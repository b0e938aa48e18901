"""A model that refuses what does not fit its context window."""

import random

import pytest
from promises.trees import history_fault

from retinue import Agent, GroupChat, Handoff, History, ModelError, RunError, Runner, Team
from retinue.engine.runner import service_of
from retinue.testing import ScriptedModel, call, crash_test, replay


def narrow(respond, window=3000):
    """`fitted` holds the requests that it took."""

    def answer(request):
        assert history_fault(request.messages) is None
        if sum(len(m.text) + len(str([c.arguments for c in m.tool_calls])) for m in request.messages) > window:
            return ModelError("It is too long.", kind="context_window")
        model.fitted.append(request)
        return "A summary." if request.instructions.startswith("Summarise") else respond(request)

    model = ScriptedModel(respond=answer)
    model.fitted = []
    return model


def fetch(size: int, note: str = "") -> str:
    """Fetch some text."""
    return "x" * size


def fetching(request):
    """Asked for "SIZE NOTE", it fetches once."""
    last = request.messages[-1]
    if last.role != "user" or not last.text.split()[0].isdigit() or request.messages[0].text.endswith("left out."):
        return "Fine."
    size, note = map(int, last.text.split())
    return call("fetch", size=size, note="n" * note) if not any(m.note for m in request.messages) else "Fine."


def desk(kind, model, **options):
    agent = Agent(name="a", tools=[fetch], model=model, **options)
    return {
        "agent": agent,
        "team": Team(name="t", members=[Agent(name="other")], tools=[fetch], model=model, **options),
        "handoff": Handoff(name="h", members=[agent]),
        "group_chat": GroupChat(name="g", members=[agent], speaker="model", max_turns=1, model=model),
    }[kind]


@pytest.mark.parametrize("kind", ["agent", "team", "handoff", "group_chat"])
@pytest.mark.parametrize("history", [None, 3, History(condense_at=2000), History(result_limit=5000, keep_results=4)])
def test_a_session_outlives_results_arguments_and_messages_of_any_size(kind, history):
    chance, runner = random.Random(f"{kind} {history}"), Runner(desk(kind, narrow(fetching), history=history))
    for _ in range(12):
        size = chance.choice([10, 900, 2500, 50_000])
        text = chance.choice([f"{size} 0", f"10 {size}", "w" * size])
        if len(text) > 3000:
            with pytest.raises(RunError, match="too long"):
                runner.run(text, session_id="s")
        else:
            result = runner.run(text, session_id="s")
            assert (result.output, result.errors) == ("Fine.", [])


def test_a_message_that_can_never_fit_does_not_cost_the_session_its_history():
    runner = Runner(desk("agent", model := narrow(fetching, 10_000)))
    runner.run("1000 0", session_id="s")
    with pytest.raises(RunError):
        runner.run("w" * 50_000, session_id="s")
    runner.run("Never mind.", session_id="s")
    assert [m.text[:9] for m in model.fitted[-1].messages] == ["1000 0", "", "x" * 9, "Fine.", "[Only par", "Never min"]


def test_what_overflowed_once_is_not_sent_again_after_a_restart(tmp_path):
    model = narrow(fetching, 10_000)
    first = Runner(desk("agent", model), db=tmp_path / "runs.db").run("90000 0", session_id="s")
    runner, before = Runner(desk("agent", model), db=tmp_path / "runs.db"), len(model.requests)
    runner.run("And now?", session_id="s")
    assert len(model.requests) == before + 1
    kinds = [event.type for event in runner.events(first.run_id)][-6:]
    assert kinds[:4] == ["model_call_started", "call_failed", "history_shortened", "model_call_started"]


def test_text_larger_than_the_summarisers_window_is_read_whole_in_parts():
    summariser, model = narrow(None, 1000), ScriptedModel(" ".join(f"fact{n}" for n in range(900)), "Second.")
    runner = Runner(Agent(name="a", history=History(condense_at=100, model=summariser), model=model))
    for text in ("One", "Two"):
        runner.run(text, session_id="s")
    read = "".join(request.messages[0].text.rpartition("It goes on:\n")[2] for request in summariser.fitted)
    assert read == f"user: One\na: {runner.history('s')[1].text}"
    assert [m.text for m in model.requests[1].messages] == ["Summary of the conversation so far:\nA summary.", "Two"]


@pytest.mark.parametrize("task", ["50000 0", "10 4000"])
def test_recovery_survives_a_crash_anywhere(task):
    assert crash_test(Runner(desk("agent", narrow(fetching))), task) > 10


def test_with_a_short_history_a_restart_reads_only_the_last_turns(tmp_path, monkeypatch):
    seen, model = (
        [],
        ScriptedModel(respond=lambda request: " ".join(m.text for m in request.messages if m.role == "user")),
    )

    def runner(**options):
        return Runner(Agent(name="a", history=2, model=model, **options), db=tmp_path / "runs.db")

    with runner() as first:
        runs = [first.run(str(n), session_id="s") for n in range(30)]
        for run in runs[-5:]:
            first.delete(run.run_id)
    store = service_of(restarted := runner()).store
    turns = store.turns

    async def counting(*args, **options):
        found = await turns(*args, **options)
        seen.append(sum(bool(entries) for *_, entries in found))
        return found

    monkeypatch.setattr(store, "turns", counting)
    assert restarted.run("next", session_id="s").output == "23 24 next"
    assert sum(seen) < 15 and len(restarted.history("s")) == 52
    runner(instructions=lambda ctx: f"{len(ctx.history)} from {ctx.history[0].text}").run("last", session_id="s")
    assert model.requests[-1].instructions == "52 from 0"


@pytest.mark.parametrize("kind", ["agent", "handoff", "group_chat"])
@pytest.mark.parametrize("history", [None, 2, History(condense_at=500), History(keep_results=0)])
def test_unchanged_code_replays_every_turn_of_a_session_that_was_shrunk(kind, history):
    runner = Runner(desk(kind, narrow(fetching, 3000 if history in (None, 2) else 30_000), history=history))
    for text in ["50000 0", *["900 0"] * 8, "w" * 2500, "10 4000", "Bye."]:
        assert replay(runner, runner.run(text, session_id="s").run_id).output == "Fine."


def test_a_fork_is_sent_the_summary_and_previews_that_its_original_was():
    runner = Runner(desk("agent", model := narrow(fetching)))
    for text in ["w" * 2000, "v" * 2000, "50000 0", "Bye."]:
        last = runner.run(text, session_id="s")
    sent, before = model.requests[-1].messages, len(model.requests)
    runner.fork(last.run_id, at=0)
    assert [request.messages for request in model.requests[before:]] == [sent]


def test_shrinking_ends_though_the_model_made_up_very_long_tool_names():
    replies = [call("n" * 400), call("m" * 400), "Fine."]
    model = narrow(lambda request: replies.pop(0), 700)
    assert Agent(name="a", model=model).run("go").output == "Fine."
