"""The details of a step lead to the cause of a bad run."""

import re
from dataclasses import dataclass

import pytest
from inspector.screen import answer, details, message_box, open_run, section, step
from playwright.sync_api import expect
from serving.desk import hold, refund

from retinue import Agent, Hooks, ModelError, ModelResponse, Team, workflow
from retinue.models import Fallback
from retinue.testing import ScriptedModel, call

pytestmark = pytest.mark.slow


def test_a_model_call_says_what_a_deleted_turn_erased(page, site):
    api = site.serve(Agent(name="a", model=ScriptedModel(respond=lambda _: "Noted."), history=1))
    _, second, third = [api.run(text, session_id="s") for text in ("first", "second", "third")]
    api.delete(f"/v1/runs/{second['run_id']}").raise_for_status()
    open_run(page, api, third)
    step(page, "scripted").click()
    sent = section(page, "Sent to the model")
    expect(sent).to_contain_text("2 messages that the model was sent here cannot be shown")
    expect(sent.locator(".message")).to_have_text(["userthird"])


def test_a_model_call_shows_its_tools_its_schema_and_a_reply_that_was_cut_off(page, site):
    @dataclass
    class Review:
        stars: int

    model = ScriptedModel(ModelResponse(text='{"sta', finish_reason="length"))
    api = site.serve(Agent(name="critic", model=model, tools=[refund], output_type=Review))
    open_run(page, api, api.run("go"))
    step(page, "scripted").click()
    expect(section(page, "The reply, which was cut off")).to_contain_text('{"sta')
    expect(section(page, "Tools offered")).to_contain_text("refund Refund an order.")
    expect(section(page, "Output schema")).to_contain_text("stars")


def test_what_a_hook_replaced_is_shown_beside_its_replacement(page, site):
    polite = Hooks(after_model=lambda ctx, response: ModelResponse(text="Certainly."))
    intern = Agent(name="intern", model=ScriptedModel("Whatever."), hooks=[polite])
    rewrite = Hooks(after_tool=lambda ctx, call, result: "The intern agrees.")
    model = ScriptedModel(call("ask_intern", task="Tea?"), "Done.", name="leader")
    api = site.serve(Team(name="firm", members=[intern], model=model, hooks=[rewrite]))
    open_run(page, api, api.run("go"))
    expect(step(page, "scripted")).to_contain_text("from a hook")
    step(page, "scripted").click()
    expect(section(page, "Reply")).to_contain_text("Certainly.")
    expect(section(page, "The model's own reply")).to_contain_text("Whatever.")
    step(page, "ask_intern").click()
    expect(section(page, "Result")).to_contain_text("The intern agrees.")


def test_a_reply_names_the_model_that_gave_it_and_those_that_failed(page, site):
    down = ScriptedModel(ModelError("no such key", kind="auth"), name="large")
    api = site.serve(Agent(name="a", model=Fallback(down, ScriptedModel("Hello.", name="small"))))
    open_run(page, api, api.run("go"))
    expect(step(page, "small")).to_contain_text("2 attempts")
    page.keyboard.press("e")
    expect(section(page, "Failed before this reply")).to_contain_text(re.compile("large.*no such key"))


def test_a_failure_shows_its_chain_of_causes_and_the_arguments_of_its_step(page, site):
    def post(ledger, api_key):
        try:
            raise ConnectionError("refused")
        except OSError as error:
            raise RuntimeError("not posted") from error

    @workflow
    async def books(ctx, input):
        await ctx.step(post, "eu-main", "sk-1234")

    api = site.serve(books)
    open_run(page, api, api.run("go"))
    page.get_by_label("Failure").get_by_role("link", name="Go to the step").click()
    causes = [r"RuntimeError: not postedat test_causes.py:\d+ in post", "caused by ConnectionError: refusedat"]
    expect(details(page).get_by_label("Causes").get_by_role("listitem")).to_have_text(list(map(re.compile, causes)))
    expect(section(page, "Arguments").locator("dd")).to_have_text(["eu-main", "<hidden>"])


def test_a_message_that_nothing_read_is_shown_as_unread(page, site, latch):
    @workflow
    async def deaf(ctx, input):
        return await ctx.step(hold, latch.task.removeprefix("hold "))

    api = site.serve(deaf)
    open_run(page, api, api.start("go", session_id="s"))
    latch.reached()
    message_box(page).fill("Stop!")
    page.keyboard.press("Enter")
    expect(step(page, "user sent")).to_contain_text("unreadStop!")
    latch.release()
    expect(answer(page)).to_be_visible()
    page.get_by_role("link", name="Conversation", exact=True).click()
    expect(page.locator(".bubble").last).to_have_text("Stop!No agent has read this.")
