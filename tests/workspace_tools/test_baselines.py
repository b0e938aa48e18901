"""The copies that `diff` compares with."""

import asyncio

import pytest

from retinue import Agent, Runner
from retinue.testing import ScriptedModel
from retinue.tools import Toolset, diff, shell
from retinue.tools.baselines import baselines_folder, erase_baselines


class Database(Toolset):
    async def tools(self, ctx):
        self.db = ctx.db
        return []


@pytest.fixture
def opened(root):
    def runner(name="runs.db"):
        agent = Agent(name="a", tools=[diff, Database()], model=ScriptedModel(respond=lambda request: "done"))
        return Runner(agent, db=root.parent / name, dependencies={"workspace": root}), agent.tools[1]

    return runner


def copies():
    return len(list(baselines_folder().iterdir()))


@pytest.mark.parametrize("chosen", [{"run_ids": ["first"]}, {"session_id": "chat"}, {"user_id": "ada"}])
def test_only_the_chosen_runs_of_that_database_and_tenant_lose_their_copies(opened, chosen):
    (runner, seen), (other, _) = opened(), opened("other.db")
    with runner, other:
        for each in (runner, other):
            each.run("go", run_id="first", session_id="chat", user_id="ada")
        runner.run("go", user_id="bob")
    erase_baselines(seen.db, tenant="bolt", **chosen)
    assert copies() == 3
    erase_baselines(seen.db, **chosen)
    assert copies() == 2


def test_a_copy_that_a_fork_shares_goes_with_the_last_of_the_two(opened):
    runner, seen = opened()
    with runner:
        first = runner.run("go").run_id
        before_the_reply = next(event.seq for event in runner.events(first) if event.type.startswith("model"))
        fork = runner.fork(first, at=before_the_reply).run_id
    assert copies() == 1
    erase_baselines(seen.db, run_ids=[first])
    assert copies() == 1
    erase_baselines(seen.db, run_ids=[fork])
    assert copies() == 0


def test_asking_for_the_tools_again_needs_no_thread(root, monkeypatch):
    class Again(Toolset):
        async def tools(self, ctx):
            first = [*await diff.tools(ctx), *await shell.tools(ctx)]
            with monkeypatch.context() as patch:
                patch.delattr(asyncio, "to_thread")
                assert [*await diff.tools(ctx), *await shell.tools(ctx)] == first
            return first

    model = ScriptedModel("done")
    Agent(name="a", tools=[Again()], model=model).run("go", dependencies={"workspace": root})
    assert [tool.name for tool in model.requests[0].tools] == ["diff", "shell"]
