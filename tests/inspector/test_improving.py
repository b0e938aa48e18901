"""Usage, memories, feedback, forks, cases and evaluations."""

import contextlib
import json
import re

import pytest
from inspector.screen import answer, button, open_run, step
from playwright.sync_api import expect
from serving.hosting import until

from retinue import Agent, tool
from retinue.evals import Case, evaluate
from retinue.models import Price
from retinue.testing import ScriptedModel, call
from retinue.tools import Memory

pytestmark = pytest.mark.slow


def rows(page, table):
    return page.get_by_role("table", name=table, exact=True).locator("tbody tr")


def patterns(*texts):
    return list(map(re.compile, texts))


def saying(text, **options):
    return ScriptedModel(respond=lambda _: text, **options)


def test_usage_is_plotted_by_day_and_split_by_model_and_by_tenant(page, site):
    paid = site.runner(Agent(name="a", model=saying("Hi.", name="large", price=Price(input=1000, output=2000))))
    paid.run("go", tenant="acme"), paid.run("go", tenant="acme"), paid.run("go")
    site.runner(Agent(name="b", model=saying("Hi.", name="homemade"))).run("go", tenant="acme")
    page.goto(f"{site.serve().url}/#/usage?days=7")
    expect(page.locator(".stats")).to_contain_text("$0.0600 + unpriced calls")
    expect(rows(page, "Usage by model")).to_have_text(patterns(r"large.*\$0.0600", "homemade.*no price"))
    days = page.get_by_role("group", name="Cost by day").get_by_role("img")
    expect(days).to_have_count(7)
    expect(days.first).to_have_accessible_name(re.compile(r": \$0.00$"))
    expect(days.filter(has=page.locator("i")).first).to_have_accessible_name(re.compile(r": \$0.0[246]00$"))
    page.get_by_role("link", name="Tenant").click()
    expect(rows(page, "Usage by tenant")).to_have_text(patterns(r"acme.*\$0.0400 \+", r"no tenant.*\$0.0200"))


def test_a_memory_is_corrected_and_forgotten(page, site):
    model = ScriptedModel([call("remember", text="Likes tea."), call("remember", text="Lives in Leeds.")], "Noted.")
    runner = site.runner(Agent(name="a", model=model, tools=[Memory()]))
    runner.run("go", user_id="ada")
    page.goto(f"{site.serve().url}/#/memories")
    page.get_by_label("User id").fill("ada")
    button(page.get_by_role("article").filter(has_text="tea"), "Correct").click()
    page.get_by_label("The memory").fill("Likes coffee.")
    button(page, "Save").click()
    expect(page.get_by_role("paragraph").filter(has_text="Likes coffee.")).to_be_visible()
    button(page.get_by_role("article").filter(has_text="Leeds"), "Forget").click()
    button(page, "Forget it").click()
    expect(page.get_by_role("article")).to_have_count(1)
    assert [memory.text for memory in runner.memories(user_id="ada")] == ["Likes coffee."]


def saved_in(folder):
    with contextlib.suppress(FileNotFoundError):  # a browser renames a file once it has all of it
        return "".join(file.read_text() for file in folder.iterdir())


def test_feedback_is_given_and_found_and_the_run_is_saved_as_a_case(page, site, downloads):
    api = site.serve(Agent(name="a", model=saying("Maybe.")))
    api.run("Another")
    run = api.run("Will it rain?")
    open_run(page, api, run)
    button(page, "Bad").click()
    expect(button(page, "Bad")).to_have_attribute("aria-pressed", "true")
    button(page, "Comment").click()
    page.get_by_label("Your comment").fill("Too vague.")
    page.keyboard.press("Enter")
    expect(page.get_by_role("group", name="Feedback")).to_contain_text("“Too vague.”")
    assert api.settled(run["run_id"])["feedback"].items() >= {"score": 0, "comment": "Too vague."}.items()

    button(page, "Save as a case").click()
    [line] = until(lambda: saved_in(downloads)).splitlines()
    assert json.loads(line)["input"] == "Will it rain?"

    page.goto(f"{api.url}/#/runs?feedback=bad")
    expect(rows(page, "Runs")).to_have_text(patterns("Will it rain"))


def test_a_fork_runs_no_tool_and_stands_beside_its_original(page, site):
    calls = []

    @tool
    def look_up(city: str) -> str:
        """Find the weather."""
        calls.append(city)
        return "rain"

    leeds, york = call("look_up", city="Leeds"), call("look_up", city="York")
    api = site.serve(Agent(name="a", model=ScriptedModel(leeds, "Wet.", york, "Mixed."), tools=[look_up]))
    open_run(page, api, api.run("go"))
    expect(answer(page)).to_be_visible()
    step(page, "scripted").last.click()
    button(page, "Fork from here").click()
    button(page, "Fork it").click()
    card = page.get_by_role("article")
    expect(card).to_contain_text("The original run has no result for this call")
    expect(card.get_by_role("button")).to_have_text(["Use this result", "Leave unknown"])
    card.get_by_label("The result that it had").fill("sun")
    page.keyboard.press("Enter")
    expect(answer(page)).to_have_text(["Wet.", "Mixed."])
    fork = page.get_by_role("region", name="Fork")
    expect(fork.locator(".line[data-differs=false]")).to_have_text(patterns("scriptedlook_up", "Leeds"))
    assert calls == ["Leeds"]


def test_two_evaluations_are_read_and_compared_down_to_a_trials_run(page, site):
    cases = [Case("2+2", expected="4", id="sum"), Case("2*3", expected="6", id="product")]
    for name, reply in ("old", lambda _: "4"), ("new", lambda sent: "4" if "+" in sent.messages[0].text else "6"):
        runner = site.runner(Agent(name="a", model=ScriptedModel(respond=reply)))
        evaluate(runner, cases, name=name, scorers={"exact": lambda case, result: result.output == case.expected})
    page.goto(f"{site.serve().url}/#/evaluations")
    expect(rows(page, "Evaluations")).to_have_text(patterns("^newa100%", "^olda50%"))
    button(page, "Compare").click()
    expect(rows(page, "Scores")).to_have_text(["exact50%100%+50 pointsyes"])
    expect(rows(page, "Cases that changed")).to_have_text(["product0%100%+100 points"])
    page.get_by_role("link", name="0%", exact=True).click()
    expect(page.get_by_role("article")).to_contain_text("failed")
    page.get_by_role("link", name="Open the run").click()
    expect(answer(page)).to_have_text("4")

    page.goto(page.url.partition("#")[0] + "#/evaluations/old")
    expect(rows(page, "Cases")).to_have_text(patterns("product0 of 1", "sum1 of 1"))
    button(page, "Delete").click()
    button(page, "Delete the evaluation").click()
    expect(rows(page, "Evaluations")).to_have_count(1)
