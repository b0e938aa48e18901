"""`kill -9` of either side, in mid-task, with real processes."""

import subprocess
from pathlib import Path

import pytest
from serving.hosting import command, process, until

from retinue import Outcome, RemoteAgent, Runner

BANK = Path(__file__).parent / "bank.py"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("BANK_FOLDER", str(tmp_path))
    return tmp_path


def test_a_caller_that_is_killed_rejoins_its_task(folder, monkeypatch):
    monkeypatch.setenv("BANK_HOLDS", "tool")
    with process("serve", f"{BANK}:bank", "--db", folder / "bank.db") as (_, bank):
        with process("serve", f"{BANK}:caller", "--db", folder / "caller.db", BANK_URL=bank.url) as (child, caller):
            id = caller.start("Pay")
            until((folder / "held").exists)
            child.kill()
        (folder / "released").touch()
        with Runner(RemoteAgent(name="bank", url=bank.url), db=folder / "caller.db") as runner:
            run = runner.resume(id)
            told = [event.name for event in runner.events(id) if event.type == "custom"]
        assert (run.output, run.usage.model_calls, len(bank.ids())) == ("Paid.", 2, 1)
    assert told == ["remote_tool_call_started", "remote_tool_call_completed", "remote_step_started"]
    assert (folder / "payments").read_text() == "paid\n"


@pytest.mark.parametrize("place", ["tool", "model"])
def test_a_server_that_is_killed_goes_on_with_the_task_when_it_is_back(folder, monkeypatch, place):
    monkeypatch.setenv("BANK_HOLDS", place)
    serve = "serve", f"{BANK}:bank", "--db", folder / "bank.db"
    with process(*serve) as (child, bank), Runner(RemoteAgent(name="bank", url=bank.url)) as runner:
        id = runner.start("Pay").run_id
        until((folder / "held").exists)
        child.kill()
        child.wait()
        (folder / "released").touch()
        with subprocess.Popen(command(*serve, "--port", bank.url.rpartition(":")[2])) as again:
            try:
                run = runner.wait(id)
                if place == "tool":
                    assert [(request.kind, request.tool) for request in run.pending] == [("in_doubt", "pay")]
                    run = runner.resume(id, answers={run.pending[0].id: Outcome("Paid.")})
            finally:
                again.kill()
        assert (run.output, run.usage.model_calls) == ("Paid.", 2)
    assert (folder / "payments").read_text() == "paid\n"
