import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from programs import need
from software_team.support import FIXES, HELLO, READ, RIGHT, TYPOS, WRITE, WRONG, passes, players, role, tasks

from retinue import ConfigError, Runner, software
from retinue.testing import call

STUDY = [call("list_files"), "There are no tests."]
SPELT = passes("! grep -iE 'teh|matt' notes.txt")


@pytest.fixture(autouse=True)
def sandbox():
    need("bwrap")


def run(team, task, root, model):
    return team.run(task, model=model, dependencies={"workspace": root}).output


@pytest.mark.parametrize("team", [software.manager, software.delegator], ids=["manager", "delegator"])
def test_a_team_writes_a_script_that_prints_hello(root, team):
    model = players(
        manager=[call("ask_coder", task=HELLO), call("ask_review", task=HELLO), "Done."],
        study=STUDY,
        coder=[WRITE, "Done."],
        verifier=passes("test $(./hello.sh) = hello"),
    )
    report = run(team, HELLO, root, model)
    assert subprocess.run([root / "hello.sh"], capture_output=True).stdout == b"hello\n"
    assert report.approved and "+echo hello\n" in report.diff
    assert {HELLO in task and report.diff in task for task in tasks(model, "verifier")} == {True}


@pytest.mark.parametrize("team", [software.manager, software.delegator], ids=["manager", "delegator"])
def test_a_team_fixes_the_typos_in_a_file(root, team):
    (root / "notes.txt").write_bytes(WRONG.encode())
    fixer = [READ, FIXES, "Fixed."]
    manager = [call("ask_typo_fixer", task=TYPOS), "Done."]
    report = run(
        team, TYPOS, root, players(manager=manager, study=STUDY, coder=fixer, typo_fixer=fixer, verifier=SPELT)
    )
    assert (root / "notes.txt").read_bytes() == RIGHT.encode()
    assert report.approved and "-Teh cat\n" in report.diff


def test_a_rejected_attempt_is_mended_in_round_two(root):
    (root / "notes.txt").write_bytes(WRONG.encode())
    model = players(study=STUDY, coder=lambda task: [READ, FIXES["rejected" in task], "Fixed."], verifier=SPELT)
    report = run(software.delegator, TYPOS, root, model)
    _, second = tasks(model, "coder")
    assert TYPOS in second and "sat on teh matt" in second
    assert report.approved and (root / "notes.txt").read_bytes() == RIGHT.encode()
    assert "-Teh cat\n" in tasks(model, "verifier")[1]


def test_the_rounds_are_bounded_and_the_rejection_is_reported(root):
    model = players(study=STUDY, coder=["I did it."], verifier=passes("./hello.sh"))
    report = run(software.team("delegator", rounds=2), HELLO, root, model)
    assert len(tasks(model, "coder")) == 2 and not report.approved
    assert "No changes.\n\nRejected: " in str(report)


def test_neither_the_study_nor_the_verifier_can_change_the_workspace(root):
    model = players(study=[WRITE, "Notes."], coder=["No."], verifier=passes("echo x > a"))
    assert run(software.delegator, HELLO, root, model).diff == "No changes." and os.listdir(root) == []


def test_delegation_goes_three_levels_deep_with_specialists_on_their_own_model(root):
    sql = "ALTER TABLE users ADD COLUMN age int;\n"
    leader = players(manager=[call("ask_database", task="Store ages"), "Done."])
    cheap = players(
        database=[call("ask_postgres_migration", task="Add users.age int"), "Added."],
        postgres_migration=[call("write_file", path="migrations/0001_age.sql", content=sql), "Written."],
        verifier=passes("ls migrations/*.sql"),
    )
    with Runner(software.team(member_model=cheap), model=leader, dependencies={"workspace": root}) as runner:
        stream = runner.run("Store ages", stream=True)
        paths = {event.path for event in stream}
    assert ("software", "manager", "database", "postgres_migration") in paths
    assert (root / "migrations/0001_age.sql").read_text() == sql and stream.result.output.approved
    assert set(map(role, leader.requests)) == {"manager"}


@pytest.mark.parametrize("moment", ["before", "after"])
def test_a_kill_in_mid_edit_resumes_with_no_edit_applied_twice(root, moment):
    (root / "notes.txt").write_text("one\n")
    command = [sys.executable, "-m", "software_team.killed", root]
    options = {"cwd": Path(__file__).parent.parent, "capture_output": True, "text": True}
    assert subprocess.run([*command, moment], **options).returncode == -signal.SIGKILL
    assert (root / "notes.txt").read_text() == ("one two three\n" if moment == "after" else "one two\n")
    resumed = subprocess.run([*command, "resume"], **options)
    assert (root / "notes.txt").read_text() == "one two three four\n", resumed.stderr
    assert resumed.stdout.count("Edited notes.txt.") == 3 and "-one\n+one two three four\n" in resumed.stdout
    assert sorted(os.listdir(root)) == [".retinue", "notes.txt"]


def test_a_copy_overwrites_nothing(tmp_path):
    (tmp_path / "verifier.md").write_text("mine")
    with pytest.raises(ConfigError, match="Nothing was copied"):
        software.copy(tmp_path)
    assert os.listdir(tmp_path) == ["verifier.md"]
