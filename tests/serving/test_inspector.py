import asyncio
import re
import threading

import pytest
from fastapi import FastAPI
from playwright.sync_api import expect, sync_playwright
from programs import need
from serving.desk import desk, refund
from serving.hosting import TOKENS, hosted, served, until
from serving.paced import RESET, PacedModel

from retinue import Agent, File, Runner, tool, workflow
from retinue.server import create_app
from retinue.testing import ScriptedModel, call

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=need("chromium"), args=[*OFFLINE, "--disable-gpu"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a breach of the content policy, or a request to another host."""
    faults = []
    with browser.new_context(viewport={"width": 1400, "height": 900}) as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda line: "Content Security Policy" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or faults.append(request.url))
        yield page
    assert faults == []


def step(page, name):
    return page.get_by_role("treeitem").filter(has=page.locator(".name").get_by_text(name, exact=True))


def test_a_person_signs_in_starts_a_run_approves_a_deep_call_and_sees_the_answer(page, tmp_path):
    outer = FastAPI()
    with Runner(desk, db=tmp_path / "runs.db") as runner:
        outer.mount("/agents", create_app(runner, tokens=TOKENS))
        with hosted(outer) as url:
            page.goto(f"{url}/agents")
            for token in ("wrong", "token-of-ada"):
                page.get_by_label("Token").fill(token)
                page.keyboard.press("Enter")
                if token == "wrong":
                    expect(page.get_by_text("refused that token")).to_be_visible()
            page.get_by_label("Message").fill("refund")
            page.keyboard.press("Enter")
            card = page.get_by_role("article", name="Approve refund")
            expect(card).to_contain_text("desk › billing › clerk")  # noqa: RUF001
            expect(card).to_contain_text("12.5")
            expect(step(page, "clerk")).to_have_attribute("aria-level", "3")
            card.get_by_role("button", name="Approve").click()
            expect(page.get_by_label("Answer")).to_contain_text("Desk: Billing: Clerk: refunded 12.5 on A-7 for ada")

            details = page.get_by_label("Step details")
            step(page, "refund").click()
            expect(details).to_contain_text('"order": "A-7"')
            expect(details).to_contain_text("refunded 12.5")
            page.get_by_role("treeitem").last.click()
            for text in ("Help the customer.", "Desk: Billing", "Tokens", "Cost", "Time"):
                expect(details).to_contain_text(text)

            page.get_by_label("Message").fill("thanks")
            page.keyboard.press("Enter")
            expect(page.get_by_label("Answer")).to_contain_text("Clerk: thanks")
            assert len({run.session_id for run in runner.runs()}) == 1

            page.get_by_role("link", name="API").click()
            expect(page.get_by_role("heading", name="Start a run")).to_be_visible()


def test_text_appears_as_it_is_written(page):
    model = PacedModel("Wrong ", ..., RESET, "Right ", ..., "answer")
    with served(Agent(name="writer", model=model)) as api:
        page.goto(f"{api.url}/#/runs/{api.start('go')}")
        for text in ("Wrong", "Right"):
            expect(step(page, "paced").locator(".gist")).to_have_text(text)
            model.go()
        expect(page.get_by_label("Answer")).to_contain_text("Right answer")


def test_the_inbox_and_the_filters_work_by_keyboard(page, api):
    asked, gated = api.start("question"), api.start("refund", metadata={"tenant": "acme"})
    api.settled(asked), api.settled(gated), api.run("fail")
    page.goto(f"{api.url}/#/inbox")
    expect(page.get_by_role("article")).to_have_count(2)
    page.keyboard.press("a")
    page.keyboard.type("too much")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("article")).to_have_count(1)
    page.keyboard.press("a")
    page.keyboard.type("A-9\n")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    assert "too much" in api.settled(gated)["output"] and "A-9" in api.settled(asked)["output"]

    listed = page.get_by_label("Runs", exact=True).get_by_role("link")
    page.keyboard.type("/tenant=acme")
    expect(listed).to_contain_text(["refund"])
    expect(listed).to_have_count(1)
    page.get_by_label("Filter runs").clear()
    page.get_by_label("Status").select_option("failed")
    expect(listed).to_have_text([re.compile("^fail")])
    page.keyboard.press("Escape")
    page.keyboard.type("r\n")
    expect(page.get_by_label("Failure")).to_contain_text("clerk")
    expect(page.get_by_label("Failure")).to_contain_text("ValueError: the ledger is locked")
    expect(step(page, "fail")).to_be_visible()
    for key in ("s", "End"):
        page.keyboard.press(key)
    expect(page.get_by_label("Step details").get_by_role("heading", level=2)).to_have_text("fail")
    for key in ("Home", "ArrowLeft"):
        page.keyboard.press(key)
    expect(page.get_by_role("treeitem")).to_have_count(1)

    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.keyboard.press("t")
    expect(page.locator("body")).not_to_have_css("background-color", light)


def test_markup_from_a_model_a_tool_or_a_user_is_shown_as_text(page):
    markup = "<img src=x><b id=bold>hi</b>"
    model = ScriptedModel(call("refund", order=markup, amount=1), markup)
    with served(Agent(name=markup, instructions=markup, model=model, tools=[refund])) as api:
        page.goto(f"{api.url}/#/runs/{api.start(markup, metadata={markup: markup})}")
        expect(page.get_by_role("article")).to_contain_text(markup)
        page.get_by_role("button", name="Approve").click()
        expect(page.get_by_label("Answer")).to_contain_text(markup)
        page.get_by_role("treeitem").last.click()
        expect(page.locator("[data-role=tool]")).to_contain_text(markup)
        assert page.locator("main img, #runs img, #bold").count() == 0


def test_an_approval_shows_every_digit_of_a_large_integer(page):
    @tool(requires_approval=True)
    def ban(account: int) -> str:
        """Ban an account."""
        return "banned"

    with served(Agent(name="mod", model=ScriptedModel(call("ban", account=1234567890123456789)), tools=[ban])) as api:
        page.goto(f"{api.url}/#/runs/{api.start('go')}")
        expect(page.get_by_role("article")).to_contain_text("1234567890123456789")
        expect(step(page, "approve ban")).to_contain_text("account: 1234567890123456789")


def test_a_file_is_named_and_not_spelt_out_but_an_approval_hides_nothing(page, tmp_path):
    scan = File(media_type="image/png", data=b"\x89PNG", name="scan.png")
    lookalike = {"media_type": "image/png", "data": "c2VjcmV0"}

    @tool(requires_approval=True)
    def upload(body: dict) -> str:
        """Upload something."""
        return "sent"

    sender = Agent(name="sender", model=ScriptedModel(call("upload", body=lookalike), "Sent."), tools=[upload])

    @workflow
    async def post(ctx, input):
        await ctx.call(sender, input)
        return await ctx.step(lambda: scan)

    with Runner(post, db=tmp_path / "runs.db") as runner:
        run_id = runner.run(["Send this.", scan]).run_id
    with served(post, tmp_path / "runs.db") as api:
        page.goto(f"{api.url}/#/runs/{run_id}")
        expect(page.get_by_role("article")).to_contain_text("c2VjcmV0")
        page.get_by_role("button", name="Approve").click()
        expect(page.get_by_label("Answer")).to_contain_text("scan.png (image/png)")
        expect(page.get_by_role("treeitem").last).to_contain_text("scan.png (image/png)")
        expect(page.get_by_label("Step details")).to_contain_text("scan.png (image/png)")
        assert "iVBOR" not in page.locator("body").inner_text()


def test_a_call_that_was_cut_off_is_shown_as_unknown_and_can_be_given_its_result(page, tmp_path):
    started = threading.Event()

    @tool
    async def charge() -> str:
        """Charge the card."""
        started.set()
        return await asyncio.Future()

    model = ScriptedModel(respond=lambda request: request.messages[-1].text if request.messages[1:] else call("charge"))
    till = Agent(name="till", model=model, tools=[charge])
    with served(till, tmp_path / "runs.db") as api:
        run_id = api.start("go")
        until(started.is_set)
    with served(till, tmp_path / "runs.db") as api:
        page.goto(f"{api.url}/#/runs/{run_id}")
        expect(step(page, "charge")).to_have_attribute("data-status", "unknown")
        page.get_by_label("The result that it had").fill("charged once")
        page.keyboard.press("Enter")
        expect(page.get_by_label("Answer")).to_contain_text("charged once")


def test_on_a_phone_a_request_can_be_answered_on_the_first_screen(page, api):
    for _ in range(8):
        api.run("hello")
    page.set_viewport_size({"width": 390, "height": 720})
    page.goto(f"{api.url}/#/runs/{api.run('refund')['run_id']}")
    expect(page.get_by_label("Runs", exact=True).get_by_role("link")).to_have_count(9)
    expect(page.get_by_role("button", name="Approve")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 390


def test_a_run_of_ten_thousand_events_is_drawn_a_screenful_at_a_time(page, tmp_path):
    @workflow
    async def long(ctx, input):
        for number in range(10_000):
            ctx.emit(f"item {number}", number)
        await ctx.ask("Enough?")

    with Runner(long, db=tmp_path / "runs.db") as runner:
        run_id = runner.run("go").run_id
    with served(None, tmp_path / "runs.db") as api:
        page.goto(f"{api.url}/#/runs/{run_id}")
        expect(page.get_by_role("article")).to_contain_text("use retinue serve")
        expect(step(page, "long")).to_contain_text("waiting")
        page.get_by_role("tree").press("End")
        expect(step(page, "item 9999")).to_be_visible()
        assert page.get_by_role("treeitem").count() < 60
