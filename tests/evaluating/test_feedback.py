import math

import pytest

from retinue import Agent, ConfigError, NotFoundError, Runner
from retinue.testing import ScriptedModel


@pytest.fixture(params=["memory", "sqlite"])
def runner(request, tmp_path):
    agent = Agent(name="a", model=ScriptedModel(respond=lambda _: "Hi."))
    with Runner(agent, db=None if request.param == "memory" else tmp_path / "runs.db") as runner:
        for id in ("bad", "good", "remarked", "unrated"):
            runner.run("Hello", run_id=id, user_id="ada")
        yield runner


def test_runs_are_found_by_their_feedback(runner):
    rated = runner.feedback("bad", 0, "Rude.", user_id="ada")
    runner.feedback("good", 0.2)
    runner.feedback("good", True, by="mo")
    runner.feedback("remarked", comment="Hm.")

    def ids(**filters):
        return [run.run_id for run in runner.runs(**filters)]

    assert (rated.feedback.score, rated.feedback.comment, rated.feedback.by) == (0, "Rude.", "ada")
    assert runner.get("good").to_dict()["feedback"] | {"time": 0} == {
        "score": 1,
        "comment": None,
        "by": "mo",
        "time": 0,
    }
    assert (ids(max_score=0.5), ids(min_score=0.5)) == (["bad"], ["good"])
    assert (ids(has_feedback=True), ids(has_feedback=False)) == (["remarked", "good", "bad"], ["unrated"])


def test_wrong_feedback_is_refused_and_changes_nothing(runner):
    for arguments in [(), (5,), (-1,), (math.nan,), ("1",), (None, " "), (1, 7), (1, "x" * 10_001)]:
        with pytest.raises(ConfigError):
            runner.feedback("bad", *arguments)
    with pytest.raises(NotFoundError):
        runner.feedback("bad", 0, user_id="eve")
    assert runner.runs(has_feedback=True) == []
