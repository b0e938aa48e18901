"""A run's page shows what really happened."""

import re

import pytest
from inspector.screen import answer, button, details, hold_requests, open_run, redraw, section, step
from playwright.sync_api import expect
from serving.desk import desk, refund

from retinue import Agent, Context, File, GroupChat, Handoff, Team, tool, workflow
from retinue.models import Price
from retinue.testing import ScriptedModel, call

pytestmark = pytest.mark.slow


def saying(name, text="Yes.", **options):
    return Agent(name=name, model=ScriptedModel(respond=lambda _: text, **options))


def test_markup_from_a_model_a_tool_or_a_user_is_shown_as_text(page, site):
    markup = "<img src=x><b id=bold>hi</b>"
    model = ScriptedModel(call("refund", order=markup, amount=1), markup)
    api = site.serve(Agent(name=markup, instructions=markup, model=model, tools=[refund]))
    open_run(page, api, api.start(markup, metadata={markup: markup}))
    expect(page.get_by_role("article")).to_contain_text(markup)
    button(page, "Approve").click()
    expect(answer(page)).to_contain_text(markup)
    page.get_by_role("treeitem").last.click()
    expect(page.locator("[data-role=tool]")).to_contain_text(markup)
    assert page.locator("main img, .recent img, #bold").count() == 0


def test_an_answer_is_not_shown_before_the_steps_that_led_to_it(page, site):
    api = site.serve(desk)
    run = api.run("refund")
    open_run(page, api, run)
    expect(step(page, "approve refund")).to_contain_text("waiting")
    release = hold_requests(page, "/events")
    api.answer(run, True)
    redraw(page)
    expect(page.locator(".summary .badge")).to_have_text("completed")
    assert answer(page).count() == 0
    release()
    expect(answer(page)).to_be_visible()
    assert "Desk: Billing" in page.get_by_role("treeitem").last.text_content()


def test_a_users_own_tool_has_a_row_whatever_its_name_and_a_delegation_has_none(page, site):
    expert = saying("expert")

    @tool
    async def ask_expert(ctx: Context, topic: str) -> str:
        """Consult the expert."""
        return await ctx.call(expert, topic)

    model = ScriptedModel([call("ask_expert", topic="tax"), call("ask_intern", task="Coffee.")], "Done.")
    api = site.serve(Team(name="firm", members=[saying("intern")], tools=[ask_expert], model=model))
    open_run(page, api, api.run("go"))
    expect(step(page, "ask_expert")).to_contain_text("topic: tax")
    expect(step(page, "expert")).to_have_attribute("aria-level", "3")
    expect(step(page, "intern")).to_have_attribute("aria-level", "2")
    expect(step(page, "ask_intern")).to_have_count(0)


def test_nothing_in_a_cancelled_run_is_still_waiting(page, site):
    api = site.serve(desk)
    open_run(page, api, api.run("refund"))
    button(page, "Cancel").click()
    button(page, "Cancel the run").click()
    expect(page.locator(".flag")).to_have_text(["cancelled"] * 4)
    expect(page.get_by_role("article")).to_have_count(0)


def test_a_group_chats_messages_name_their_authors(page, site):
    api = site.serve(GroupChat(name="room", members=[saying("ann", "Tea?"), saying("bo", "No.")], max_turns=2))
    open_run(page, api, api.run("go", session_id="s"))
    expect(step(page, "ann said")).to_contain_text("Tea?")
    expect(step(page, "bo said")).to_contain_text("No.")
    page.get_by_role("link", name="Conversation", exact=True).click()
    expect(page.locator(".turn")).to_contain_text(re.compile(r"goannTea\?boNo\.room"))


def test_each_attempt_keeps_its_own_request_and_its_own_error_or_reply(page, site):
    wordings = iter(["Old wording.", "New wording."])
    model = ScriptedModel(RuntimeError("the line dropped"), "Hello.")
    api = site.serve(Agent(name="greeter", instructions=lambda ctx: next(wordings), model=model))
    open_run(page, api, api.run("go"))
    page.get_by_role("link", name="Go to the step").first.click()
    expect(section(page, "Sent to the model")).to_contain_text("Old wording.")
    button(page, "Resume").click()
    expect(section(page, "Reply")).to_contain_text("Hello.")
    expect(section(page, "Sent to the model")).to_contain_text("New wording.")
    expect(step(page, "scripted")).to_contain_text("2 attempts")

    details(page).get_by_role("link", name="Attempt 1: failed").click()
    expect(section(page, "Failure")).to_contain_text("the line dropped")
    expect(section(page, "Sent to the model")).to_contain_text("Old wording.")
    expect(section(page, "Reply")).to_have_count(0)


def test_a_file_is_named_and_not_spelt_out(page, site):
    scan = File(media_type="application/pdf", data=b"%PDF-1.7", name="scan.pdf")

    @workflow
    async def post(ctx, input):
        return await ctx.step(lambda: {"scan": scan})

    run_id = site.runner(post).run(["Send this.", scan]).run_id
    open_run(page, site.serve(post), run_id)
    for place in answer(page), page.get_by_role("treeitem").last, details(page):
        expect(place).to_contain_text("scan.pdf (application/pdf)")
    assert "JVBER" not in page.locator("body").inner_text()


def test_each_member_is_charged_for_its_own_calls_and_one_with_no_price_hides_no_cost(page, site):
    price = Price(input=1000, output=2000)  # a scripted call is then $0.02
    model = ScriptedModel([call("ask_paid", task="a"), call("ask_free", task="b")], "Done.", price=price)
    api = site.serve(Team(name="boss", members=[saying("paid", price=price), saying("free")], model=model))
    open_run(page, api, api.run("go"))
    expect(page.locator(".stats")).to_contain_text("$0.0600 + 1 unpriced call")
    page.get_by_role("link", name="Cost", exact=True).click()
    rows = page.get_by_role("table", name="Cost by member").locator("tbody tr")
    expect(rows).to_have_text([re.compile(r) for r in (r"^boss22010.*\$0.0400", r"^paid1105.*\$0.0200", "no price")])


def test_the_diagram_shows_the_path_that_a_run_took(page, site):
    triage = Agent(name="triage", model=ScriptedModel(call("transfer_to_sales")))
    api = site.serve(Handoff(name="front", members=[triage, saying("returns"), saying("sales")]))
    open_run(page, api, api.run("go"), "?view=team")
    team = page.get_by_role("group", name="Team")
    shown = ["front.*completed1", "triage.*completed2", "returns.*not called", "sales.*completed3"]
    expect(team.locator(".member")).to_have_text(list(map(re.compile, shown)))
    expect(team.locator(".edge.handoff")).to_have_count(1)
    team.get_by_role("link", name="sales").click()
    expect(section(page, "Output")).to_contain_text("Yes.")
