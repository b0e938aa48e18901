import json
import re

ORDER = """
from retinue import workflow

@workflow
async def order(ctx, item):
    await ctx.step(str, "reserve")
    return f"Sent {item} for {await ctx.receive('paid')}."
"""


def test_a_run_that_waits_for_a_signal_says_how_to_send_it_and_is_checked_and_woken(folder):
    (folder.path / "order.py").write_text(ORDER)
    (folder.path / "changed.py").write_text(ORDER.replace("reserve", "hold"))
    said = folder.sh("retinue run order.py tea --tenant acme", code=3).stderr
    assert "waits for the signal 'paid'" in said
    assert "Every open run can be resumed" in folder.sh("retinue check order.py --db .retinue/runs.db").stderr
    assert "tenant acme" in folder.sh("retinue check changed.py --db .retinue/runs.db", code=1).stdout
    send = re.search(r"retinue signal .*null", said)[0]
    assert "is not JSON" in folder.sh(send.replace("null", "four"), code=2).stderr
    assert folder.sh(send.replace("null", "450")).stdout == "Stored.\n"
    assert json.loads(folder.sh("retinue wake order.py --json").stdout)["output"] == "Sent tea for 450."


def test_schedules_are_added_listed_and_removed(folder):
    (folder.path / "order.py").write_text(ORDER)
    add = "retinue schedules add order.py restock tea --timezone Asia/Tokyo --cron"
    assert "five fields" in folder.sh(f"{add} often", code=2).stderr
    assert "09:30 JST" in folder.sh(f"{add} '30 9 * * *'").stdout
    assert folder.sh("retinue schedules list").stdout.startswith("restock (order, 30 9 * * *): next at")
    assert folder.sh("retinue schedules delete restock && retinue schedules list").stderr == "No schedules.\n"
