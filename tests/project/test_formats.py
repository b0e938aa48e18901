import shutil
from pathlib import Path

import pytest
from project.stored_team import Quote, effects, shop

from retinue import Runner
from retinue.testing import replay


@pytest.fixture(params=sorted(Path(__file__).parent.glob("format_*.db")), ids=lambda path: path.stem)
def runner(request, tmp_path):
    effects.clear()
    with Runner(shop, db=shutil.copy(request.param, tmp_path)) as runner:
        yield runner


def test_a_released_database_opens_whole(runner):
    assert [(run.run_id, run.status) for run in runner.runs(user_id="u")] == [
        ("crash", "interrupted"),
        ("fail", "failed"),
        ("paused", "paused"),
        ("completed", "completed"),
    ]
    done = runner.get("completed")
    assert (done.output, done.state, done.metadata) == (Quote(600), {"charges": 1}, {"case": "completed"})
    assert (done.usage.model_calls, done.usage.by_member["billing"].total_tokens) == (8, 30)
    assert [message.text for message in runner.history("s")] == ["café \0", '{"cents":600}', "café \0"]
    assert isinstance(runner.get("fail").error.__cause__, ConnectionError)
    assert replay(runner, "completed").output == Quote(600)


@pytest.mark.parametrize(("run_id", "charges"), [("paused", 2), ("fail", 1), ("crash", 1)])
def test_its_unfinished_runs_go_on_and_repeat_nothing(runner, run_id, charges):
    result = runner.resume(run_id)
    result = runner.resume(run_id, answers={request.id: True for request in result.pending})
    assert (result.output, result.state, result.usage.model_calls) == (Quote(600), {"charges": charges}, 8)
    assert effects == ["charge"]
