"""A session as a chat."""

import pytest
from inspector.screen import answer, button, hold_requests, lose_next_response, message_box, open_run, redraw, step
from playwright.sync_api import expect
from serving.desk import clerk, desk, hold
from serving.hosting import until
from serving.paced import RESET, PacedModel

from retinue import Agent, File, ask_user
from retinue.testing import ScriptedModel, call

pytestmark = pytest.mark.slow

PIXEL = bytes.fromhex(
    "89504e470d0a1a0a0000000d49484452000000010000000108060000001f15c489"
    "0000000d49444154789c63f8cfc0f01f00050001ff89993d1d0000000049454e44ae426082"
)


def chatter_says(request):
    last = request.messages[-1]
    return call("ask_user", question="Which order?") if last.text == "ask" else f"Heard: {last.text}"


chatter = Agent(name="chatter", model=ScriptedModel(respond=chatter_says), tools=[ask_user])


def test_a_person_chooses_a_member_and_chats_without_losing_the_focus_or_a_letter(page, site):
    api = site.serve(desk, chatter)
    page.goto(f"{api.url}/")
    page.get_by_label("Member").select_option("chatter")
    release = hold_requests(page, "^v1/runs$")
    message_box(page).fill("one")
    page.keyboard.press("Enter")
    page.keyboard.type("n")  # these letters are shortcuts, too
    release()
    expect(answer(page)).to_have_text("Heard: one")
    page.keyboard.type("it")
    button(page, "Send").click()
    expect(answer(page)).to_have_text(["Heard: one", "Heard: nit"])
    expect(message_box(page)).to_be_focused()
    expect(message_box(page)).to_have_value("")
    page.get_by_role("link", name="Open the run").first.click()
    expect(step(page, "chatter")).to_contain_text("one")


def test_sending_again_after_a_lost_response_starts_no_second_run(page, site):
    api = site.serve(chatter)
    page.goto(f"{api.url}/")
    for turns, text in enumerate(["hello", "hello"], 1):
        message_box(page).fill(text)
        lose_next_response(page)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("The server did not answer")
        expect(message_box(page)).to_have_value(text)
        page.keyboard.press("Enter")
        expect(message_box(page)).to_have_value("")
        expect(answer(page)).to_have_count(turns)
        assert len(api.ids()) == turns


def test_a_message_is_never_taken_for_the_answer_to_a_question(page, site):
    api = site.serve(chatter)
    open_run(page, api, api.run("hello", session_id="s"))
    expect(answer(page)).to_be_visible()
    expect(message_box(page)).to_have_count(0)  # an earlier turn's page leads to the conversation
    page.get_by_role("link", name="Conversation", exact=True).click()
    expect(page.locator(".turn")).to_have_count(1)

    release = hold_requests(page, "^v1/runs$")  # the question comes between the page's last look and its message
    message_box(page).fill("something else")
    page.keyboard.press("Enter")
    until(lambda: page.evaluate("window.holding"))
    asking = api.run("ask", session_id="s")
    release()
    expect(page.get_by_role("alert")).to_contain_text("your message was not sent")
    expect(button(page, "Send")).to_be_disabled()
    assert api.settled(asking["run_id"])["status"] == "paused"

    page.get_by_label("Your answer").fill("A-7")
    page.keyboard.press("Enter")
    expect(page.locator(".bubble")).to_have_text(["hello", "ask", "A-7"])
    expect(answer(page).last).to_have_text("Heard: A-7")
    expect(message_box(page)).to_have_value("something else")


def test_a_message_in_mid_run_reaches_the_run_and_is_shown(page, site, latch):
    api = site.serve(clerk.replace(tools=[hold]))
    run_id = api.start(latch.task, session_id="s")
    latch.reached()
    page.goto(f"{api.url}/#/sessions/s")
    expect(page.get_by_text("clerk is running hold")).to_be_visible()
    message_box(page).fill("be quick")
    page.keyboard.press("Enter")
    expect(message_box(page)).to_have_value("")
    latch.release()
    expect(answer(page)).to_be_visible()
    expect(page.locator(".bubble")).to_have_text([latch.task, "be quick"])
    assert api.ids() == [run_id]


def test_markdown_and_stored_images_are_drawn_and_nothing_in_them_runs_or_is_fetched(page, site):
    reply = """**Done** &amp; `a<b` <img src=x onerror=alert(1)>

| a | b |
|---|---|
| 1 | 2 |

[safe](https://example.com/) [script](javascript:alert(1)) [page](#/inbox) ![leak](http://127.0.0.1/?secret)
"""
    agent = Agent(name="writer", model=ScriptedModel(reply, ">" * 15_000))
    runner = site.runner(agent)
    runner.run(["**Look**", File(media_type="image/png", data=PIXEL, name="dot.png")], session_id="s")
    runner.run("Nest.", session_id="s")
    page.goto(f"{site.serve(agent).url}/#/sessions/s")
    expect(answer(page)).to_have_count(2)
    first = answer(page).first
    expect(first.locator("strong")).to_have_text("Done")
    expect(first).to_contain_text("& a<b <img src=x onerror=alert(1)>")
    expect(first.get_by_role("cell")).to_contain_text(["1", "2"])
    expect(first.get_by_role("link")).to_have_text(["safe", "Image: leak"])
    expect(page.locator(".bubble").first).to_have_text("**Look**")
    expect(page.locator("main img")).to_have_js_property("naturalWidth", 1)


def test_text_appears_as_it_is_written_and_a_selection_in_it_is_kept(page, site):
    model = PacedModel("Wrong ", ..., RESET, "Right ", ..., "answer ", ..., "here")
    api = site.serve(Agent(name="writer", model=model))
    open_run(page, api, api.start("go"))
    row = step(page, "paced")
    expect(row.locator(".gist")).to_have_text("Wrong")
    model.go()
    expect(row.locator(".gist")).to_have_text("Right")
    row.click()
    message_box(page).fill("a draft")
    reply = page.get_by_label("Step details").get_by_text("Right")
    reply.click()  # as a person's selecting would, this takes the focus out of the message box
    reply.evaluate("(block) => getSelection().setBaseAndExtent(block.firstChild, 0, block.firstChild, 5)")
    assert page.evaluate("getSelection().toString()") == "Right"
    model.go()
    expect(row.locator(".gist")).to_have_text("Right answer")
    model.go()
    expect(answer(page)).to_have_text("Right answer here")
    redraw(page)
    assert page.evaluate("getSelection().toString()") == "Right"
    expect(message_box(page)).to_have_value("a draft")
    page.evaluate("getSelection().empty()")
    expect(reply).to_have_text("Right answer here")
