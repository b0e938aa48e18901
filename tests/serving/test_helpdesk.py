"""Drives examples/helpdesk over HTTP, as its README does."""

import importlib
import sys
from pathlib import Path

import pytest
from serving.hosting import Api, hosted, refusal, until

from retinue.testing import ScriptedModel, call


def respond(request):
    last = request.messages[-1]
    if last.role == "tool":
        return last.text
    verb, order_id, *amount = last.text.split()
    if verb == "Refund":
        return call("refund", order_id=int(order_id), amount=float(amount[0]))
    return call("look_up_order", order_id=int(order_id))


@pytest.fixture
def as_(tmp_path, monkeypatch):
    """Gives the client of a person in a tenant."""
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "examples" / "helpdesk")
    product = importlib.import_module("product")
    tokens = {f"{caller.tenant}-{caller.user_id}": caller for caller in product.PEOPLE}
    with hosted(product.make_app(tokens, tmp_path / "helpdesk.db", ScriptedModel(respond=respond))) as url:
        clients = {token: Api(url, token) for token in tokens}
        yield clients.get
        for client in clients.values():
            client.close()
    del sys.modules["product"], sys.modules["shops"]


def completed(api, run_id):
    return until(lambda: (run := api.settled(run_id))["status"] == "completed" and run)["output"]


def test_two_shops_share_a_server_and_nothing_else(as_):
    ada, max_, owner, other_ada, rival = map(as_, ["acme-ada", "acme-max", "acme-owner", "bolt-ada", "bolt-owner"])
    ids = {"member": "desk", "run_id": "table", "session_id": "chat"}
    run = ada.run("Refund 1 9000", **ids)
    assert "bell" in other_ada.run("Find 1", **ids)["output"]
    assert ada.run("Find 3", member="desk")["output"].endswith("You have no order 3.")

    (request,) = run["pending"]
    approval = {"answers": {request["id"]: {"arguments": {"order_id": 1, "amount": 400}}}}
    assert request["until"] == pytest.approx(run["updated"] + 3 * 86_400, abs=60)
    assert refusal(ada.post("/v1/runs/table/resume", json=approval)) == (403, "forbidden")
    assert rival.get("/v1/inbox").json()["runs"] == []
    assert [run["run_id"] for run in max_.get("/v1/inbox").json()["runs"]] == ["table"]
    assert max_.get("/v1/sessions/chat/history").json()["messages"][0]["text"] == "Refund 1 9000"
    max_.post("/v1/runs/table/resume", json=approval).raise_for_status()
    assert completed(ada, "table").endswith("Refunded $400 for the oak dining table.")
    assert "Acme Furniture" in owner.get("/v1/runs/table/events").text
    assert "Acme Furniture" not in ada.get("/v1/runs/table/events").text

    ada.start(2, member="returns", run_id="lamp")
    parcel = {"name": "parcel", "value": {"condition": "dented"}, "key": "scan-1"}
    assert refusal(ada.post("/v1/runs/lamp/signals", json=parcel)) == (403, "forbidden")
    as_("acme-warehouse").post("/v1/runs/lamp/signals", json=parcel).raise_for_status()
    assert completed(ada, "lamp") == "Refunded $20 for the lamp."

    report = {"member": "digest", "input": "Today", "cron": "* * * * * *", "timezone": "Europe/Paris"}
    owner.put("/v1/schedules/daily", json=report).raise_for_status()
    assert completed(owner, until(lambda: owner.ids(member="digest"))[-1]) == "Today: $420 refunded so far."
    assert owner.delete("/v1/schedules/daily").status_code == 204 and rival.ids(member="digest") == []

    bill = owner.get("/v1/usage?by=user").json()
    assert [(row["user"], row["usage"]["model_calls"]) for row in bill["rows"]] == [("ada", 4)]
    ada.delete("/v1/sessions/chat").raise_for_status()
    assert owner.get("/v1/usage?by=user").json() == bill
    assert [other_ada.run("Find 1", member="desk")["status"] for _ in range(5)] == ["completed"] * 4 + ["failed"]
    assert ada.run("Find 1", member="desk")["status"] == "completed"
