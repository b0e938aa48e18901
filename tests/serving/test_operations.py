"""Several members and processes, readiness, metrics and logs."""

import json
import signal
import time

import psutil
import pytest
from prometheus_client.parser import text_string_to_metric_families
from serving.desk import clerk, desk
from serving.hosting import DESK, Api, hosted, process, refusal, served, until

from retinue import Caller, ConfigError, Runner
from retinue.server import create_app

CLERK = DESK.replace(":desk", ":clerk")


def samples(api):
    families = text_string_to_metric_families(api.get("/metrics").raise_for_status().text)
    return {(s.name, *(s.labels[k] for k in sorted(s.labels))): s.value for f in families for s in f.samples}


def test_several_members_share_a_server_and_each_takes_up_its_own_runs(tmp_path, latch):
    serve = ("serve", DESK, CLERK, "--db", tmp_path / "runs.db")
    with process(*serve) as (server, api):
        assert [member["name"] for member in api.get("/v1/info").json()["members"]] == ["desk", "clerk"]
        assert api.run("hi", member="desk", run_id="r")["output"] == "Desk: Billing: Clerk: hi"
        assert api.answer(api.run("question", member="clerk"), "A-7")["output"] == "Clerk: A-7"
        chat = {"model": "clerk", "messages": [{"role": "user", "content": "hi"}]}
        assert api.post("/v1/chat/completions", json=chat).json()["choices"][0]["message"]["content"] == "Clerk: hi"
        assert "desk, clerk" in api.post("/v1/runs", json={"input": "hi"}).json()["error"]["message"]
        assert "Did you mean 'clerk'" in api.post("/v1/runs", json={"input": "hi", "member": "clerc"}).text
        assert refusal(api.post("/v1/runs", json={"input": "hi", "member": "clerk", "run_id": "r"}))[0] == 422
        held = api.start(latch.task, member="clerk")
        latch.reached()
        server.kill()
    latch.release()
    with process(*serve) as (_, api):
        assert api.settled(held)["output"] == "Clerk: released"


@pytest.mark.parametrize("members", [[], [desk, desk], [desk, None]])
def test_runners_that_cannot_be_told_apart_are_refused(tmp_path, members):
    with pytest.raises(ConfigError):
        create_app([Runner(member, db=tmp_path / "runs.db") for member in members])


def test_runners_share_their_memory_but_are_refused_if_their_databases_differ(tmp_path):
    with hosted(create_app([Runner(desk), Runner(clerk)])) as url, Api(url) as api:
        ids = [api.run("hi", member=member)["run_id"] for member in ("desk", "clerk")]
        assert api.ids() == ids[::-1]
    with pytest.raises(ConfigError, match="the same db="):
        create_app([Runner(desk, db=tmp_path / "a.db"), Runner(clerk, db=tmp_path / "b.db")])


def test_readiness_follows_the_database_and_health_does_not(tmp_path):
    (path := tmp_path / "runs.db").write_text("not a database")
    with Runner(db=path) as runner, hosted(create_app(runner, tokens={"t": "ada"})) as url, Api(url) as api:
        assert refusal(response := api.get("/ready")) == (503, "store_unavailable") and "runs.db" not in response.text
        assert api.get("/health").status_code == 200
        path.unlink()
        assert api.get("/ready").json() == {"status": "ready"}


def test_metrics_count_runs_model_calls_and_tokens_for_the_operator_alone():
    tokens = {
        "ada": Caller("ada", tenant="acme", roles=["admin", "metrics"]),
        "bob": "bob",
        "monitor": Caller("monitor", roles=["metrics"]),
    }
    with (
        served(clerk, tokens=tokens, metrics=True) as api,
        Api(api.url, "ada") as ada,
        Api(api.url, "monitor") as monitor,
    ):
        runs = [ada.run(task) for task in ("hi", "hi", "fail", "refund")]
        until(lambda: ("retinue_run_endings_total", "clerk", "paused") in samples(monitor))
        found = samples(monitor)
        for token, status in {"ada": 403, "bob": 403, "nobody": 401}.items():
            assert api.get("/metrics", headers={"Authorization": f"Bearer {token}"}).status_code == status
    assert [found["retinue_run_endings_total", "clerk", status] for status in ("completed", "failed")] == [2, 1]
    assert found["retinue_model_call_seconds_count", "scripted", "ok", "scripted"] == 4
    assert found["retinue_tokens_total", "input", "scripted", "scripted"] == sum(
        r["usage"]["input_tokens"] for r in runs
    )
    assert [found["retinue_runs", "clerk", status] for status in ("running", "paused", "failed")] == [0, 1, 1]
    assert 0 < found["retinue_oldest_request_seconds", "clerk"] <= time.time() - runs[-1]["created"]
    assert found["retinue_queue_depth", "clerk"] == 0
    assert "acme" not in str(found)


LOGGING_AGENT = '''
import logging
from retinue import Agent
from retinue.testing import ScriptedModel, call

def pay() -> str:
    """Pay."""
    logging.getLogger("shop").warning("Card declined.\\nTwice.", extra={"order": 7})
    raise ValueError("no")

shop = Agent(name="shop", tools=[pay], model=ScriptedModel(call("pay")))
'''


def test_each_line_of_a_json_log_names_its_run_and_tenant(tmp_path):
    (tmp_path / "shop.py").write_text(LOGGING_AGENT)
    serve = ("serve", tmp_path / "shop.py", "--db", tmp_path / "runs.db", "--log-format", "json")
    with process(*serve, RETINUE_TOKENS="ada:s3cret tenant=acme") as (server, api), Api(api.url, "s3cret") as ada:
        ada.run("my private words", run_id="r")
        server.terminate()
        log = server.stderr.read()
    lines = [json.loads(line) for line in log.splitlines()]
    assert {line["message"] for line in lines} == {
        "POST '/v1/runs' 202",
        "GET '/v1/runs/r' 200",
        "run_started",
        "Card declined.\nTwice.",
        "run_failed",
    }
    assert {(line["run_id"], line["tenant"], line["user_id"]) for line in lines} == {("r", "acme", "ada")}
    assert [line["order"] for line in lines if line["logger"] == "shop"] == [7]
    assert "s3cret" not in log and "private" not in log


def test_several_processes_share_a_port_and_their_counts_and_one_that_dies_is_replaced(tmp_path, latch):
    with process("serve", CLERK, "--db", tmp_path / "runs.db", "--workers", 2, "--metrics") as (server, api):
        supervisor = psutil.Process(server.pid)
        first, second = supervisor.children()
        api.headers["Connection"] = "close"
        for _ in range(6):
            api.run("hi")
        until(lambda: samples(api).get(("retinue_run_endings_total", "clerk", "completed")) == 6)
        held = api.start(latch.task)
        latch.reached()
        first.kill()
        second.kill()
        latch.release()
        assert api.settled(held)["output"] == "Clerk: released"
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 0 and "Traceback" not in server.stderr.read()


def test_the_processes_of_a_killed_supervisor_stop(tmp_path):
    with process("serve", CLERK, "--db", tmp_path / "runs.db", "--workers", 2) as (server, _):
        server.kill()
        assert server.stderr.read() == ""  # it ends when the last of them has closed it
