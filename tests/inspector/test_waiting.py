"""Timers, signals, expiry and schedules."""

import re

import pytest
from inspector.screen import answer, button, open_run, redraw, step
from playwright.sync_api import expect

from retinue import Agent, tool, workflow
from retinue.testing import ScriptedModel, call

pytestmark = pytest.mark.slow


def test_a_signal_is_sent_from_its_card_and_a_timer_says_when_it_ends(page, site):
    @workflow
    async def order(ctx, input):
        paid = await ctx.receive("paid")
        ctx.emit("doubled", paid["amount"] * 2)
        await ctx.sleep(7200)

    api = site.serve(order)
    open_run(page, api, api.run("go"))
    card = page.get_by_role("article", name="Waiting for the signal paid")
    card.get_by_label("Its value").fill('{"amount": 21}')
    card.get_by_label("JSON").check()
    button(card, "Send the signal").dblclick()
    expect(step(page, "doubled")).to_contain_text("42")
    expect(step(page, "signal paid")).to_contain_text("received")
    timer = page.get_by_role("article", name="Sleeping")
    expect(timer).to_contain_text(re.compile(r"It wakes in (2h 0m|1h 5\dm)"))
    expect(timer.get_by_role("button")).to_have_count(0)
    page.keyboard.press("Escape")
    page.keyboard.press("i")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()


def test_an_approval_says_when_it_expires_and_one_that_did_is_not_shown_as_a_persons_denial(page, site):
    @tool(requires_approval=True, expires=0.05)
    def brief() -> str:
        """Expires at once."""

    @tool(requires_approval=True, expires=3 * 86400)
    def patient() -> str:
        """Expires in days."""

    model = ScriptedModel(call("brief"), call("patient"), "Done.")
    api = site.serve(Agent(name="a", model=model, tools=[brief, patient]))
    open_run(page, api, api.start("go"))
    card = page.get_by_role("article", name="Approve patient")
    expect(card).to_contain_text(re.compile(r"If nobody answers, it is denied in (3d 0h|2d 23h)"))
    expect(step(page, "approve brief")).to_contain_text("expired")
    button(card, "Approve").click()
    expect(answer(page)).to_have_text("Done.")


def test_a_schedule_is_added_and_deleted_and_a_wrong_one_keeps_what_was_typed(page, site):
    api = site.serve(Agent(name="a", model=ScriptedModel()))
    page.goto(f"{api.url}/#/schedules")
    for label, text in ("Name", "daily"), ("Cron line", "at nine"), ("Time zone", "Europe/Paris"), ("Input", "Report."):
        page.get_by_role("textbox", name=label).fill(text)
    button(page, "Add the schedule").click()
    expect(page.get_by_role("alert")).to_contain_text("at nine")
    redraw(page)
    page.get_by_role("textbox", name="Cron line").fill("0 9 1 1 *")
    page.keyboard.press("Enter")
    expect(page.get_by_role("table")).to_contain_text("daily Report.a0 9 1 1 * Europe/Paris")
    button(page, "Delete").click()
    button(page, "Delete the schedule").click()
    expect(page.get_by_text("Nothing is scheduled")).to_be_visible()
    assert api.get("/v1/schedules").json() == {"schedules": []}
