"""Approvers, admins and usage, over HTTP."""

import asyncio
import contextlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from serving.hosting import Api, hosted, refusal, served

from retinue import Agent, Caller, ConfigError, Runner, tool
from retinue.models import Price
from retinue.server import create_app
from retinue.testing import ScriptedModel, call

ROLES = {"ada": [], "bob": [], "max": ["manager"], "mia": ["manager"], "root": ["admin"]}


@tool(requires_approval=True, approvers=["manager"], idempotent=True)
async def refund(amount: int, wait_for: str = "") -> str:
    """Give money back."""
    if wait_for:
        Path(f"{wait_for}.held").touch()
        while not Path(wait_for).exists():
            await asyncio.sleep(0.01)
    return f"refunded {amount}"


def respond(request):
    if request.messages[-1].role == "tool":
        return "; ".join(message.text for message in request.messages if message.role == "tool")
    amounts = [int(word) for word in request.messages[-1].text.split() if word.isdigit()]
    return [call("refund", amount=amount) for amount in amounts] or "Hello."


shop = Agent(name="shop", tools=[refund], model=ScriptedModel(respond=respond, price=Price(input=100_000, output=0)))


@pytest.fixture
def people(tmp_path):
    tokens = {name: Caller(name, tenant="acme", roles=roles) for name, roles in ROLES.items()}
    with served(shop, tmp_path / "runs.db", tokens=tokens) as api, contextlib.ExitStack() as clients:
        yield {name: clients.enter_context(Api(api.url, name)) for name in ROLES}


def answer(api, run, value, position=0, **params):
    answers = {run["pending"][position]["id"]: value}
    return api.post(f"/v1/runs/{run['run_id']}/resume", json={"answers": answers}, params=params)


def inbox(api, **params):
    return api.get("/v1/inbox", params=params).raise_for_status().json()


def test_a_manager_finds_a_request_reads_its_conversation_and_changes_the_amount(people):
    ada, max_ = people["ada"], people["max"]
    ada.run("Hello", session_id="s")
    run = ada.run("Refund 9000", session_id="s")
    assert [(r["approvers"], r["may_answer"]) for r in run["pending"]] == [(["manager"], False)]
    assert refusal(answer(ada, run, True)) == refusal(answer(people["root"], run, True)) == (403, "forbidden")
    assert inbox(ada)["runs"] == inbox(people["root"])["runs"] == []

    (listed,) = inbox(max_)["runs"]
    assert (listed["run_id"], listed["user_id"], listed["pending"][0]["may_answer"]) == (run["run_id"], "ada", True)
    history = max_.get("/v1/sessions/s/history").json()["messages"]
    assert [message["text"] for message in history[:3]] == ["Hello", "Hello.", "Refund 9000"]
    for wrong in ({"arguments": {"amount": "lots"}}, {"arguments": 400}, {"amount": 400}):
        assert refusal(answer(max_, run, wrong)) == (422, "invalid_request")
    assert ada.settled(run["run_id"])["pending"] == run["pending"]

    assert answer(max_, run, {"arguments": {"amount": 400}}).status_code == 202
    assert ada.settled(run["run_id"])["output"].endswith("refunded 400")
    (answered,) = [frame["data"] for frame in max_.events(run["run_id"]) if frame["event"] == "input_answered"]
    assert (answered["by"], answered["arguments"]) == ("max", {"amount": 400}) and answered["time"] > run["updated"]
    assert inbox(max_)["runs"] == []
    assert refusal(answer(people["mia"], run, False))[0] in (409, 422)


def test_an_approver_sees_no_more_than_the_run_and_cannot_act_as_its_user(people):
    ada, max_ = people["ada"], people["max"]
    other, run = ada.run("Hello", session_id="s"), ada.run("Refund 5", session_id="s", run_id="r")
    assert max_.ids() == [] and refusal(max_.get(f"/v1/runs/{other['run_id']}")) == (404, "not_found")
    attempts = [max_.post("/v1/runs/r/cancel"), max_.delete("/v1/runs/r")]
    attempts += [api.post("/v1/runs/r/messages", json={"text": "hi"}) for api in (max_, people["root"])]
    assert [refusal(response) for response in attempts] == [(403, "forbidden")] * 4
    assert refusal(max_.delete("/v1/sessions/s")) == (404, "not_found")
    max_.answer(run, {"deny": "No."})
    assert refusal(max_.get("/v1/sessions/s/history")) == (404, "not_found")


def test_a_manager_cannot_approve_their_own_request(people):
    run = people["max"].run("Refund 5")
    assert refusal(answer(people["max"], run, True)) == (403, "forbidden")
    assert people["mia"].answer(run, True)["output"] == "refunded 5"


def test_the_inbox_is_paged_across_users_who_chose_the_same_ids(people):
    made = [(name, people[name].run("Refund 5", run_id=id)) for id in "ab" for name in ("ada", "bob", "max")]
    pages = [inbox(people["max"], limit=1)]
    while pages[-1]["next"]:
        pages.append(inbox(people["max"], limit=1, before=pages[-1]["next"]))
    listed = [run for page in pages for run in page["runs"]]
    assert [run["user_id"] for run in listed] == ["bob", "ada", "bob", "ada"]
    for run in listed:
        assert answer(people["max"], run, True, user_id=run["user_id"]).status_code == 202
    statuses = [people[name].settled(run["run_id"])["status"] for name, run in made]
    assert statuses == ["completed", "completed", "paused"] * 2


def test_answering_one_request_never_makes_the_others_busy(people, latch):
    run = people["ada"].run("Refund 1 2 3 4 5")
    slow = {"arguments": {"amount": 1, "wait_for": latch.task.partition(" ")[2]}}
    assert answer(people["max"], run, slow).status_code == 202
    latch.reached()
    with ThreadPoolExecutor(4) as pool:
        values = {1: True, 2: {"deny": "Too much."}, 3: {"arguments": {"amount": 40}}, 4: True}
        responses = list(pool.map(lambda n: answer(people["mia"], run, values[n], n), values))
    assert [response.status_code for response in responses] == [202] * 4
    latch.release()
    output = people["ada"].settled(run["run_id"])["output"]
    assert all(part in output for part in ("refunded 1", "refunded 2", "Too much.", "refunded 40", "refunded 5"))


def test_an_admin_lists_searches_and_manages_the_whole_tenant(people):
    root = people["root"]
    for name in ("ada", "bob", "root"):
        people[name].run(f"Refund 5 for {name}", run_id="r")
    pages = [root.get("/v1/runs?limit=1").json()]
    while pages[-1]["next"]:
        pages.append(root.get("/v1/runs", params={"limit": 1, "before": pages[-1]["next"]}).json())
    assert [run["user_id"] for page in pages for run in page["runs"]] == ["root", "bob", "ada"]
    assert [run["user_id"] for run in root.get("/v1/runs?q=FOR+B").json()["runs"]] == ["bob"]
    assert root.get("/v1/runs/r").json()["user_id"] == "root"
    assert root.post("/v1/runs/r/cancel?user_id=ada").json()["user_id"] == "ada"
    assert root.delete("/v1/runs/r?user_id=bob").status_code == 204
    assert [run["status"] for run in root.get("/v1/runs").json()["runs"]] == ["paused", "cancelled"]


def test_usage_is_a_users_own_or_an_admins_tenant_and_outlives_the_runs(people):
    ada, root = people["ada"], people["root"]
    for name in ("ada", "ada", "bob"):
        people[name].delete(f"/v1/runs/{people[name].run('Hello')['run_id']}")
    assert ada.get("/v1/usage").json()["total"]["cost"] == pytest.approx(2)
    assert refusal(ada.get("/v1/usage?user_id=bob")) == (403, "forbidden")
    report = root.get("/v1/usage?by=user&by=model&since=2020-01-01").json()
    assert report["total"]["cost"] == pytest.approx(3)
    assert [(row["user"], row["usage"]["model_calls"]) for row in report["rows"]] == [("ada", 2), ("bob", 1)]
    assert root.get("/v1/usage?until=1700000000").json()["total"]["model_calls"] == 0
    assert (
        refusal(root.get("/v1/usage?by=week")) == refusal(root.get("/v1/usage?since=May")) == (422, "invalid_request")
    )


def test_a_server_with_no_sign_in_serves_one_tenant_and_its_operator_answers_anything():
    with Runner(shop) as runner, hosted(create_app(runner, tenant="acme")) as url, Api(url) as api:
        runs = [runner.run("Refund 5", tenant=tenant, user_id="ada") for tenant in ("acme", "bolt", None)]
        (listed,) = inbox(api)["runs"]
        assert api.ids() == [listed["run_id"]] == [runs[0].run_id]
        assert api.answer(listed, True)["output"] == "refunded 5"
    with pytest.raises(ConfigError, match="credentials"):
        create_app(runner, tenant="acme", tokens={"t": "ada"})
