"""An approver's inbox, and what each caller is offered."""

import pytest
from inspector.screen import answer, button, details, open_run, section, sign_in, step
from playwright.sync_api import expect

from retinue import Agent, Caller, Context, tool, workflow
from retinue.testing import ScriptedModel, call

pytestmark = pytest.mark.slow

TOKENS = {
    "of-ada": Caller("ada", tenant="acme"),
    "of-bob": Caller("bob", tenant="acme"),
    "of-max": Caller("max", tenant="acme", roles=["manager"]),
}


@tool(requires_approval=True, approvers=["manager"])
def refund(ctx: Context, amount: int, note: str) -> str:
    """Refund an order."""
    return f"refunded {amount} to {ctx.user_id} with {note!a}"


def till_says(request):
    return request.messages[-1].text if request.messages[1:] else call("refund", amount=900, note="a\u202eb")


till = Agent(name="till", model=ScriptedModel(respond=till_says), tools=[refund])


def test_a_manager_approves_a_changed_call_for_the_right_one_of_two_users_with_the_same_run_id(page, site):
    url = site.serve(till, tokens=TOKENS).url
    ada, bob = site.client(url, "of-ada"), site.client(url, "of-bob")
    ada.run("Ada's lamp", run_id="r1"), bob.run("Bob's desk", run_id="r1")
    page.goto(f"{url}/#/inbox")
    sign_in(page, "of-max")
    expect(page.get_by_label("Signed in as")).to_contain_text("maxacme · manager")
    card = page.get_by_role("article").filter(has_text="for bob")
    expect(card).to_contain_text("needs manager")
    button(card, "Change…").click()
    field = card.get_by_label("Changed arguments")
    shown = field.input_value()
    assert '"a\\u202eb"' in shown
    for amount, problem in ("ninety", "not valid JSON"), ('"ninety"', "amount"):
        field.fill(shown.replace("900", amount))
        button(card, "Approve as changed").click()
        expect(card.get_by_role("alert")).to_contain_text(problem)
    field.fill(shown.replace("900", "90"))
    button(card, "Approve as changed").click()
    expect(card.get_by_role("status")).to_have_text("changed")

    card.get_by_role("link", name="Bob's desk").click()
    expect(answer(page)).to_contain_text("refunded 90 to bob with 'a\\u202eb'")
    expect(page.locator(".summary").get_by_role("button")).to_have_count(0)
    step(page, "approve refund").click()
    expect(details(page)).to_contain_text("Answered bymax")
    expect(section(page, "Arguments")).to_contain_text("900")
    expect(section(page, "Approved with these instead").locator("dd").first).to_have_text("90")
    expect(step(page, "refund")).to_contain_text("amount: 90,")
    assert ada.settled("r1")["status"] == "paused"


def test_a_user_is_offered_nothing_that_the_server_would_refuse(page, site):
    url = site.serve(till, tokens=TOKENS, hide=["instructions"]).url
    ada = site.client(url, "of-ada")
    open_run(page, ada, ada.run("refund"))
    sign_in(page, "of-ada")
    expect(page.get_by_role("article")).to_contain_text("waits for someone with the role manager")
    step(page, "scripted").click()
    expect(section(page, "Reply")).to_contain_text("refund")
    expect(page.get_by_role("main").get_by_role("button")).to_have_text(["Cancel", "Delete"])
    expect(section(page, "Sent to the model")).to_have_count(0)
    expect(page.get_by_role("link", name="Evaluations")).to_have_count(0)
    page.keyboard.press("i")
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    page.goto(f"{url}/#/evaluations")
    expect(page.get_by_role("alert")).to_contain_text("You are not allowed to do this")


def test_a_failed_turn_that_a_later_one_has_closed_cannot_be_resumed(page, site):
    api = site.serve(Agent(name="a", model=ScriptedModel(RuntimeError("down"), "Hello.")))
    open_run(page, api, api.run("one", session_id="s"))
    expect(button(page, "Resume")).to_be_visible()
    api.run("two", session_id="s")
    page.reload()
    expect(button(page, "Delete")).to_be_visible()
    expect(button(page, "Resume")).to_have_count(0)


def test_a_long_inbox_comes_a_page_at_a_time(page, site):
    @workflow
    async def asker(ctx, input):
        return await ctx.ask(input)

    runner = site.runner(asker)
    for number in range(27):
        runner.run(f"Question {number}?")
    page.goto(f"{site.serve(asker).url}/#/inbox")
    expect(page.get_by_role("article")).to_have_count(25)
    expect(page.get_by_role("navigation").get_by_role("link", name="Inbox")).to_have_text("Inbox25+")
    button(page, "Show more").click()
    expect(page.locator(".question")).to_have_text([f"Question {number}?" for number in reversed(range(27))])
    expect(button(page, "Show more")).to_have_count(0)
