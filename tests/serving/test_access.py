import asyncio
import json

import httpx2
import pytest
from serving.desk import desk
from serving.hosting import TOKENS, Api, frames, hosted, refusal, served

from retinue import Agent, ConfigError, Context, Runner
from retinue.server import create_app
from retinue.testing import ScriptedModel, call


def routes(api):
    return {
        (method.upper(), path) for path, item in api.get("/openapi.json").json()["paths"].items() for method in item
    }


def test_every_route_but_health_and_the_agent_card_needs_a_token(users):
    _, _, nobody = users
    for method, path in routes(nobody) - {
        ("GET", "/health"),
        ("GET", "/ready"),
        ("GET", "/.well-known/agent-card.json"),
    }:
        for header in ({}, {"Authorization": "Bearer token-of-eve"}, {"Authorization": "Basic token-of-ada"}):
            response = nobody.request(method, path, headers=header, params={"token": "token-of-ada"})
            assert refusal(response) == (401, "unauthenticated"), path
    assert [nobody.get(path).status_code for path in ("/health", "/", "/docs", "/static/main.js")] == [200] * 4


def test_two_users_can_choose_the_same_ids_without_either_noticing(users):
    ada, bob, _ = users
    for user, name in ((ada, "ada"), (bob, "bob")):
        run = user.answer(user.run(f"refund {name}", run_id="r", session_id="s"), True)
        assert (run["run_id"], run["session_id"], run["user_id"]) == ("r", "s", name)
        assert run["output"].endswith(name)
        assert user.ids(session_id="s") == ["r"]
        events = user.events("r")
        assert {(frame["data"]["root_run_id"], frame["data"]["session_id"]) for frame in events} == {("r", "s")}
        assert '"~' not in json.dumps([events, run])
    assert ada.delete("/v1/sessions/s").status_code == 204
    assert bob.get("/v1/sessions/s/history").json()["messages"][0]["text"] == "refund bob"
    assert refusal(ada.post("/v1/runs", json={"input": "hi", "run_id": "~x"})) == (422, "invalid_request")


def test_users_who_race_for_the_same_ids_each_get_their_own(tmp_path):
    async def race(url):
        async with httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as client:
            body = {"input": "hi", "run_id": "r", "session_id": "s"}
            return await asyncio.gather(*(client.post("/v1/runs", json=body, headers={"who": who}) for who in "abcdef"))

    async def authenticate(request):
        return request.headers.get("who")

    with served(desk, tmp_path / "runs.db", authenticate=authenticate) as api:
        runs = [response.json() for response in asyncio.run(race(api.url))]
    assert [(run["run_id"], run["user_id"]) for run in runs] == [("r", who) for who in "abcdef"]


def test_a_function_can_name_the_user_and_dependencies_come_from_the_server():
    def whoami(ctx: Context) -> str:
        """Say who is calling."""
        return f"{ctx.user_id} in {ctx.session_id} on {ctx.dependencies['plan']}"

    model = ScriptedModel(call("whoami"), lambda request: request.messages[-1].text)
    runner = Runner(Agent(name="a", model=model, tools=[whoami]), dependencies={"plan": "free"})
    with runner, hosted(create_app(runner, authenticate=lambda r: r.cookies.get("user"))) as url, Api(url) as api:
        assert refusal(api.get("/v1/runs")) == (401, "unauthenticated")
        api.headers["Cookie"] = "user=ada"
        for field in ({"dependencies": {"plan": "gold"}}, {"user_id": "bob"}, {"limits": None}):
            assert refusal(api.post("/v1/runs", json={"input": "hi", **field})) == (422, "invalid_request")
        assert api.run("hi", session_id="s")["output"] == "ada in s on free"


def test_a_fault_in_the_users_function_lets_nobody_in_and_tells_them_nothing(caplog):
    with served(desk, authenticate=lambda request: {}["signing-key"]) as api:
        response = api.get("/v1/runs")
    assert refusal(response) == (500, "internal")
    assert "signing-key" not in response.text and "signing-key" in caplog.text


def test_other_hosts_and_origins_are_refused_unless_allowed():
    with served(desk, allowed_hosts=["agents.test"], allowed_origins=["https://app.test"]) as api:
        for host in ("rebound.test", "127.0.0.1.rebound.test", "localhost@rebound.test"):
            assert refusal(api.get("/v1/runs", headers={"Host": host})) == (403, "forbidden_host")
        for origin in ("https://other.test", "null", "http://127.0.0.1:1"):
            response = api.post("/v1/runs", json={"input": "hi"}, headers={"Origin": origin})
            assert refusal(response) == (403, "forbidden_origin")
        for headers in ({"Host": "localhost:80"}, {"Host": "[::1]:80"}, {"Host": "agents.test"}, {"Origin": api.url}):
            assert api.get("/v1/runs", headers=headers).json()["runs"] == []
        asks = {"Origin": "https://app.test", "Access-Control-Request-Method": "POST"}
        assert api.options("/ag-ui", headers=asks).headers["access-control-allow-origin"] == "https://app.test"


def test_an_app_with_no_authentication_refuses_what_arrives_on_a_public_address():
    async def status(app):
        # In process: the address is only a label on the request, and nothing listens or connects.
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://192.0.2.1:80") as client:
            return (await client.get("/health", headers={"Host": "localhost"})).status_code

    assert asyncio.run(status(create_app(Runner()))) == 403
    assert asyncio.run(status(create_app(Runner(), tokens=TOKENS))) == 200


@pytest.mark.parametrize(
    "options",
    [
        {"tokens": {}},
        {"tokens": {"": "ada"}},
        {"tokens": {"a secret": "ada"}},
        {"tokens": {"secret": None}},
        {"tokens": TOKENS, "authenticate": print},
        {"allowed_origins": ["*"]},
        {"allowed_hosts": "example.test"},
        {"max_runs": 0},
    ],
)
def test_settings_that_would_not_do_what_they_say_are_refused(options):
    with pytest.raises(ConfigError) as caught:
        create_app(Runner(), **options)
    assert "secret" not in str(caught.value)


def test_a_body_over_a_limit_or_not_json_is_refused():
    with served(desk, max_body_bytes=200_000, max_json_depth=4) as api:
        assert refusal(api.post("/v1/runs", json={"input": "x" * 200_000})) == (413, "too_large")
        assert refusal(api.post("/v1/runs", content=(b" " * 1000 for _ in range(201)))) == (413, "too_large")
        values = ["[[[[1]]]]", "[" * 90_000 + "]" * 90_000, "NaN", "-Infinity", "1e999", "9" * 5000, "null", "{", "'a'"]
        for body in [*(f'{{"input": {value}}}'.encode() for value in values), b"", b"[]", b'{"input": "\xff"}']:
            assert refusal(api.post("/v1/runs", content=body)) == (422, "invalid_request"), body[:30]
        assert api.ids() == []
        assert api.run([[[2**70]]])["status"] == "completed"


def test_odd_ids_and_numbers_get_an_error_of_the_usual_shape(users):
    ada, _, _ = users
    for id in ("", "a/b", "a\0", "\ud800", "..", "x" * 201, 7):
        response = ada.post("/v1/runs", content=json.dumps({"input": "hi", "session_id": id}))
        assert refusal(response) == (422, "invalid_request")
    for path in ("/v1/runs/%00", "/v1/runs?member=%00", f"/v1/runs/r/events?after={2**64}", "/v1/runs?metadata=x"):
        assert refusal(ada.get(path)) == (422, "invalid_request")
    assert refusal(ada.get("/nothing")) == refusal(ada.get("/static/..%2Fapp.py")) == (404, "not_found")
    assert refusal(ada.put("/v1/runs")) == (405, "method_not_allowed")


def test_a_full_server_answers_429_but_still_honours_a_retry(latch):
    with served(desk, max_runs=1) as api:
        paused = api.run("refund")
        api.start(latch.task, run_id="r")
        for response in (api.post("/v1/runs", json={"input": "hi"}), api.post(f"/v1/runs/{paused['run_id']}/resume")):
            assert (*refusal(response), response.headers["Retry-After"]) == (429, "too_many_runs", "1")
        assert api.start(latch.task, run_id="r") == "r"
        latch.release()
        assert list(frames(api.get("/v1/runs/r/events")))[-1]["event"] == "run_completed"
        assert api.run("hi")["status"] == "completed"
