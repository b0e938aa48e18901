"""Timers, signals and schedules on a server."""

import time
from pathlib import Path

import pytest
from serving.desk import desk
from serving.hosting import Api, hosted, process, refusal, served, until

from retinue import Caller, ConfigError, Quota, Runner, workflow
from retinue.cli.quota_option import read_quota
from retinue.server import create_app

TOKENS = {
    "ada": "ada",
    "root": Caller("root", roles=["admin"]),
    "bank": Caller("bank", roles=["signals"]),
}


@workflow
async def order(ctx, task: str) -> str:
    if task == "ask":
        return await ctx.ask("Which?")
    if task == "pay":
        return f"paid {await ctx.receive('paid')} and {await ctx.receive('paid')}"
    await ctx.sleep(float(task))
    return "woke"


@pytest.fixture
def people(tmp_path):
    with (
        served(order, tmp_path / "runs.db", tokens=TOKENS) as api,
        Api(api.url, "ada") as ada,
        Api(api.url, "root") as root,
        Api(api.url, "bank") as bank,
    ):
        yield ada, root, bank


def completed(api, run_id):
    return until(lambda: (run := api.settled(run_id))["status"] == "completed" and run)


def signal(api, run_id, **body):
    return api.post(f"/v1/runs/{run_id}/signals", json={"name": "paid", **body})


def test_a_webhook_signals_a_run_that_it_cannot_read_and_that_its_user_cannot_signal(people):
    ada, root, bank = people
    run = ada.run("pay", run_id="r", session_id="s")
    assert [(r["kind"], r["name"], r["may_answer"]) for r in run["pending"]] == [("signal", "paid", False)]
    assert ada.get("/v1/inbox").json()["runs"] == root.get("/v1/inbox").json()["runs"] == []
    assert refusal(signal(ada, "r", value=0)) == (403, "forbidden")
    assert refusal(ada.post("/v1/runs/r/resume", json={"answers": {run["pending"][0]["id"]: 0}}))[0] in (403, 422)
    assert refusal(ada.post("/v1/runs", json={"input": "0", "session_id": "s"})) == (409, "busy")
    assert refusal(bank.get("/v1/runs/r")) == (404, "not_found")

    for wrong in ({"name": ""}, {"value": "x" * 2**21}, {"tenant": "acme"}):
        assert refusal(signal(bank, "r", **wrong)) == (422, "invalid_request")
    sent = [signal(bank, "r", value=value, key=key) for value, key in [(10, "a"), (10, "a"), (20, "b")]]
    assert [(response.status_code, response.json()) for response in sent] == [(202, {})] * 3
    assert completed(ada, "r")["output"] == "paid 10 and 20"
    assert "has ended" in signal(bank, "r").json()["error"]["message"]


@pytest.mark.parametrize("db", [None, "runs.db"])
def test_a_sleeping_run_is_in_no_inbox_and_is_not_the_oldest_request(db, tmp_path):
    with served(order, db and tmp_path / db, metrics=True) as api:
        api.run("3600")
        assert 'retinue_oldest_request_seconds{member="order"} 0.0\n' in api.get("/metrics").text
        asking = api.run("ask")["run_id"]
        assert 'retinue_oldest_request_seconds{member="order"} 0.0\n' not in api.get("/metrics").text
        assert [run["run_id"] for run in api.get("/v1/inbox").json()["runs"]] == [asking]


def test_an_openai_client_is_told_what_a_run_waits_for(people):
    response = people[0].post("/v1/chat/completions", json={"messages": [{"role": "user", "content": "3600"}]})
    assert refusal(response) == (409, "run_paused") and "a timer that ends at" in response.json()["error"]["message"]


def test_a_timer_survives_the_death_of_its_server(tmp_path):
    serve = ("serve", "serving.test_waking:order", "--db", tmp_path / "runs.db", "--quota", "runs=1,per=1d")
    with process(*serve, PYTHONPATH=str(Path(__file__).parents[1])) as (server, api):
        run_id = api.start("1")
        api.settled(run_id)
        assert api.run("0")["error"]["type"] == "LimitError"
        server.kill()
    with served(order, tmp_path / "runs.db") as api:
        assert completed(api, run_id)["output"] == "woke"


def test_a_server_resumes_the_runs_of_a_member_that_was_renamed(tmp_path):
    @workflow(name="purchase", previous_names=["order"])
    async def renamed(ctx, task: str) -> str:
        return await ctx.ask("Which?")

    with Runner(order, db=tmp_path / "runs.db") as runner:
        run_id = runner.run("ask").run_id
    runners = [Runner(member, db=tmp_path / "runs.db") for member in (desk, renamed)]
    with runners[0], runners[1], hosted(create_app(runners)) as url, Api(url) as api:
        assert api.answer(api.settled(run_id), "A")["output"] == "A"


def test_an_admin_makes_lists_and_deletes_a_schedule_and_its_runs_are_theirs(people):
    ada, root, _ = people
    body = {"input": "0", "cron": "* * * * * *", "timezone": "Europe/Paris", "metadata": {"k": 1}}
    assert refusal(ada.put("/v1/schedules/tick", json=body)) == refusal(ada.get("/v1/schedules")) == (403, "forbidden")
    for field, value in {"cron": "61 * * * *", "timezone": "Paris", "input": None, "user_id": "ada"}.items():
        assert refusal(root.put("/v1/schedules/tick", json={**body, field: value})) == (422, "invalid_request")
    assert root.get("/v1/schedules").json() == {"schedules": []}

    made = root.put("/v1/schedules/tick", json=body).json()
    assert made["next_time"] <= time.time() + 1
    assert [schedule["id"] for schedule in root.get("/v1/schedules").json()["schedules"]] == ["tick"]
    run = completed(root, until(lambda: root.ids(metadata="k=1"))[-1])
    assert (run["user_id"], run["output"], run["run_id"][:5]) == ("root", "woke", "tick@")
    assert [root.delete("/v1/schedules/tick").status_code for _ in range(2)] == [204, 404]


def test_a_user_cannot_take_the_id_of_a_scheduled_run(people):
    ada, root, _ = people
    taken = "daily@2030-01-01T09:00:00Z"
    assert ada.run("0", run_id=taken)["run_id"] == taken
    assert refusal(root.get(f"/v1/runs/{taken}")) == (404, "not_found")


def test_a_message_can_refuse_to_be_taken_for_a_reply(people):
    ada, _, _ = people
    run = ada.run("ask", session_id="s")
    assert refusal(ada.post("/v1/runs", json={"input": "0", "session_id": "s", "reply": False})) == (409, "busy")
    assert ada.ids() == [run["run_id"]] and ada.run("This", session_id="s")["output"] == "This"


def test_the_quota_option_is_read_or_refused():
    assert read_quota("cost=1.5, runs=3,per=2h") == Quota(cost=1.5, runs=3, per=7200)
    for wrong in ("5", "cost=$5", "calls=5", "runs=1,per=month", "per=1d", "cost=nan"):
        with pytest.raises(ConfigError):
            read_quota(wrong)
