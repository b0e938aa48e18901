"""What is chosen or opened for each run: the model, and dependencies that are generators."""

import asyncio

import pytest

from retinue import Agent, History, Limits, RunError, Runner, Team, workflow
from retinue.testing import ScriptedModel, call


def test_a_model_function_is_asked_once_for_each_members_run():
    asked = []

    async def choose(ctx):
        asked.append((ctx.user_id, ctx.path))
        return ScriptedModel(call("ask_leaf", task="t"), "Led.") if ctx.path == ("lead",) else ScriptedModel("Leaf.")

    runner = Runner(Team(name="lead", members=[Agent(name="leaf")]), model=choose)
    assert [runner.run("go", user_id=user).output for user in "ab"] == ["Led.", "Led."]
    assert asked == [(user, path) for user in "ab" for path in [("lead",), ("lead", "leaf")]]


def test_the_model_that_condenses_may_be_a_function():
    history = History(condense_at=5, model=lambda ctx: ScriptedModel(f"Summary for {ctx.user_id}."))
    model = ScriptedModel("A long enough first answer.", "Second.")
    runner = Runner(Agent(name="a", history=history, model=model))
    for text in ("One", "Two"):
        runner.run(text, session_id="s", user_id="ada")
    assert "Summary for ada." in model.requests[1].messages[0].text


@pytest.mark.parametrize(
    ("choose", "message"),
    [
        (lambda ctx: ctx.metadata["plan"], "TypeError"),
        (lambda ctx: None, "must return a Model"),
        (lambda ctx: ScriptedModel("Hi"), "under a cost limit"),
    ],
)
def test_a_model_function_that_goes_wrong_fails_its_member_like_any_failure(choose, message):
    @workflow(on_error="ignore")
    async def flow(ctx, _):
        return await ctx.map(Agent(name="a", model=choose), ["go"])

    (error,) = flow.run("go", limits=Limits(cost=1)).errors
    assert error.path == ("flow", "a") and message in str(error)


@pytest.mark.parametrize("ending", ["completed", "failed", "paused", "cancelled"])
def test_generator_dependencies_are_closed_in_reverse_however_the_attempt_ends(ending):
    log = []

    def pool():
        yield "pool"
        log.append("pool closed")

    async def connection(ctx):
        yield f"connection of {ctx.dependencies['pool']}"
        await asyncio.sleep(0)
        log.append("connection closed")

    @workflow(dependencies={"db": connection})
    async def inner(ctx, _):
        log.append(ctx.dependencies["db"])
        ctx.emit("working")
        if ending == "failed":
            raise OSError("down")
        if ending != "completed":
            await (ctx.ask("Go on?") if ending == "paused" else asyncio.Event().wait())

    @workflow
    async def outer(ctx, _):
        await ctx.call(inner, "go")

    runner = Runner(outer, dependencies={"pool": pool})
    run = runner.start("go")
    next(event for event in runner.follow(run.run_id) if event.type == "custom")
    assert (runner.cancel if ending == "cancelled" else runner.wait)(run.run_id).status == ending
    assert log == ["connection of pool", "connection closed", "pool closed"]


def failing_commit():
    yield
    raise OSError("could not commit")


def twice():
    yield from "ab"


def never():
    yield from ()


@pytest.mark.parametrize(
    ("generator", "message"), [(failing_commit, "could not commit"), (twice, "yielded twice"), (never, "did not yield")]
)
def test_a_generator_dependency_that_goes_wrong_fails_the_run(generator, message):
    with pytest.raises(RunError, match=message):
        Agent(name="a", model=ScriptedModel("Hi")).run("go", dependencies={"db": generator})
