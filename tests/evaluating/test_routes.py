import contextlib
import json

import pytest
from evaluating.shop import clerk
from serving.hosting import Api, refusal, served

from retinue import Caller, Runner
from retinue.evals import Case, evaluate, read_cases

CALLERS = {
    "token-of-ada": Caller("ada", tenant="acme"),
    "token-of-mo": Caller("mo", tenant="acme", roles=["admin"]),
    "token-of-eve": Caller("eve", tenant="bolt", roles=["admin"]),
}


@pytest.fixture
def people(file):
    """A customer, her tenant's admin, and another tenant's."""
    with served(clerk(), file, tokens=CALLERS) as server, contextlib.ExitStack() as exits:
        yield [exits.enter_context(Api(server.url, token)) for token in CALLERS]


def test_a_bad_run_becomes_a_fork_and_a_case_for_its_own_tenants_admin_alone(people, paid, tmp_path):
    ada, mo, eve = people
    run = ada.run("refund A", run_id="r")
    ada.run("hello")
    rated = ada.post("/v1/runs/r/feedback", json={"score": 0, "comment": "Too slow."}).json()["feedback"]
    assert (rated["score"], rated["by"], mo.ids(max_score=0.5), eve.ids(max_score=0.5)) == (0, "ada", ["r"], [])
    for body in ({}, {"score": 2}, {"score": 1, "by": "mo"}):
        assert refusal(ada.post("/v1/runs/r/feedback", json=body)) == (422, "invalid_request")

    fork = mo.settled(mo.post("/v1/runs/r/fork").json()["run_id"])
    assert (fork["output"], fork["forked_from"], paid) == (run["output"], "r", ["A"])
    (tmp_path / "cases.jsonl").write_text(json.dumps(mo.get("/v1/runs/r/case").json()))
    (case,) = read_cases(tmp_path / "cases.jsonl")
    assert ("Too slow." in case.rubric, case.tool_results[0].result) == (True, run["output"])

    for method, path in (("POST", "/v1/runs/r/fork"), ("GET", "/v1/runs/r/case")):
        assert [who.request(method, path).status_code for who in (ada, eve)] == [403, 404]
    assert eve.post("/v1/runs/r/feedback", json={"score": 1}).status_code == 404


def test_an_admin_reads_compares_and_deletes_their_own_tenants_evaluations(people, file):
    _, mo, eve = people
    for name, script in (("v/1", "no"), ("v2", None)):
        with Runner(clerk(script), db=file) as runner:
            evaluate(runner, [Case("yes", "yes", id="y")], name=name, tenant="acme")

    def names(who):
        return [each["name"] for each in who.get("/v1/evaluations").json()["evaluations"]]

    assert (names(mo), names(eve), mo.ids()) == (["v2", "v/1"], [], [])
    (trial,) = mo.get("/v1/evaluations/v/1").json()["results"][0]["trials"]
    assert (trial["passed"], mo.settled(trial["run_id"])["trial"]) == (False, "v/1")
    pair = {"before": "v/1", "after": "v2"}
    assert mo.get("/v1/comparison", params=pair).json()["overall"]["changed"] == [{"id": "y", "before": 0, "after": 1}]
    for response in (eve.get("/v1/comparison", params=pair), eve.delete("/v1/evaluations/v2")):
        assert (response.status_code, "v/1" in response.text and "v2" in response.text) == (404, False)
    assert mo.delete("/v1/evaluations/v/1").status_code == 204
    assert (names(mo), mo.get(f"/v1/runs/{trial['run_id']}").status_code) == (["v2"], 404)
