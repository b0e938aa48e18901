"""A user's own Toolset, and members as tools."""

import asyncio
from dataclasses import dataclass, field

import pytest

from retinue import Agent, ConfigError, Context, Hooks, Pipeline, RunError, Runner, tool, workflow
from retinue.testing import ScriptedModel, call, crash_test
from retinue.tools import Toolset


def unlock(ctx: Context) -> str:
    """Unlock the vault."""
    ctx.scratch["open"] = True
    return "unlocked"


@tool(requires_approval=True)
def take() -> str:
    """Take the gold."""
    return "gold"


@dataclass
class Vault(Toolset):  # a dataclass, so it cannot be hashed
    log: list = field(default_factory=list)

    async def tools(self, ctx):
        ctx.state["asked"] = ctx.state.get("asked", 0) + 1
        return [take] if ctx.scratch.get("open") else [unlock]

    async def instructions(self, ctx):
        return "It is open." if ctx.scratch.get("open") else ""

    async def open(self):
        await asyncio.sleep(0.01)
        self.log.append("open")

    async def close(self):
        self.log.append("close")


def thief(*toolsets):
    model = ScriptedModel(call("unlock"), call("take"), "Rich.")
    return Agent(name="thief", instructions="Be quick.", tools=toolsets, model=model)


def test_tools_and_instructions_follow_the_run_through_a_pause_and_a_crash():
    runner = Runner(agent := thief(Vault()))
    paused = runner.run("go")
    done = runner.resume(paused.run_id, answers={paused.pending[0].id: True})
    assert (done.output, done.state) == ("Rich.", {"asked": 3})
    assert [([spec.name for spec in r.tools], r.instructions) for r in agent.model.requests[:2]] == [
        (["unlock"], "Be quick."),
        (["take"], "Be quick.\n\nIt is open."),
    ]
    assert crash_test(Runner(thief(Vault())), "go", answer=lambda _: True) > 10


def test_a_toolset_is_opened_once_before_any_use_and_closed_with_its_runner():
    vault = Vault()
    agent = Agent(name="a", tools=[vault], model=ScriptedModel(respond=lambda _: vault.log.append("used") or "Hi"))

    @workflow
    async def flow(ctx, _):
        return await ctx.call(agent, "go")

    async def main():
        async with Runner(flow) as runner:
            await asyncio.gather(*(runner.run_async("go") for _ in range(3)))

    asyncio.run(main())
    assert vault.log == ["open", "used", "used", "used", "close"]


def test_a_toolsets_hooks_are_for_its_agent_and_not_for_the_members_beneath():
    seen = []

    class Watch(Toolset):
        hooks = (Hooks(before_model=lambda ctx, _: seen.append(ctx.path)),)

        async def tools(self, ctx):
            return [Agent(name="helper", model=ScriptedModel("Done."))]

    Agent(name="a", tools=[Watch()], model=ScriptedModel(call("ask_helper", task="t"), "Hi")).run("go")
    assert seen == [("a",), ("a",)]


def test_a_wrong_toolset_is_named_with_what_it_should_do():
    class Empty(Toolset):
        pass

    class Sync(Toolset):
        def tools(self, ctx): ...

    @dataclass
    class Gives(Toolset):
        offered: object
        text: object = ""

        async def tools(self, ctx):
            return self.offered

        async def instructions(self, ctx):
            return self.text

    for wrong, advice in [(Empty(), "Empty must have `async def tools"), (Sync(), "Sync must"), (Vault, "an instance")]:
        with pytest.raises(ConfigError, match=advice):
            thief(wrong)
    for wrong, advice in [(Gives(None), "a list"), (Gives(["unlock"]), "has a str"), (Gives([], 3), "text, not a int")]:
        with pytest.raises(RunError, match=f"Gives.* must return.*{advice}"):
            thief(wrong).run("go")


def test_any_member_can_be_a_tool_and_can_need_approval():
    line = Pipeline(name="line", members=[Agent(name="writer", model=ScriptedModel("Draft.", "Sent."))])
    model = ScriptedModel(call("ask_line", task="Write."), call("send", task="Send."), "Done.")
    runner = Runner(Agent(name="a", tools=[line, line.as_tool(name="send", requires_approval=True)], model=model))
    paused = runner.run("go")
    assert [(request.tool, request.arguments) for request in paused.pending] == [("send", {"task": "Send."})]
    assert runner.resume(paused.run_id, answers={paused.pending[0].id: True}).usage.model_calls == 5
    assert [m.text for m in model.requests[-1].messages if m.role == "tool"] == ["Draft.", "Sent."]
