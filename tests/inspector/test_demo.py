"""`retinue ui --demo`, and the look of every screen in it."""

from pathlib import Path

import pytest
from inspector.screen import button, details, open_run, step
from playwright.sync_api import expect
from serving.hosting import process

LEGIBILITY = Path(__file__).with_name("legibility.js").read_text()
PHONE = {"width": 390, "height": 720}

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("demo")]


@pytest.fixture(scope="module")
def demo():
    with process("ui", "--demo") as (child, api):
        yield api
        child.terminate()
        assert child.wait() == 0


def asked(api, text):
    return next(run for run in api.get("/v1/runs").json()["runs"] if text in str(run["input"]))


def test_the_demo_has_runs_of_every_kind_that_end_in_every_way(demo):
    runs = demo.get("/v1/runs").json()["runs"]
    events = [frame["data"] for run in runs for frame in demo.events(run["run_id"])]
    kinds = {"agent", "team", "handoff", "group_chat", "pipeline", "parallel", "loop", "workflow"}
    assert {event["kind"] for event in events if event["type"] == "run_started"} == kinds
    waits = {"approval", "question", "in_doubt", "timer", "signal"}
    assert {run["status"] for run in runs} == {"completed", "paused", "failed", "cancelled"}
    assert {request["kind"] for run in runs for request in run["pending"]} == waits


def test_every_screen_is_legible_in_light_and_dark_and_can_be_touched_on_a_phone(page, demo):
    paused = asked(demo, "Order 4817 arrived")["run_id"]
    screens = {
        "": ".member",
        "runs": "tbody tr",
        "inbox": "article",
        "sessions/chat-2274": ".answer",
        f"runs/{paused}?step=2": "[data-role=user]",
        f"runs/{paused}?view=team": ".member",
        f"runs/{paused}?view=cost": "tbody tr",
        "runs/november": ".outcome .failure",
        "usage?by=tenant": ".chart",
        "schedules": "tbody tr",
        "memories?user=ada": "article",
        "evaluations": "tbody tr",
        "evaluations/routing-v1": "[aria-label=Cases]",
        "evaluations/routing-v1?case=refund": "article",
        "comparison?before=routing-v1&after=routing-v2": ".verdict",
    }
    faults = []
    for theme, size in ("light", page.viewport_size), ("dark", page.viewport_size), ("light", PHONE):
        page.set_viewport_size(size)
        for address, drawn in screens.items():
            page.goto(f"{demo.url}/#/{address}")
            page.evaluate("(theme) => (document.documentElement.style.colorScheme = theme)", theme)
            expect(page.locator(drawn).first).to_be_visible()
            faults += [(theme, address, fault) for fault in page.evaluate(LEGIBILITY, size is PHONE)]
    assert faults == []


def test_on_a_phone_a_request_is_on_the_first_screen_and_a_row_opens_its_details_in_view(page, demo):
    page.set_viewport_size(PHONE)
    open_run(page, demo, asked(demo, "Order 4817 arrived"))
    expect(button(page, "Approve")).to_be_in_viewport(ratio=1)
    step(page, "list_charges").click()
    expect(details(page).get_by_text("ch_91f2")).to_be_in_viewport(ratio=1)
    page.get_by_label("Close the details").click()
    expect(details(page)).to_be_hidden()
    button(page, "Menu").click()
    page.get_by_role("navigation", name="Pages").get_by_role("link", name="Runs").click()
    expect(page.get_by_label("Search runs")).to_be_in_viewport()
