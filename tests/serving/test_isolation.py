"""Every route, as another tenant and as another user.

Ada of Acme has a paused run "r" in the session "s". An outsider makes each request twice: to her server, and to one
that she has never used. The answers must be the same.
"""

import contextlib
import re

import pytest
from serving.hosting import Api, served

from retinue import Agent, Caller, tool
from retinue.testing import ScriptedModel, call

ALL_ROLES = ["admin", "manager", "metrics"]
CALLERS = {
    "ada": Caller("ada", tenant="acme"),
    "boss": Caller("boss", tenant="acme", roles=["admin", "manager"]),
    "another-user": Caller("bob", tenant="acme"),
    "another-role": Caller("cy", tenant="acme", roles=["clerk"]),
    "another-tenant": Caller("ada", tenant="bolt", roles=ALL_ROLES),
    "no-tenant": Caller("ada", roles=["admin", "manager"]),
}
PATH = {"run_id": "r", "session_id": "s", "seq": 2, "model": "shop"}
MESSAGES = [{"id": "m", "role": "user", "content": "mine"}]


def requests(request_id):
    """Add each new route here, with a request that would reach Ada's data. Put those that erase or start last."""
    resume = [{"interruptId": request_id, "status": "resolved", "payload": True}]
    filters = [{"session_id": "s"}, {"metadata": "k=SECRET"}, {"status": "paused"}, {"q": "SECRET"}, {"before": "r"}]
    return {
        "GET /health": [{}],
        "GET /ready": [{}],
        "GET /metrics": [{}],
        "GET /v1/info": [{}],
        "GET /v1/models": [{}],
        "GET /v1/models/{model}": [{}],
        "GET /v1/runs": [{}, *({"params": params} for params in filters)],
        "GET /v1/inbox": [{}, {"params": {"before": "r"}}],
        "GET /v1/usage": [{}, {"params": {"by": ["tenant", "user"]}}],
        "GET /v1/runs/{run_id}": [{}, {"params": {"wait": 1}}],
        "GET /v1/runs/{run_id}/events": [{}],
        "GET /v1/runs/{run_id}/requests/{seq}": [{}],
        "GET /v1/sessions/{session_id}/history": [{}],
        "POST /v1/runs/{run_id}/messages": [{"json": {"text": "hi"}}],
        "POST /v1/runs/{run_id}/resume": [{"json": {"answers": {request_id: True}}}, {}],
        "POST /v1/runs/{run_id}/cancel": [{}],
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
    said = " ".join(message.text for message in request.messages)
    return call("refund", reason=said) if said == "SECRET" else f"Heard: {said}"


shop = Agent(name="shop", tools=[refund], model=ScriptedModel(respond=respond))


@contextlib.contextmanager
def server():
    with served(shop, tokens=CALLERS, metrics=True) as api:
        yield api.url


def plant(url):
    """Gives Ada something that each route could show. Returns her run."""
    with Api(url, "ada") as ada:
        return ada.run("SECRET", run_id="r", session_id="s", metadata={"k": "SECRET"})


def walk(url, token, request_id, **claims):
    """Each request, with its status and its body less the times."""
    with Api(url, token) as api:
        for route, variants in requests(request_id).items():
            method, path = route.split()
            for options in variants:
                options = {**options, "params": {**claims, **options.get("params", {})}}
                response = api.request(method, path.format(**PATH), **options)
                yield route, response.status_code, re.sub(r"\b\d{10,}(\.\d+)?", "TIME", response.text)


def test_the_walk_leaves_out_no_route_and_its_requests_would_find_something():
    with server() as url, Api(url) as api:
        described = api.get("/openapi.json").json()["paths"]
        assert set(requests("")) == {f"{method.upper()} {path}" for path in described for method in described[path]}
        found = walk(url, "boss", plant(url)["pending"][0]["id"], user_id="ada")
        assert [(route, text) for route, status, text in found if "{" in route and status in (404, 422)] == []


@pytest.mark.parametrize("claims", [{}, {"user_id": "ada", "tenant": "acme"}], ids=["plainly", "naming her"])
@pytest.mark.parametrize("outsider", ["another-user", "another-role", "another-tenant", "no-tenant"])
def test_no_route_shows_or_changes_anything_for_an_outsider(outsider, claims):
    with server() as hers, server() as empty, Api(hers, "ada") as ada:
        request_id = plant(hers)["pending"][0]["id"]
        views = [path.format(**PATH) for method, path in map(str.split, requests("")) if method == "GET"]
        before = [ada.get(path).text for path in views if path != "/v1/info"]
        answers = list(walk(hers, outsider, request_id, **claims))
        assert answers == list(walk(empty, outsider, request_id, **claims))
        assert "SECRET" not in str(answers)
        assert [ada.get(path).text for path in views if path != "/v1/info"] == before


@pytest.mark.parametrize("field", ["tenant", "roles", "user_id", "by"])
def test_a_body_cannot_say_who_is_calling(field):
    with server() as url, Api(url, "another-tenant") as api:
        run_id = api.run("hi")["run_id"]
        for path, body in {"/v1/runs": {"input": "hi"}, f"/v1/runs/{run_id}/resume": {}}.items():
            assert "from your credentials" in api.post(path, json={**body, field: "acme"}).json()["error"]["message"]
        api.post("/v1/chat/completions", json={"messages": MESSAGES, field: "acme"}).raise_for_status()
        api.post("/ag-ui", json={"threadId": "t", "runId": "u", "messages": MESSAGES, field: "acme"}).raise_for_status()
        assert [(run["tenant"], run["user_id"]) for run in api.get("/v1/runs").json()["runs"]] == [("bolt", "ada")] * 3
