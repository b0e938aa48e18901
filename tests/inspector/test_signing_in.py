"""Who is at the page, and what they are offered."""

import pytest
from fastapi import FastAPI
from inspector.screen import answer, button, details, message_box, sign_in, step
from playwright.sync_api import expect
from serving.desk import desk
from serving.hosting import TOKENS, hosted

from retinue.server import create_app

pytestmark = pytest.mark.slow


@pytest.mark.xdist_group("services")
@pytest.mark.parametrize(("engine", "deployed"), [("firefox", True)])
def test_a_person_signs_in_starts_a_run_approves_a_deep_call_and_reads_the_steps(page, site):
    page.goto(f"{site.serve(desk, tokens=TOKENS).url}/")
    sign_in(page, "token-of-ada")
    message_box(page).fill("refund")
    page.keyboard.press("Enter")
    card = page.get_by_role("article", name="Approve refund")
    expect(card).to_contain_text("desk › billing › clerk")  # noqa: RUF001
    button(card, "Approve").click()
    expect(answer(page)).to_contain_text("Desk: Billing: Clerk: refunded 12.5 on A-7 for ada")

    page.get_by_role("link", name="Open the run").click()
    expect(step(page, "clerk")).to_have_attribute("aria-level", "3")
    step(page, "refund").click()
    expect(details(page)).to_contain_text("refunded 12.5")
    page.get_by_role("treeitem").last.click()
    for text in ("Help the customer.", "Desk: Billing", "Tokens", "Cost", "Time"):
        expect(details(page)).to_contain_text(text)


def test_signing_in_leads_back_to_the_same_view_with_its_draft(page, site):
    tokens = {"Bearer first": "ada"}
    outer = FastAPI()
    runner = site.runner(desk)
    outer.mount(
        "/agents", create_app(runner, authenticate=lambda request: tokens.get(request.headers.get("authorization")))
    )
    run_id = runner.run("question", user_id="ada").run_id
    with hosted(outer) as url:
        page.goto(f"{url}/agents#/runs/{run_id}?find=clerk")
        sign_in(page, "wrong")
        expect(page.get_by_role("alert")).to_contain_text("refused that token")
        sign_in(page, "first")
        expect(page.get_by_label("Signed in as")).to_contain_text("ada")
        page.get_by_label("Your answer").fill("A-7")

        tokens = {"Bearer second": "ada"}
        page.keyboard.press("Enter")
        sign_in(page, "second")
        expect(page.get_by_label("Your answer")).to_have_value("A-7")
        expect(page.get_by_label("Find in this run")).to_have_value("clerk")

        page.get_by_role("link", name="API").click()
        expect(page.get_by_role("heading", name="Start a run")).to_be_visible()
