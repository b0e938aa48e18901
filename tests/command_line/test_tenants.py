import json
import re
import shutil
from pathlib import Path

import pytest
from tenants.support import HERS, billing, greeter

from retinue import Agent, Runner
from retinue.testing import ScriptedModel


@pytest.fixture
def shop(folder):
    shutil.copy(Path(__file__).parents[1] / "tenants" / "support.py", folder.path)
    (folder.path / "shop.py").write_text("import support\ndesk = support.billing([], approvers=['manager'])")
    folder.env["RETINUE_DB"] = str(folder.path / "runs.db")
    return folder


def test_a_tenants_refund_goes_from_the_inbox_to_the_record(shop):
    hint = shop.sh("retinue run shop.py:desk 'Refund me' --tenant acme --user ada", code=3).stderr
    approve = re.search(r"retinue resume .* --approve .* --tenant acme", hint)[0]
    assert "needs someone with the role 'manager'" in shop.sh(f"{approve} --by ada", code=1).stderr

    inbox = shop.sh("retinue inbox max --role manager --tenant acme").stdout
    run, request = re.search(r"(run_\w+) · ada.*amount: 900.*approvers: manager.*(req_\w+)", inbox, re.S).groups()
    change = f"""--change '{request}={{"amount": 400}}' --by max --role manager --tenant acme"""
    assert shop.sh(f"retinue resume shop.py:desk {run} {change}").stdout.endswith("refunded 400\n")
    shown = shop.sh("retinue show --tenant acme").stdout
    assert "tenant: acme" in shown and re.search(r"max approved refund, changed to .*400", shown)


def test_records_are_one_tenants_unless_all_are_asked_for(shop):
    with Runner(billing([]), db=shop.env["RETINUE_DB"]) as runner:
        for tenant in ("acme", "bolt"):
            runner.run("Refund me", run_id="r", tenant=tenant)
    assert "--all-tenants" in shop.sh("retinue runs").stderr
    shop.sh("retinue cancel r --tenant bolt")
    listed = [line.split()[:3] for line in shop.sh("retinue runs --all-tenants").stdout.splitlines()[1:]]
    assert listed == [["r", "bolt", "cancelled"], ["r", "acme", "paused"]]
    assert shop.sh("retinue prune --older-than 0s --all-tenants").stdout == "Deleted 1 run.\n"


def test_usage_is_a_table_or_json_and_shows_what_has_no_price(shop):
    with Runner(greeter(), db=shop.env["RETINUE_DB"]) as runner:
        runner.run("Hi", **HERS)
        runner.run("Hi", tenant="\x1b[2Jbolt")
    with Runner(Agent(name="free", model=ScriptedModel("Hi")), db=shop.env["RETINUE_DB"]) as runner:
        runner.run("Hi", **HERS)
    table = [line.split() for line in shop.sh("retinue usage --by Tenant,user --since 1d").stdout.splitlines()[1:]]
    assert [(row[0], row[-1]) for row in table] == [
        ("\\x1b[2Jbolt", "$1.00"),
        ("acme", "$1.00+?"),
        ("total", "$2.00+?"),
    ]
    rows = map(json.loads, shop.sh("retinue usage --tenant acme --by member --json").stdout.splitlines())
    assert [(row["member"], row["cost"], row["known_cost"]) for row in rows] == [("desk", 1, 1), ("free", None, 0)]
    assert "--until cannot be '03/04/2026'" in shop.sh("retinue usage --until 03/04/2026", code=2).stderr
