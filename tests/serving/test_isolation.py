"""Every route, as another tenant and as another user.

Ada of Acme has a paused run "r" in the session "s", a memory, a schedule and an evaluation. An outsider makes each
request twice: to her server, and to one that she has never used. The answers must be the same.
"""

import contextlib
import itertools
import re

import pytest
from serving.hosting import Api, hosted

from retinue import Agent, Caller, Runner, tool
from retinue.evals import Case, evaluate
from retinue.server import create_app
from retinue.testing import ScriptedModel, call
from retinue.tools import Memory

ALL_ROLES = ["admin", "manager", "metrics"]
CALLERS = {
    "ada": Caller("ada", tenant="acme"),
    "boss": Caller("boss", tenant="acme", roles=["admin", "manager"]),
    "another-user": Caller("bob", tenant="acme"),
    "another-role": Caller("cy", tenant="acme", roles=["clerk"]),
    "another-tenant": Caller("ada", tenant="bolt", roles=ALL_ROLES),
    "no-tenant": Caller("ada", roles=["admin", "manager"]),
}
PATH = {"run_id": "r", "session_id": "s", "seq": 2, "model": "shop", "name": "e", "schedule_id": "daily"}
MESSAGES = [{"id": "m", "role": "user", "content": "mine"}]


def requests(request_id):
    """Add each new route here, with a request that would reach Ada's data. Put those that erase or start last."""
    resume = [{"interruptId": request_id, "status": "resolved", "payload": True}]
    filters = [{"session_id": "s"}, {"metadata": "k=SECRET"}, {"status": "paused"}, {"q": "SECRET"}, {"before": "r"}]
    return {
        "GET /health": [{}],
        "GET /.well-known/agent-card.json": [{}],
        "POST /a2a": [
            {"json": {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"id": "r"}}}
            for method in ("GetTask", "ListTasks")
        ],
        "GET /ready": [{}],
        "GET /metrics": [{}],
        "GET /v1/info": [{}],
        "GET /v1/models": [{}],
        "GET /v1/models/{model}": [{}],
        "GET /v1/runs": [{}, *({"params": params} for params in filters)],
        "GET /v1/inbox": [{}, {"params": {"before": "r"}}],
        "GET /v1/usage": [{}, {"params": {"by": ["tenant", "user"]}}],
        "GET /v1/schedules": [{}],
        "GET /v1/memories": [{}],
        "GET /v1/evaluations": [{}],
        "GET /v1/evaluations/{name}": [{}],
        "GET /v1/comparison": [{"params": {"before": "e", "after": "e"}}],
        "GET /v1/runs/{run_id}/case": [{}],
        "GET /v1/runs/{run_id}": [{}, {"params": {"wait": 1}}],
        "GET /v1/runs/{run_id}/events": [{}],
        "GET /v1/runs/{run_id}/requests/{seq}": [{}],
        "GET /v1/sessions/{session_id}/history": [{}],
        "PATCH /v1/memories/{memory_id}": [{"json": {"text": "Mine."}}],
        "POST /v1/runs/{run_id}/signals": [{"json": {"name": "paid"}}],
        "POST /v1/runs/{run_id}/feedback": [{"json": {"score": 0}}],
        "POST /v1/runs/{run_id}/fork": [{}],
        "POST /v1/runs/{run_id}/messages": [{"json": {"text": "hi"}}],
        "POST /v1/runs/{run_id}/resume": [{"json": {"answers": {request_id: True}}}, {}],
        "POST /v1/runs/{run_id}/cancel": [{}],
        "DELETE /v1/memories/{memory_id}": [{}],
        "DELETE /v1/evaluations/{name}": [{}],
        "DELETE /v1/schedules/{schedule_id}": [{}],
        "PUT /v1/schedules/{schedule_id}": [{"json": {"input": "mine", "cron": "0 0 29 2 *", "session_id": "s"}}],
        "DELETE /v1/runs/{run_id}": [{}],
        "DELETE /v1/sessions/{session_id}": [{}],
        "POST /ag-ui": [
            {"json": {"threadId": "s", "runId": "r", "messages": MESSAGES, "resume": resume}},
            {"json": {"threadId": "s", "runId": "r", "messages": MESSAGES}},
        ],
        "POST /v1/runs": [{"json": {"input": "mine", "run_id": "r", "session_id": "s"}}],
        "POST /v1/chat/completions": [
            {"json": {"messages": MESSAGES}, "headers": {"X-Session-Id": "s", "Idempotency-Key": "r"}}
        ],
    }


@tool(requires_approval=True, approvers=["manager"])
def refund(reason: str) -> str:
    """Give money back."""
    return "Refunded."


def respond(request):
    if request.messages[0].text != "SECRET":
        return f"Heard: {[message.text for message in request.messages]}"
    return call("refund", reason="SECRET") if request.messages[1:] else call("remember", text="Her SECRET")


shop = Agent(name="shop", tools=[refund, Memory()], model=ScriptedModel(respond=respond))


@contextlib.contextmanager
def server():
    with Runner(shop) as runner, hosted(create_app(runner, tokens=CALLERS, metrics=True, drain_seconds=0)) as url:
        yield runner, url


def plant(runner):
    """Gives Ada something that each route could show. Returns the ids that the requests need."""
    ada = {"tenant": "acme", "user_id": "ada"}
    evaluate(runner, [Case("Another SECRET", expected="SECRET")], name="e", tenant="acme")
    runner.schedule("daily", "SECRET", cron="0 0 29 2 *", **ada)
    run = runner.run("SECRET", run_id="r", session_id="s", metadata={"k": "SECRET"}, **ada)
    return {**PATH, "request_id": run.pending[0].id, "memory_id": runner.memories(**ada)[0].id}


def walk(url, token, ids, *claims, only=""):
    """Each request, once with each of the `claims` in its query. Gives its status, and its body less the times."""
    with Api(url, token) as api:
        for route, variants in requests(ids["request_id"]).items():
            method, path = route.split()
            for options, claim in itertools.product(variants, claims) if route.startswith(only) else ():
                options = {**options, "params": {**claim, **options.get("params", {})}}
                response = api.request(method, path.format(**ids), **options)
                yield (
                    route,
                    response.status_code,
                    re.sub(r"\b\d{10,}(\.\d+)?|\d{4}-\d\d-\d\dT[\d:.]+Z", "TIME", response.text.replace(url, "")),
                )


def test_the_walk_leaves_out_no_route_and_its_requests_would_find_something():
    with server() as (runner, url), Api(url) as api:
        described = api.get("/openapi.json").json()["paths"]
        assert set(requests("")) == {f"{method.upper()} {path}" for path in described for method in described[path]}
        found = walk(url, "boss", plant(runner), {"user_id": "ada"})
        assert [(route, text) for route, status, text in found if "{" in route and status == 404] == []


@pytest.mark.parametrize("outsider", ["another-user", "another-role", "another-tenant", "no-tenant"])
def test_no_route_shows_or_changes_anything_for_an_outsider(outsider):
    claims = {}, {"user_id": "ada", "tenant": "acme"}
    with server() as (runner, hers), server() as (_, empty):
        ids = plant(runner)
        before = list(walk(hers, "boss", ids, {"user_id": "ada"}, only="GET"))
        answers = list(walk(hers, outsider, ids, *claims))
        assert answers == list(walk(empty, outsider, ids, *claims))
        assert "SECRET" not in str(answers)
        assert list(walk(hers, "boss", ids, {"user_id": "ada"}, only="GET")) == before


def test_a_body_cannot_say_who_is_calling():
    claim = {"tenant": "acme", "user_id": "bob", "roles": ["admin"]}
    with server() as (_, url), Api(url, "another-tenant") as api:
        run_id = api.run("hi")["run_id"]
        for path, body in {"/v1/runs": {"input": "hi"}, f"/v1/runs/{run_id}/resume": {}}.items():
            assert "from your credentials" in api.post(path, json={**body, **claim}).json()["error"]["message"]
        api.post("/v1/chat/completions", json={"messages": MESSAGES, **claim}).raise_for_status()
        api.post("/ag-ui", json={"threadId": "t", "runId": "u", "messages": MESSAGES, **claim}).raise_for_status()
        assert [(run["tenant"], run["user_id"]) for run in api.get("/v1/runs").json()["runs"]] == [("bolt", "ada")] * 3
