"""`before_message`: the guardrail for replies and mid-run messages."""

import threading
from pathlib import Path

import pytest

from retinue import Agent, BusyError, ForbiddenError, Hooks, Runner, Team, ask_user
from retinue.engine.service import management
from retinue.testing import ScriptedModel, call, replay
from retinue.tools import Toolset

seen = []


async def redact(ctx, message):
    seen.append((ctx.user_id, ctx.metadata))
    if "forbidden" in message:
        raise ValueError("not that")
    return message.replace("4111-1111", "[card]")


GUARD = [Hooks(before_message=redact)]


@pytest.mark.parametrize("in_session", [True, False])
def test_a_reply_is_checked_once_and_before_it_is_stored(opened, file, in_session):
    asker = Agent(name="asker", tools=[ask_user], hooks=GUARD)
    model = ScriptedModel(
        call("ask_asker", task="t"), call("ask_user", question="Card?"), lambda r: r.messages[-1].text
    )
    runner = opened(Team(name="t", members=[asker], verbatim=True), db=file, model=model)
    paused = runner.run("go", session_id="s", user_id="ada", metadata={"trace": 1})

    def reply(text):
        if in_session:
            return runner.run(text, session_id="s", user_id="ada", metadata={"trace": 2})
        return runner.resume(paused.run_id, answers={paused.pending[0].id: text})

    with pytest.raises(ForbiddenError, match="not that"):
        reply("forbidden")
    seen.clear()
    assert reply("It is 4111-1111").output == "It is [card]"
    assert seen == [("ada", {"trace": 1 + in_session})]
    (answer,) = [event for event in runner.events(paused.run_id) if event.type == "input_answered"]
    assert (answer.metadata, answer.reply_metadata) == ({"trace": 1}, {"trace": 2} if in_session else None)
    stored = b"".join(path.read_bytes() for path in Path(file).parent.glob("runs.db*") if path.is_file())
    assert b"4111-1111" not in stored and b"forbidden" not in stored


@pytest.mark.parametrize("sender", ["stream", "runner", "no member"])
def test_a_message_in_mid_run_is_checked_whoever_sends_it(opened, file, sender, monkeypatch):
    working, sent = threading.Event(), threading.Event()

    def work() -> None:
        """Work."""
        working.set()
        assert sent.wait(60)

    model = ScriptedModel(call("work"), lambda request: " ".join(m.text for m in request.messages if m.role == "user"))
    runner = opened(Agent(name="a", tools=[work], model=model), db=file, hooks=GUARD)
    stream = runner.run("go", stream=True)
    (reader := threading.Thread(target=list, args=[stream])).start()
    assert working.wait(60)
    other = runner if sender == "runner" else Runner(db=file)
    send = stream.send if sender == "stream" else lambda text: other.send(stream.run_id, text)
    send("4111-1111")
    monkeypatch.setattr(management, "_PATIENCE", 0.3)
    with pytest.raises(BusyError if sender == "no member" else ForbiddenError):
        send("forbidden")
    sent.set()
    reader.join()
    assert stream.result.output == "go [card]"


def test_a_toolsets_hook_screens_what_is_sent_before_a_stream_has_begun(opened):
    class Redacting(Toolset):
        hooks = GUARD

        async def tools(self, ctx):
            return []

    model = ScriptedModel(lambda request: " ".join(message.text for message in request.messages))
    runner = opened(Agent(name="a", tools=[Redacting()], model=model))
    stream = runner.run("go", stream=True)
    for text in ("4111-1111", "forbidden", "please"):
        stream.send(text)
    list(stream)
    assert stream.result.output == replay(runner, stream.run_id).output == "go [card] please"
