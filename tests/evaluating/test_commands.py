import json
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from evaluating.shop import clerk

from retinue import Runner

PROMPTS = """
from shop import clerk
careless, careful = clerk("look A"), clerk("look A; refund A")
def broken(case, result): raise KeyError("rate")
"""


@pytest.fixture
def shop(folder):
    shutil.copy(Path(__file__).with_name("shop.py"), folder.path)
    (folder.path / "prompts.py").write_text(PROMPTS)
    return folder


def test_a_bad_run_becomes_a_case_and_then_a_comparison(shop):
    (shop.path / ".retinue").mkdir()
    with Runner(clerk("look A"), db=shop.path / ".retinue/runs.db") as runner:
        runner.run("I was charged twice", run_id="bad")
        runner.run("Hello")
    shop.sh("retinue feedback bad --score 0 --comment 'No refund.' && retinue eval add --max-score 0.5 --calls refund")
    fork = shop.sh("retinue fork prompts.py:careful bad --at 0 --tools recorded", code=3).stderr
    assert ("no recorded result" in fork, "--approve" in fork) == (True, False)
    with (shop.path / "cases.yaml").open("a") as cases:
        cases.write("  - {tool: refund, result: Done}\n")

    options = "--fail-under 90% --junit out/r.xml --html out/r.html"
    before = shop.sh(f"retinue eval prompts.py:careless cases.yaml --name before {options}", code=1)
    assert ("calls: refund was not called" in before.stdout, "0% passed, which is under 90%" in before.stderr) == (
        True,
    ) * 2
    assert ElementTree.parse(shop.path / "out/r.xml").find("testsuite").get("failures") == "1"
    after = json.loads(shop.sh("retinue eval prompts.py:careful cases.yaml --name after --fail-under 1 --json").stdout)
    assert after["results"][0]["trials"][0]["output"] == '{"order":"A"} | Done'
    lines = shop.sh("retinue eval compare before after").stdout.splitlines()
    assert (lines[1].split(), "could be chance" in lines[-1]) == (["bad", "calls", "0%", "100%"], True)


def test_a_wrong_file_is_bad_usage_and_a_scorer_that_raises_fails_the_command(shop):
    (shop.path / "cases.csv").write_text("input,expected\nhi,hi\n,b\n")
    assert "cases.csv:3: input" in shop.sh("retinue eval shop.py cases.csv", code=2).stderr
    assert "would be overwritten" in shop.sh("retinue eval shop.py cases.csv --csv cases.csv", code=2).stderr
    (shop.path / "cases.csv").write_text("input,expected\nhi,hi\n")
    done = shop.sh("retinue eval shop.py cases.csv --scorer exact --scorer prompts.py:broken", code=1)
    assert ("broken raised KeyError: 'rate'" in done.stdout, "could not be scored" in done.stderr) == (True, True)
