"""Another process runs the member, and is killed or managed from this one."""

import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest
from durable.other_process import build
from durable.support import KINDS, agent, approve, assert_valid, echo, results, texts

from retinue import BusyError, History, Outcome, events
from retinue.testing import ScriptedModel


@pytest.fixture
def hold(spawn):
    def start(kind, where):
        process = spawn(kind, where)
        assert process.stdout.readline() == "there\n"
        return process

    return start


@pytest.fixture
def crash(hold):
    def kill(kind, where):
        process = hold(kind, where)
        process.kill()
        assert process.wait() == -signal.SIGKILL

    return kill


def logged(folder):
    return (folder / "log").read_text().splitlines()


def payments(folder):
    return [line for line in logged(folder) if line.startswith("pay")]


@pytest.mark.parametrize("kind", KINDS)
def test_a_kill_in_a_tool_asks_about_that_call_and_repeats_nothing(kind, crash, opened, file, tmp_path):
    crash(kind, "tool")
    runner = opened(build(tmp_path, kind), db=file)
    assert runner.get("r").status == "interrupted"
    paused = runner.resume("r")
    assert [(r.kind, r.tool, r.path[-1]) for r in paused.pending] == [("in_doubt", "pay", "clerk")]
    result = approve(runner, paused, Outcome("paid"))
    assert (result.status, result.state, result.metadata) == ("completed", {"looks": 1}, {"trace": "t"})
    assert set(Counter(logged(tmp_path)).values()) == {1}
    assert result.usage.model_calls == sum(line.startswith("model") for line in logged(tmp_path))
    assert_valid(runner.history("s"))
    stored = runner.events("r")
    assert [event.seq for event in stored] == sorted({event.seq for event in stored})
    starts = Counter(event.run_id for event in stored if isinstance(event, events.RunStartedEvent))
    ends = ("RunCompletedEvent", "RunPausedEvent", "RunCancelledEvent")
    assert starts == Counter(event.run_id for event in stored if type(event).__name__ in ends)


def test_a_kill_in_a_model_call_resumes_without_asking(crash, opened, file, tmp_path):
    crash("nested", "model")
    runner = opened(build(tmp_path, "nested"), db=file)
    [dead] = runner.runs(status="interrupted")
    assert (dead.state, dead.usage.model_calls) == ({"looks": 1, "payments": 1}, 5)
    assert runner.runs(status="running") == []
    assert runner.wait("r").status == "interrupted"
    result = runner.resume("r")
    assert (result.output, result.state) == ("all done", {"looks": 1, "payments": 1})
    assert set(Counter(logged(tmp_path)).values()) == {1}
    reasons = {event.reason for event in runner.events("r") if isinstance(event, events.RunCancelledEvent)}
    assert reasons == {"interrupted"}


def test_a_call_that_is_run_again_keeps_its_key_and_has_one_outcome(crash, opened, file, tmp_path):
    crash("agent", "tool")
    runner = opened(build(tmp_path, "agent"), db=file)
    result = approve(runner, runner.resume("r"), True)
    first, second = payments(tmp_path)
    assert first == second
    assert result.state == {"looks": 1, "payments": 1}
    assert results(runner.history("s")) == ["looked", "paid"]


def test_a_retried_run_id_takes_up_a_dead_run_and_an_idempotent_tool_needs_no_answer(crash, opened, file, tmp_path):
    crash("agent", "tool")
    runner = opened(build(tmp_path, "agent", idempotent=True), db=file)
    assert runner.run("go", run_id="r", session_id="s", user_id="u").output == "done"
    assert (len(payments(tmp_path)), logged(tmp_path).count("look"), len(runner.runs())) == (2, 1, 1)


def test_an_unattended_resume_tells_the_model_that_the_outcome_is_unknown(crash, opened, file, tmp_path):
    crash("agent", "tool")
    runner = opened(build(tmp_path, "agent"), db=file, in_doubt="report")
    assert runner.resume("r").output == "done"
    assert "unknown" in results(runner.history("s"))[1]
    assert len(payments(tmp_path)) == 1


def test_chatting_on_after_a_kill_closes_the_dead_call_and_condensing_still_works(crash, opened, file):
    crash("agent", "tool")
    summariser = ScriptedModel(respond=lambda request: "A payment may have been made.")
    chat = agent(respond=echo, history=History(condense_at=10, model=summariser))
    runner = opened(chat, db=file)
    assert runner.run("hello?", session_id="s", user_id="u").state == {"looks": 1}
    assert "unknown" in summariser.requests[0].messages[0].text
    assert "may have been made" in chat.model.requests[0].messages[0].text
    assert_valid(chat.model.requests[0].messages)
    assert_valid(runner.history("s"))
    assert runner.get("r").status == "cancelled"


def test_a_kill_inside_a_guardrail_does_not_let_the_input_in(crash, opened, file):
    crash("agent", "guardrail")
    runner = opened(agent(respond=echo), db=file)
    runner.run("hello", session_id="s", user_id="u")
    assert texts(runner.history("s")) == ["hello", "re: hello"]


def test_an_approval_is_answered_from_another_process(spawn, opened, file, tmp_path):
    assert spawn("nested", "approval").communicate()[0] == "paused\n"
    runner = opened(build(tmp_path, "nested", requires_approval=True), db=file)
    [waiting] = runner.runs(status="paused", user_id="u")
    assert waiting.pending[0].path == ("handoff", "team", "flow", "clerk")
    assert approve(runner, waiting).output == "all done"
    assert set(Counter(logged(tmp_path)).values()) == {1}


def test_a_run_that_is_alive_elsewhere_is_busy_and_can_be_cancelled(hold, opened, file, tmp_path):
    process = hold("team", "tool")
    runner = opened(build(tmp_path, "team"), db=file)
    for refused in (runner.resume, runner.delete):
        with pytest.raises(BusyError):
            refused("r")
    assert runner.cancel("r").status == "cancelled"
    assert process.stdout.readline() == "cancelled\n"
    assert "unknown" in results(runner.history("s"))[0]


def test_another_process_is_sent_to_followed_and_waited_for_in_its_session(hold, opened, file):
    process = hold("agent", "model")
    runner = opened(agent(respond=echo), db=file)
    queued = runner.start("next", session_id="s", user_id="u")
    assert queued.status == "queued"
    runner.send("r", "and again")
    follower = runner.follow("r")
    seen = [next(follower)]
    process.stdin.write("\n\n")
    process.stdin.flush()
    for event in follower:
        seen.append(event)
        if isinstance(event, events.MessageEvent):
            process.kill()
    assert runner.wait(queued.run_id).output == "re: next"
    assert seen == runner.events("r", limit=len(seen))
    said = [message.text for message in runner.history("s") if message.role == "user"]
    assert said == ["go", "and again", "next"]
    assert_valid(runner.history("s"))


def test_the_example_kills_itself_and_resumes(tmp_path):
    example = Path(__file__).parents[2] / "examples" / "crash_and_resume.py"
    shown = subprocess.run([sys.executable, example], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "exit code -9" in shown.stdout
    assert "in_doubt: charge" in shown.stdout
    assert shown.stdout.endswith("The ledger: reserved A17, charged A17, shipped A17\n")
    assert (shown.stderr, list(tmp_path.iterdir())) == ("", [])
