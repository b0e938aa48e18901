"""Each secret is a word that only one part holds, and that no model repeats in its answer."""

import pytest
from serving.hosting import Api, refusal, served

from retinue import Agent, Caller, ConfigError, Context, ModelResponse, Runner, events, workflow
from retinue.core.messages import Reasoning
from retinue.server import create_app
from retinue.server.visibility import PARTS, Visibility
from retinue.testing import ScriptedModel, call

SECRETS = {"instructions": "ORDERS", "state": "MARGIN", "tool_results": "RECORD", "errors": "PASSWORD"}
TOKENS = {"ada": "ada", "root": Caller("root", roles=["admin"])}


def look_up(ctx: Context, fail: bool) -> str:
    """Read the customer's record."""
    ctx.state["margin"] = "MARGIN"
    if fail:
        raise ValueError("PASSWORD")
    return "RECORD"


def respond(request):
    if request.messages[-1].role == "tool":
        return ModelResponse(text="Done.", reasoning=[Reasoning("I have ORDERS and the RECORD.")])
    return call("look_up", fail=request.messages[-1].text == "fail")


clerk = Agent(name="clerk", instructions="ORDERS {margin}", tools=[look_up], model=ScriptedModel(respond=respond))


def fetch() -> str:
    return "RECORD"


@workflow(members=[clerk])
async def office(ctx, task: str) -> str:
    record = await ctx.step(fetch)
    return await ctx.call(clerk, task if task == "fail" else record)


def everything_shown(api):
    """The text of every answer that the server gives about a run that completes and one that fails."""
    answers = []
    for task in ("work", "fail"):
        messages = [{"id": "m", "role": "user", "content": task}]
        answers.append(api.post("/ag-ui", json={"threadId": f"t-{task}", "runId": f"a-{task}", "messages": messages}))
        answers += [api.post("/v1/chat/completions", json={"messages": messages, "stream": s}) for s in (False, True)]
        api.run(task, run_id=task, session_id=task)
        answers.append(api.post("/v1/runs", json={"input": task, "run_id": task}))
        calls = [f"/requests/{frame['id']}" for frame in api.events(task) if frame["event"] == "model_call_started"]
        answers += [api.get(f"/v1/runs/{task}{path}") for path in ("", "?wait=1", "/events", *calls)]
        answers += [api.get(f"/v1/sessions/{task}/history"), api.post(f"/v1/runs/{task}/cancel")]
    answers += [api.get("/v1/runs"), api.get("/v1/info")]
    return "\n".join(answer.text for answer in answers)


@pytest.mark.parametrize("member", [clerk, office], ids=["agent", "workflow"])
def test_what_is_hidden_reaches_no_user_by_any_route_or_protocol_but_reaches_an_admin(member):
    with served(member, tokens=TOKENS, hide=PARTS) as api, Api(api.url, "ada") as ada, Api(api.url, "root") as root:
        shown = everything_shown(ada)
        assert "Done." in shown and "look_up" in shown
        assert [word for word in SECRETS.values() if word in shown] == []
        assert refusal(ada.get("/v1/runs/work/requests/2")) == (403, "forbidden")
        audit = "".join(root.get(f"/v1/runs/{path}").text for path in ("work", "work/events", "fail"))
        assert all(word in audit for word in SECRETS.values())


@pytest.mark.parametrize("part", PARTS)
def test_each_part_can_be_hidden_alone(part):
    with served(clerk, tokens=TOKENS, hide=[part]) as api, Api(api.url, "ada") as ada:
        shown = everything_shown(ada)
    missing = {name for name, word in SECRETS.items() if word not in shown}
    assert missing == ({"state", "instructions"} if part == "state" else {part})


def test_an_event_of_a_type_that_has_no_rule_is_not_shown():
    class NewEvent(events.Event, frozen=True):
        secret: str = "RECORD"

    assert Visibility(["tool_results"]).event(NewEvent()) is None


@pytest.mark.parametrize(
    "options", [{"hide": ["state"]}, {"hide": "state", "tokens": TOKENS}, {"hide": ["results"], "tokens": TOKENS}]
)
def test_hiding_that_would_not_work_is_refused(options):
    with pytest.raises(ConfigError):
        create_app(Runner(), **options)
