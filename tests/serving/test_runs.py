import asyncio
import json
import socket
import threading

import pytest
from fastapi import FastAPI
from pydantic import BaseModel
from serving.desk import desk
from serving.hosting import Api, frames, hosted, refusal, served, until
from serving.paced import PacedModel

from retinue import Agent, ModelResponse, Runner, workflow
from retinue.server import create_app
from retinue.testing import ScriptedModel


def test_a_run_is_accepted_before_it_ends_and_can_be_read_afterwards(api, latch):
    run_id = api.start(latch.task, session_id="s1", metadata={"ticket": 7})
    latch.reached()
    assert api.get(f"/v1/runs/{run_id}", params={"wait": 0.01}).json()["status"] == "running"
    latch.release()
    run = api.settled(run_id)
    assert (run["status"], run["output"]) == ("completed", "Desk: Billing: Clerk: released")
    assert (run["usage"]["model_calls"], run["pending"], run["metadata"]) == (6, [], {"ticket": 7})


def test_a_retry_with_the_same_id_starts_nothing(api):
    assert api.run("one", run_id="r1")["output"] == api.run("two", run_id="r1")["output"]
    assert api.ids() == ["r1"]


def test_runs_are_filtered_and_paged(api):
    api.run("hi", run_id="a", session_id="s", metadata={"tenant": "acme", "n": 7})
    api.run("hi", run_id="b", metadata={"tenant": "acme", "n": "7"})
    api.run("refund", run_id="c")
    assert api.ids(status="paused") == ["c"]
    assert api.ids(session_id="s") == ["a"]
    assert api.ids(member="other") == []
    assert api.ids(metadata="tenant=acme") == ["b", "a"]
    assert api.ids(metadata=["tenant=acme", "n=7"]) == api.ids(metadata='{"n": 7}') == ["a"]
    assert api.ids(metadata='n="7"') == ["b"]
    assert api.get("/v1/runs?limit=2").json()["next"] == "b"
    last = api.get("/v1/runs?limit=2&before=b").json()
    assert ([run["run_id"] for run in last["runs"]], last["next"]) == (["a"], None)


@pytest.mark.parametrize(
    ("task", "answer", "said"),
    [("refund", True, "refunded 12.5"), ("refund", {"deny": "too much"}, "too much"), ("question", "A-9", "A-9")],
)
def test_a_deep_request_is_answered(api, task, answer, said):
    run = api.run(task)
    assert (run["status"], run["output"], run["pending"][0]["path"]) == ("paused", None, ["desk", "billing", "clerk"])
    assert said in api.answer(run, answer)["output"]


def test_a_wrong_answer_is_refused_and_changes_nothing(api):
    run = api.run("refund")
    for answers in ({"nothing": True}, {run["pending"][0]["id"]: "yes"}):
        response = api.post(f"/v1/runs/{run['run_id']}/resume", json={"answers": answers})
        assert refusal(response) == (422, "invalid_request")
    assert 'true, false, {"deny": "why"} or' in response.json()["error"]["message"]
    assert api.settled(run["run_id"])["pending"] == run["pending"]


def test_the_api_page_describes_every_field_of_a_reply(api):
    described = api.get("/openapi.json").json()["components"]["schemas"]
    done = api.run("hello", session_id="s")
    replies = {
        "Run": done,
        "Usage": done["usage"],
        "PendingRequest": api.run("refund")["pending"][0],
        "Failure": api.run("fail")["error"],
        "Message": api.get("/v1/sessions/s/history").json()["messages"][0],
    }
    assert {name: set(described[name]["properties"]) for name in replies} == {
        name: set(reply) for name, reply in replies.items()
    }


def test_health_answers_a_head_request(api):
    assert api.head("/health").status_code == 200


def test_a_failure_has_its_path_and_cause(api):
    error = api.run("fail")["error"]
    assert (error["path"], error["type"]) == (["desk", "billing", "clerk"], "ValueError")
    assert "the ledger is locked" in error["message"]


def test_a_running_run_can_be_cancelled_and_only_then_deleted(api, latch):
    path = f"/v1/runs/{api.start(latch.task)}"
    latch.reached()
    assert refusal(api.delete(path)) == (409, "busy")
    assert api.post(f"{path}/cancel").json()["status"] == "cancelled"
    assert api.delete(path).status_code == 204
    assert refusal(api.get(path)) == (404, "not_found")


def test_a_message_reaches_a_running_run(api, latch):
    run_id = api.start(latch.task)
    latch.reached()
    assert api.post(f"/v1/runs/{run_id}/messages", json={"text": "hurry"}).status_code == 202
    latch.release()
    assert "hurry" in api.settled(run_id)["output"]
    assert refusal(api.post(f"/v1/runs/{run_id}/messages", json={"text": "late"})) == (409, "busy")


def test_a_session_has_a_history_and_can_be_erased(api):
    for text in ("one", "two"):
        api.run(text, session_id="s")
    messages = api.get("/v1/sessions/s/history").json()["messages"]
    assert [message["text"] for message in messages if message["role"] == "user"] == ["one", "two"]
    assert api.get("/v1/sessions/s/history?offset=1&limit=2").json()["messages"] == messages[1:3]
    assert api.delete("/v1/sessions/s").status_code == 204
    assert api.ids() == []


def test_a_session_that_awaits_an_approval_is_busy_unless_superseded(api):
    api.run("refund", session_id="s")
    assert refusal(api.post("/v1/runs", json={"input": "hi", "session_id": "s"})) == (409, "busy")
    assert api.run("hi", session_id="s", supersede=True)["status"] == "completed"


def test_what_a_model_was_sent_can_be_read(api):
    run_id = api.run("hello")["run_id"]
    seq = [frame["id"] for frame in api.events(run_id) if frame["event"] == "model_call_started"][-1]
    sent = api.get(f"/v1/runs/{run_id}/requests/{seq}").json()
    assert "Help the customer." in sent["instructions"]
    assert [message["role"] for message in sent["messages"]] == ["user", "assistant", "tool"]


def test_typed_input_and_output_are_json():
    class Order(BaseModel):
        number: int

    model = ScriptedModel(respond=lambda request: ModelResponse(text='{"number": 8}'))
    with served(Agent(name="next", model=model, input_type=Order, output_type=Order)) as api:
        assert api.get("/v1/info").json()["member"]["input_schema"]["required"] == ["number"]
        assert api.run({"number": 7})["output"] == {"number": 8}
        assert refusal(api.post("/v1/runs", json={"input": {"number": "x"}})) == (422, "invalid_request")


def test_deltas_are_live_and_only_stored_events_have_an_id():
    model = PacedModel(..., "Hello ", ..., "there")
    with served(Agent(name="greeter", model=model)) as api:
        run_id = api.start("hi")
        seen = []
        with api.stream("GET", f"/v1/runs/{run_id}/events") as response:
            for frame in frames(response):
                seen.append(frame)
                if frame["event"] == "model_call_started" or frame["data"].get("text"):
                    model.go()
    assert "".join(frame["data"]["text"] for frame in seen if "id" not in frame) == "Hello there"
    assert all(frame["id"] == str(frame["data"]["seq"]) for frame in seen if frame["event"] != "text_delta")
    assert seen[-1]["data"]["output"] == "Hello there"


def test_a_client_that_reconnects_after_every_event_misses_and_doubles_none(api, latch):
    run_id = api.start(latch.task)
    seen = []
    while not seen or seen[-1]["event"] != "run_completed" or seen[-1]["data"]["parent_run_id"]:
        headers = {"Last-Event-ID": seen[-1]["id"]} if seen else {}
        with api.stream("GET", f"/v1/runs/{run_id}/events", headers=headers) as response:
            seen.append(next(frame for frame in frames(response) if "id" in frame))
        if seen[-1]["data"].get("tool") == "hold":
            latch.release()
    assert seen == api.events(run_id)
    assert api.events(run_id, params={"after": seen[-1]["id"]}) == []


def test_a_client_that_never_reads_holds_up_no_run():
    attached = threading.Event()

    @workflow
    async def chatty(ctx, input):
        await asyncio.to_thread(attached.wait, 60)
        for _ in range(200):
            ctx.emit("blob", "x" * 100_000)  # in all, far more than the sockets can hold
            await asyncio.sleep(0)
        return "done"

    with served(chatty) as api, socket.create_connection(("127.0.0.1", api.base_url.port)) as stalled:
        run_id = api.start("go")
        stalled.sendall(f"GET /v1/runs/{run_id}/events HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        assert stalled.recv(12) == b"HTTP/1.1 200"
        attached.set()
        assert api.settled(run_id)["output"] == "done"


def test_a_mounted_app_works_under_its_prefix_and_takes_up_unfinished_runs(tmp_path, latch):
    with served(desk, tmp_path / "runs.db") as api:
        run_id = api.start(latch.task)
        latch.reached()
    latch.release()
    outer = FastAPI()
    with Runner(desk, db=tmp_path / "runs.db") as runner:
        outer.mount("/agents", create_app(runner, authenticate=None))
        with hosted(outer) as url, Api(f"{url}/agents") as api:
            until(lambda: api.settled(run_id)["status"] == "completed")
            assert api.get("/openapi.json").json()["servers"] == [{"url": "/agents"}]


def test_a_run_with_any_id_from_python_can_be_inspected(tmp_path):
    with Runner(desk, db=tmp_path / "runs.db") as runner:
        runner.run("hi", run_id="team/7 é", session_id="a/b")
    with served(None, tmp_path / "runs.db") as api:
        assert api.settled("team/7 é")["status"] == "completed"
        assert api.events("team%2F7 é")[-1]["event"] == "run_completed"
        assert api.get("/v1/sessions/a%2Fb/history").json()["messages"][0]["text"] == "hi"


def test_any_text_comes_back_as_it_was_sent(api):
    text = "nul \0, half a pair \ud83d, \u2028 and\r\n\ndata: a frame"
    body = {"input": text, "session_id": "é 😀", "metadata": {text: text}}
    run = api.settled(api.post("/v1/runs", content=json.dumps(body)).json()["run_id"])
    assert (run["output"], run["metadata"]) == (f"Desk: Billing: Clerk: {text}", {text: text})
    assert api.events(run["run_id"])[-1]["data"]["output"] == run["output"]
    assert api.ids(metadata=json.dumps({text: text})) == [run["run_id"]]
