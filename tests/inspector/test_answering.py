"""A click or a key acts on what it was aimed at, and what was typed is kept."""

import asyncio
import re
import threading

from inspector.screen import answer, button, hold_requests, lose_next_response, open_run, redraw, step
from playwright.sync_api import expect
from serving.desk import desk, hold
from serving.hosting import until

from retinue import Agent, tool, workflow
from retinue.testing import ScriptedModel, call


def echoing(first):
    return ScriptedModel(respond=lambda request: request.messages[-1].text if request.messages[1:] else first)


def test_a_double_click_approves_one_run_however_slow_it_is(page, site):
    api = site.serve(desk)
    older, newer = api.run("refund"), api.run("refund")
    page.goto(f"{api.url}/#/inbox")
    cards = page.get_by_role("article")
    expect(cards).to_have_count(2)
    box = button(cards.first, "Approve").bounding_box()
    spot = box["x"] + 9, box["y"] + 9
    page.mouse.dblclick(*spot)
    expect(cards.first).to_contain_text("approved")
    expect(page.get_by_role("navigation").get_by_role("link", name="Inbox")).to_have_text("Inbox1")
    api.run("refund")  # a newer one must not slip under the pointer either
    redraw(page)
    expect(cards).to_have_count(3)
    assert button(cards.first, "Approve").bounding_box() == box
    page.mouse.click(*spot)
    redraw(page)
    assert [api.settled(run["run_id"])["status"] for run in (older, newer)] == ["paused", "completed"]
    assert len(api.ids(status="paused")) == 2

    button(page, "Clear answered").click()
    expect(cards).to_have_count(2)


def test_answering_one_of_a_runs_requests_keeps_the_other_and_its_text(page, site, latch):
    @workflow
    async def both(ctx, input):
        async def first():
            reply = await ctx.ask("Which order?")
            await ctx.step(hold, latch.task.removeprefix("hold "))
            return reply

        return " and ".join(await asyncio.gather(first(), ctx.ask("Which address?")))

    api = site.serve(both)
    run = api.run("go")
    page.goto(f"{api.url}/#/inbox")
    order, address = (page.get_by_role("article").filter(has_text=text) for text in ("order?", "address?"))
    address.get_by_label("Your answer").fill("Elm Street")
    page.evaluate("""new MutationObserver(() => (window.saidEmpty ||= document.body.innerText.includes("Nothing is")))
        .observe(document.body, {subtree: true, childList: true, characterData: true})""")
    order.get_by_label("Your answer").fill("A-7")
    page.keyboard.press("Enter")
    latch.reached()
    expect(page.get_by_role("navigation").get_by_role("link", name="Inbox")).to_have_text("Inbox")
    expect(address.get_by_label("Your answer")).to_have_value("Elm Street")
    assert not page.evaluate("window.saidEmpty")

    button(address, "Answer").click()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    latch.release()
    assert until(lambda: api.settled(run["run_id"])["output"]) == "A-7 and Elm Street"


def test_a_draft_outlasts_a_reload_and_someone_elses_answer(page, site):
    api = site.serve(desk)
    run = api.run("question")
    open_run(page, api, run)
    field = page.get_by_label("Your answer")
    field.fill("half a thou")
    page.reload()
    expect(field).to_have_value("half a thou")
    field.focus()
    api.answer(run, "A-9")
    redraw(page)
    expect(page.get_by_role("article")).to_contain_text("no longer open")
    expect(answer(page)).to_contain_text("A-9")
    expect(field).to_have_value("half a thou")
    expect(field).to_be_focused()


def test_an_answer_from_a_stale_page_does_not_resume_a_run_that_has_since_failed(page, site):
    calls = []

    @workflow
    async def fragile(ctx, input):
        await ctx.ask("Go on?")
        await ctx.step(lambda: calls.append(1) or 1 / 0)

    api = site.serve(fragile)
    run = api.run("go")
    page.goto(f"{api.url}/#/inbox")
    page.get_by_label("Your answer").fill("yes")
    hold_requests(page, "limit=")
    api.answer(run, "yes")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("no longer open, so this answer was not sent")
    assert (api.settled(run["run_id"])["status"], calls) == ("failed", [1])


def test_an_approval_whose_response_is_lost_says_so_and_closes(page, site):
    api = site.serve(desk)
    open_run(page, api, api.run("refund"))
    lose_next_response(page)
    button(page, "Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("The server did not answer")
    expect(answer(page)).to_contain_text("refunded 12.5")
    expect(button(page, "Approve")).to_be_disabled()


def test_cancel_asks_first_and_says_whose_outcome_is_unknown(page, site):
    started = threading.Event()

    @tool
    async def charge() -> str:
        """Charge the card."""
        started.set()
        return await asyncio.Future()

    api = site.serve(Agent(name="till", model=echoing(call("charge")), tools=[charge]))
    run_id = api.start("go")
    until(started.is_set)
    open_run(page, api, run_id)
    expect(step(page, "charge")).to_be_visible()
    button(page, "Cancel").click()
    expect(page.get_by_role("dialog")).to_contain_text("The outcome of charge is unknown")
    page.keyboard.press("Enter")  # the harmless choice has the focus
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert api.ids(status="running") == [run_id]

    button(page, "Cancel").click()
    button(page, "Cancel the run").click()
    expect(step(page, "charge")).to_contain_text("outcome unknown")
    expect(page.locator(".outcome")).to_contain_text("may or may not have taken effect")
    expect(page.locator(".commands")).to_have_text("ForkDelete")


def test_a_call_in_doubt_is_explained_and_running_it_again_comes_last_and_asks(page, site):
    calls = []

    @tool(timeout=0.01)
    async def charge(amount: int) -> str:
        """Charge the card."""
        calls.append(amount)
        return await asyncio.Future()

    api = site.serve(Agent(name="till", model=echoing(call("charge", amount=5)), tools=[charge]))
    open_run(page, api, api.run("go"))
    button(page, "Resume").click()
    card = page.get_by_role("article", name="Outcome unknown for charge")
    expect(card).to_contain_text("It may or may not have taken effect")
    expect(card.get_by_role("button")).to_have_text(["Use this result", "Leave unknown", "Run again…"])
    expect(step(page, "charge")).to_have_attribute("data-status", "unknown")
    button(card, "Run again…").click()
    expect(page.get_by_role("dialog")).to_contain_text("happen twice")
    button(page, "Go back").click()
    card.get_by_label("The result that it had").fill("charged once")
    page.keyboard.press("Enter")
    expect(answer(page)).to_contain_text("charged once")
    assert calls == [5]


def test_an_approval_shows_exactly_what_the_tool_will_get(page, site):
    @tool(requires_approval=True)
    def pay(note: str, amount: int, account: int, to: str, code: str, body: dict) -> str:
        """Pay someone."""

    arguments = {
        "note": "rent\u202e",
        "amount": 100,
        "account": 1234567890123456789,
        "to": "a\u200dda\U000e0041",
        "code": "7",
        "body": {"media_type": "image/png", "data": "c2VjcmV0"},
    }
    api = site.serve(Agent(name="till\u202e", model=echoing(call("pay", **arguments)), tools=[pay]))
    open_run(page, api, api.run("\u202epay \x1b[2J👩\u200d💻"))
    shown = ["rent⟨right-to-left override⟩", "100", "1234567890123456789", "a⟨zero-width joiner⟩da⟨U+E0041⟩", '"7"']
    expect(page.get_by_role("article").locator("dd")).to_have_text([*shown, re.compile("c2VjcmV0")])
    expect(step(page, "approve pay")).to_contain_text("override⟩, amount: 100, account: 1234567890123456789")
    assert page.get_by_role("heading", level=1).text_content() == "⟨right-to-left override⟩pay ⟨escape⟩[2J👩\u200d💻"
    assert "\u202e" not in page.locator("body").text_content() + page.title()
