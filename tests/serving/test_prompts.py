"""`/requests/{seq}` gives what a model was really sent, or says what has been erased."""

import itertools
from dataclasses import dataclass

import pytest
from serving.hosting import TOKENS, Api, served

from retinue import Agent, Context, GroupChat, Handoff, Hooks, ModelResponse, Team, tool, workflow
from retinue.testing import ScriptedModel, call
from retinue.tools import Toolset


def prompts(api, run):
    starts = [frame["id"] for frame in api.events(run["run_id"]) if frame["event"] == "model_call_started"]
    return [api.get(f"/v1/runs/{run['run_id']}/requests/{seq}").raise_for_status().json() for seq in starts]


def texts(prompt):
    """Its messages, with None for each that was erased."""
    found = [message["text"] for message in prompt["messages"]]
    if erased := prompt["erased"]:
        found[erased["position"] : erased["position"]] = [None] * erased["count"]
    return found


def answering():
    return ScriptedModel(respond=lambda request: f"re {request.messages[-1].text}")


def test_a_deleted_turn_is_not_replaced_by_one_that_the_model_never_got():
    with served(Agent(name="a", model=answering(), history=1)) as api:
        _, second, third = [api.run(text, session_id="s") for text in ("one", "two", "three")]
        api.delete(f"/v1/runs/{second['run_id']}").raise_for_status()
        fourth = api.run("four", session_id="s")
        assert texts(*prompts(api, third)) == [None, None, "three"]
        assert texts(*prompts(api, fourth)) == ["three", "re three", "four"]


MEMBERS = {
    "agent": lambda agent: agent,
    "handoff": lambda agent: Handoff(name="h", members=[agent]),
    "group chat": lambda agent: GroupChat(name="g", members=[agent], max_turns=1),
}


@pytest.mark.parametrize(("kind", "history"), list(itertools.product(MEMBERS, [None, 2])))
def test_whichever_turns_are_deleted_and_when_each_message_shown_was_sent_in_that_place(kind, history):
    model = answering()
    with served(MEMBERS[kind](Agent(name="a", model=model, history=history))) as api:
        runs = {}
        for turn, doomed in enumerate([None, None, None, 1, None, 3]):
            runs[turn] = api.run(f"turn {turn}", session_id="s")
            if doomed is not None:
                api.delete(f"/v1/runs/{runs.pop(doomed)['run_id']}").raise_for_status()
            for number, run in runs.items():
                shown, sent = texts(*prompts(api, run)), [message.text for message in model.requests[number].messages]
                assert [text or real for text, real in zip(shown, sent, strict=True)] == sent
                assert shown[-1] == sent[-1] and (None not in shown or number < turn or doomed is not None)


def test_a_delegate_loses_nothing_to_a_deleted_turn():
    leader = ScriptedModel(respond=lambda r: "Done." if r.messages[-1].role == "tool" else call("ask_b", task="job"))
    with served(Team(name="a", model=leader, members=[Agent(name="b", model=answering())])) as api:
        first, second = api.run("one", session_id="s"), api.run("two", session_id="s")
        api.delete(f"/v1/runs/{first['run_id']}")
        assert [texts(prompt) for prompt in prompts(api, second)[:2]] == [[None] * 4 + ["two"], ["job"]]


def test_tools_and_the_output_schema_are_shown_for_every_call_and_stored_once(tmp_path):
    @dataclass
    class Verdict:
        approved_by_legal: bool

    @tool
    def unlock(ctx: Context) -> str:
        """A description that is stored once."""
        ctx.state["open"] = True
        return "ok"

    @tool
    def enter() -> str:
        """Go in."""

    class Door(Toolset):
        async def tools(self, ctx):
            return [enter] if ctx.state.get("open") else []

    model = ScriptedModel(respond=lambda r: {"approved_by_legal": True} if r.messages[1:] else call("unlock"))
    porter = Agent(name="porter", model=model, tools=[unlock, Door()], output_type=Verdict)

    @workflow
    async def rounds(ctx, input):
        return [await ctx.call(porter, f"round {number}") for number in range(5)]

    with served(rounds, tmp_path / "runs.db") as api:
        shown = prompts(api, api.run("go"))
    assert len(shown) == 10
    for prompt, request in zip(shown, model.requests, strict=True):
        assert [(t["name"], t["parameters"]) for t in prompt["tools"]] == [
            (t.name, t.parameters) for t in request.tools
        ]
        assert prompt["output_schema"] == request.output_schema is not None
    stored = b"".join(path.read_bytes() for path in tmp_path.glob("runs.db*"))
    assert stored.count(b"A description that is stored once.") == 1


def test_only_an_admin_sees_the_reply_that_a_hook_replaced():
    redact = Hooks(after_model=lambda ctx, response: ModelResponse(text="[removed]"))
    agent = Agent(name="a", model=ScriptedModel(respond=lambda _: "The code is 4471."), hooks=[redact])
    with served(agent) as api:
        assert prompts(api, api.run("go"))[0]["unused_reply"]["text"] == "The code is 4471."
    with served(agent, tokens=TOKENS) as nobody, Api(nobody.url, "token-of-ada") as ada:
        assert "4471" not in str(prompts(ada, ada.run("go")))


def test_a_turn_that_read_only_the_end_of_its_session_still_knows_what_was_erased(tmp_path):
    agent = Agent(name="a", model=answering(), history=1)
    with served(agent, tmp_path / "runs.db") as api:
        *_, third = [api.run(text, session_id="s") for text in ("one", "two", "three")]
    with served(agent, tmp_path / "runs.db") as api:
        fourth = api.run("four", session_id="s")
        api.delete(f"/v1/runs/{third['run_id']}").raise_for_status()
        assert texts(*prompts(api, fourth)) == [None, None, "four"]
