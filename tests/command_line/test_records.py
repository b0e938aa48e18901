import json
import os
import re

import pytest
from command_line import teams

from retinue import RunError, Runner


@pytest.fixture
def stored(folder, monkeypatch):
    monkeypatch.chdir(folder.path)
    folder.env["RETINUE_DB"] = "runs.db"
    with Runner(teams.shop, db="runs.db") as runner:
        runner.run(teams.HOSTILE, run_id="good", metadata={"team": "a"}, session_id="s")
    with Runner(teams.refunds, db="runs.db") as runner:
        runner.run("refund it", run_id="waiting")
    with Runner(teams.failing, db="runs.db") as runner, pytest.raises(RunError):
        runner.run("open up", run_id="bad")
    return folder


def listed(folder, options=""):
    return [line.split()[:2] for line in folder.sh(f"retinue runs {options}").stdout.splitlines()[1:]]


def test_runs_are_listed_newest_first_filtered_and_paged(stored):
    assert listed(stored) == [["bad", "failed"], ["waiting", "paused"], ["good", "completed"]]
    assert listed(stored, "--status paused") == [["waiting", "paused"]]
    assert listed(stored, "--metadata team=a --session s") == [["good", "completed"]]
    page = stored.sh("retinue runs --limit 1 --before bad")
    assert "waiting" in page.stdout and "--before waiting" in page.stderr


def test_show_draws_the_tree_and_counts_by_member(stored):
    shown = stored.sh("retinue show good").stdout
    assert re.search(r'✓ lead .*\n.*─ ✓ orders .*\n.*─ ✓ lookup\(order="A1"\) → A1 has shipped', shown)
    assert re.search(r"\norders +1 +\S+s +2 +1\d\d +2\d\b", shown)
    assert shown.endswith("Lead: A1 has shipped\n") and "\x1b" not in shown

    data = json.loads(stored.sh("retinue show good --json").stdout)
    assert [member["name"] for member in data["members"]] == ["lead", "orders"]
    assert sum(member["usage"]["total_tokens"] for member in data["members"]) == data["usage"]["total_tokens"] > 0
    assert (data["input"], data["events"][-1]["type"]) == (teams.HOSTILE, "run_completed")


def test_show_says_what_a_run_waits_for_or_why_it_failed(stored):
    assert "lead > billing wants to call refund" in stored.sh("retinue show waiting", PYTHONIOENCODING="ascii").stdout
    assert re.search(r"Error: lead > clerk: .*the shop is closed", stored.sh("retinue show").stdout)
    assert "nothing" in stored.sh("retinue show nothing", code=2).stderr


def test_prune_deletes_only_what_is_old_and_not_waiting(stored):
    assert stored.sh("retinue prune --older-than 1h").stdout == "Deleted 0 runs.\n"
    stored.sh("retinue prune --older-than 0s")
    assert listed(stored) == [["waiting", "paused"]]


def test_cancel_ends_a_waiting_run_and_leaves_an_ended_one(stored):
    assert stored.sh("retinue cancel waiting").stdout == "Cancelled.\n"
    assert "had already completed" in stored.sh("retinue cancel good").stdout
    assert "nothing" in stored.sh("retinue cancel nothing", code=2).stderr
    assert listed(stored) == [["bad", "failed"], ["waiting", "cancelled"], ["good", "completed"]]


def test_a_file_that_is_not_a_database_is_refused_and_left_alone(folder):
    before = (folder.path / "teams.py").read_bytes()
    done = folder.sh("retinue runs --db teams.py", code=1)
    assert done.stderr.startswith("Error: ") and done.stderr.count("\n") == 1
    assert (folder.path / "teams.py").read_bytes() == before


def test_a_mistyped_url_is_refused_without_showing_its_password(folder):
    said = folder.sh("retinue runs --db postgresql:/ada:hunter2@127.0.0.1/runs", code=2).stderr
    assert "postgresql://USER" in said and "hunter2" not in said


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs Linux")
@pytest.mark.parametrize("command", ["runs", "show"])
def test_a_report_that_cannot_be_written_gives_no_traceback(stored, command):
    assert re.fullmatch(
        r"Error: Cannot write the output: .*\n", stored.sh(f"retinue {command} >/dev/full", code=1).stderr
    )
    assert stored.sh(f"retinue {command} >&-").stderr == ""
