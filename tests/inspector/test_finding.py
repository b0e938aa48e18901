"""Search, addresses and keys."""

import contextlib

import pytest
from inspector.screen import button, details, open_run, section, step
from playwright.sync_api import expect
from serving.desk import desk

from retinue import workflow

pytestmark = pytest.mark.slow


def listed(page):
    return page.get_by_role("table", name="Runs").locator("td.main")


def test_one_failed_call_is_found_among_eleven_thousand_events(page, site):
    def post_entry():
        raise KeyError("account 77")

    @workflow
    async def long(ctx, input):
        for number in range(11_000):
            ctx.emit(f"item {number}", number)
            if number == 7000:
                with contextlib.suppress(KeyError):
                    await ctx.step(post_entry)
        await ctx.ask("Enough?")

    run_id = site.runner(long).run("go").run_id
    open_run(page, site.serve(), run_id)
    expect(step(page, "long")).to_contain_text("waiting")
    expect(page.get_by_role("article")).to_contain_text("use retinue serve")
    expect(page.get_by_role("article").get_by_role("button")).to_have_count(0)

    button(page, "Next error 1").click()
    expect(step(page, "post_entry")).to_be_in_viewport()
    expect(section(page, "Failure")).to_contain_text("account 77")
    assert page.get_by_role("treeitem").count() < 60

    page.get_by_label("Find in this run").fill("ITEM 10999")
    expect(page.locator(".name")).to_have_text(["long", "item 10999"])
    page.keyboard.press("Enter")
    expect(details(page).get_by_role("heading", level=2)).to_have_text("item 10999")


def test_the_failure_leads_to_its_step_and_reload_and_back_keep_the_view(page, site):
    api = site.serve(desk)
    api.run("hello"), api.run("fail", metadata={"ticket": 7}), api.run("fail again", metadata={"ticket": "7"})
    page.goto(f"{api.url}/#/runs")
    page.get_by_label("Status").select_option("failed")
    expect(listed(page)).to_have_text(["fail again", "fail"])
    page.get_by_label("Search runs").fill("ticket=7 member:desk")
    expect(listed(page)).to_have_text(["fail"])
    listed(page).get_by_role("link").click()
    page.get_by_label("Failure").get_by_role("link", name="Go to the step").click()
    page.reload()
    expect(step(page, "fail")).to_have_attribute("aria-selected", "true")
    expect(section(page, "Failure")).to_contain_text("ValueError: the ledger is locked")

    page.evaluate("history.back()")
    expect(step(page, "desk")).to_have_attribute("aria-selected", "true")
    page.evaluate("history.back()")
    expect(page.get_by_label("Search runs")).to_have_value("ticket=7 member:desk")
    expect(listed(page)).to_have_text(["fail"])


def test_runs_are_found_by_what_was_asked_and_by_their_id(page, site):
    api = site.serve(desk)
    api.run("Where is my lamp?"), api.run("a 100% refund", run_id="ticket-4817")
    page.goto(f"{api.url}/#/runs")
    for words, found in ("MY LAMP", "Where is my lamp?"), ("ticket-48", "a 100% refund"), ("lamp", "Where is my lamp?"):
        page.get_by_label("Search runs").fill(words)
        expect(listed(page)).to_have_text([found])


def test_an_address_that_leads_nowhere_says_so(page, site):
    api = site.serve(desk)
    api.run("hello", run_id="100%")
    for address, text in [
        ("#/runs/abc%", "There is no run with the id abc%"),
        ("#/%", "There is no such page"),
        ("#/runs/100%?step=%&view=constructor&attempt=-3", "Desk: Billing: Clerk: hello"),
        ("#/sessions/%E0%A4%", "There is no such conversation"),
        ("#/?member=nobody", "no member named nobody"),
        ('#/runs?q=session:"%', "No run matches"),
    ]:
        page.goto(f"{api.url}/{address}")
        expect(page.get_by_role("main")).to_contain_text(text)


def test_the_inbox_the_search_and_the_tree_work_by_keyboard(page, site):
    api = site.serve(desk)
    asked, gated, _ = api.run("question"), api.run("refund"), api.run("fail", session_id="s1")
    page.goto(f"{api.url}/#/inbox")
    expect(page.get_by_role("article")).to_have_count(2)
    page.keyboard.type("atoo much")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("article").first).to_contain_text("denied")
    page.keyboard.type("aA-9\n")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert "too much" in api.settled(gated["run_id"])["output"] and "A-9" in api.settled(asked["run_id"])["output"]

    page.keyboard.press("Escape")
    page.keyboard.type("/session:s1")
    expect(listed(page)).to_have_text(["fail"])
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_label("Failure")).to_contain_text("clerk")
    for key in ("s", "End"):
        page.keyboard.press(key)
    expect(details(page).get_by_role("heading", level=2)).to_have_text("fail")
    for key in ("Home", "ArrowLeft"):
        page.keyboard.press(key)
    expect(page.get_by_role("treeitem")).to_have_count(1)
    page.keyboard.press("e")
    expect(step(page, "fail")).to_have_attribute("aria-selected", "true")

    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.keyboard.press("t")
    expect(page.locator("body")).not_to_have_css("background-color", light)
