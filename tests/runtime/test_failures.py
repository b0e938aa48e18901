import asyncio
import pickle

import pytest
from runtime.support import CONTAINERS, agent, calling, endings, forever, sent, team, using

from retinue import (
    Agent,
    Context,
    ErrorPolicy,
    GroupChat,
    ModelError,
    Parallel,
    Pipeline,
    RunError,
    Runner,
    StoreError,
    tool,
    workflow,
)
from retinue.testing import call


def explode():
    raise ValueError("boom")


def broken(name="broken"):
    return agent(name, ValueError("boom"))


@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_failure_reaches_the_caller_with_its_cause_and_path(run, kind):
    original = ModelError("overloaded", status=529)
    with pytest.raises(RunError) as caught:
        run(CONTAINERS[kind](CONTAINERS["team"](agent("a", original), "mid"), "top"), run_id="r")
    assert (caught.value.path, caught.value.run_id, caught.value.__cause__) == (("top", "mid", "a"), "r", original)
    assert str(caught.value) == "top > mid > a: ModelError: overloaded"
    assert endings(run.events) == [("a", "failed"), ("mid", "failed"), ("top", "failed")]


@pytest.mark.parametrize("error", [StopIteration(), SystemExit(1), asyncio.CancelledError(), TimeoutError()])
@pytest.mark.parametrize("style", ["sync", "async"])
def test_an_unusual_exception_in_a_tool_is_a_failure_like_any_other(error, style):
    def plain():
        raise error

    async def awaited():
        raise error

    with pytest.raises(RunError, match=type(error).__name__):
        using(plain if style == "sync" else awaited).run("go")


def test_a_run_error_survives_pickling():
    with pytest.raises(RunError) as caught:
        broken().run("go")
    assert pickle.loads(pickle.dumps(caught.value)).path == ("broken",)


def test_a_failure_cancels_its_siblings(run):
    with pytest.raises(RunError, match="boom"):
        run(Parallel(name="p", members=[agent("slow", lambda _: forever()), broken()]))
    assert endings(run.events) == [("broken", "failed"), ("slow", "cancelled"), ("p", "failed")]


def test_siblings_may_finish_first(run):
    slow = agent("slow", lambda _: asyncio.sleep(0.01, "done"))
    with pytest.raises(RunError, match="boom"):
        run(Parallel(name="p", members=[slow, broken()], on_error=ErrorPolicy(siblings="finish")))
    assert sorted(endings(run.events)) == [("broken", "failed"), ("p", "failed"), ("slow", "completed")]


def test_a_group_member_that_raises_ends_the_chat(run):
    last = agent("last", "never")
    with pytest.raises(RunError, match="boom"):
        run(GroupChat(name="g", members=[agent("first", "hi"), broken(), last]))
    assert not last.model.requests


@pytest.mark.parametrize(("policy", "told"), [("report", True), ("ignore", False)])
class TestContained:
    def test_a_leader_is_told_why_or_only_that_it_failed(self, run, caplog, policy, told):
        boss = team("boss", [broken()], call("ask_broken", task="x"), "sorry", on_error=policy)
        result = run(boss)
        assert (result.output, "failed" in sent(boss)[-1], "boom" in sent(boss)[-1]) == ("sorry", True, told)
        assert [(e.path, type(e.__cause__)) for e in result.errors] == [(("boss", "broken"), ValueError)]
        assert "boom" in caplog.text

    def test_an_agent_is_told_of_its_own_tool(self, policy, told):
        result = using(explode, on_error=policy).run("go")
        assert ("boom" in result.output, len(result.errors)) == (told, 1)

    def test_a_failed_turn_counts_and_the_next_speaker_is_told(self, policy, told):
        last = agent("last", "on we go")
        chat = GroupChat(name="g", members=[broken(), last], max_turns=2, on_error=policy)
        assert (chat.run("go").output, "boom" in sent(last)[-1]) == ("on we go", told)


@pytest.mark.parametrize("policy", ["report", "ignore"])
def test_parallel_leaves_the_key_out_a_pipeline_passes_its_input_on_and_map_drops_the_item(run, policy):
    @workflow
    async def invert(ctx, n):
        return 1 / n

    @workflow
    async def mapped(ctx, _):
        return await ctx.map(invert, [1, 0, 2])

    result = run(
        Parallel(name="p", members=[broken(), Pipeline(name="line", members=[broken()]), mapped]), on_error=policy
    )
    assert (result.output, len(result.errors)) == ({"line": "go", "mapped": [1, 0.5]}, 3)


def test_the_nearest_policy_wins_and_an_outer_level_contains_what_an_inner_raises():
    def tree(**options):
        return Parallel(name="top", members=[Pipeline(name="mid", members=[broken()], **options)])

    assert Runner(tree(), on_error="ignore").run("go").output == {"mid": "go"}
    assert Runner(tree(on_error="raise"), on_error="ignore").run("go").output == {}
    with pytest.raises(RunError):
        Runner(tree(), on_error="ignore").run("go", on_error="raise")


def test_a_members_policy_does_not_cover_its_own_model():
    with pytest.raises(RunError, match="boom"):
        agent("a", ValueError("boom"), on_error="ignore").run("go")


def test_a_workflow_catches_run_error_from_a_call_and_the_original_from_a_step(run):
    @workflow
    async def careful(ctx, _):
        with pytest.raises(RunError, match="boom"):
            await ctx.call(broken(), "x")
        with pytest.raises(ValueError, match="boom"):
            await ctx.step(explode)
        return "fell back"

    result = run(careful, on_error="ignore")
    assert (result.output, [e.path for e in result.errors]) == ("fell back", [("careful", "broken"), ("careful",)])


def test_a_failure_inside_a_workflows_own_task_group_keeps_its_path():
    @workflow
    async def job(ctx, _):
        async with asyncio.TaskGroup() as group:
            group.create_task(ctx.call(using(forever), "x"))
            group.create_task(ctx.call(broken(), "x"))

    with pytest.raises(RunError) as caught:
        job.run("go")
    assert caught.value.path == ("job", "broken")


def test_a_workflow_may_give_up_on_a_call_with_a_timeout(run):
    @workflow
    async def job(ctx, _):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ctx.call(using(forever), "x"), 0.01)
        return await ctx.call(agent("backup", "ok"), "x")

    assert run(job).output == "ok"


def test_a_failed_separate_tree_is_the_cause_of_its_tools_failure():
    with pytest.raises(RunError) as caught:
        using(tool(lambda: broken().run("x"), name="other")).run("go")
    assert (caught.value.path, caught.value.__cause__.path) == (("worker",), ("broken",))


def test_retries_keep_the_idempotency_key_and_each_call_has_its_own(run):
    keys = {1: [], 2: []}

    def pay(ctx: Context, n: int):
        keys[n].append(ctx.idempotency_key)
        return 1 / (len(keys[n]) // 3)

    worker = Agent(name="a", tools=[pay], model=calling(call("pay", n=1), call("pay", n=2)))
    result = run(worker, on_error=ErrorPolicy(retries=2))
    assert (result.output, result.errors) == ("1.0 1.0", [])
    assert len(set(keys[1])) == len(set(keys[2])) == 1 and keys[1] != keys[2]


@pytest.mark.parametrize("kind", CONTAINERS)
def test_a_retried_member_goes_on_from_its_failed_step(run, kind):
    looks = []
    flaky = agent("a", call("look"), ModelError("503"), "ok", tools=[tool(lambda: looks.append(1), name="look")])
    result = run(CONTAINERS[kind](flaky, "top", on_error=ErrorPolicy(retries=1)))
    assert "ok" in str(result.output) and looks == [1]
    assert endings(run.events) == [("a", "failed"), ("a", "completed"), ("top", "completed")]


def test_when_retries_run_out_the_action_applies_once():
    tries = []
    result = using(tool(lambda: tries.append(1) or explode(), name="t")).run("go", on_error=ErrorPolicy("report", 2))
    assert (len(tries), len(result.errors)) == (3, 1)


def test_a_store_that_fails_in_mid_stream_ends_the_stream_whatever_the_policy(monkeypatch):
    def fail(*_, **__):
        raise StoreError("disk full")

    def sabotage():
        monkeypatch.setattr("retinue.stores.memory._MemoryLease.append", fail)

    events = []
    with pytest.raises(StoreError, match="disk full"):
        events.extend(CONTAINERS["team"](using(sabotage), "boss").run("go", stream=True, on_error="ignore"))
    assert events[-1].type == "run_failed"


@pytest.mark.parametrize(("outer", "expected"), [(None, 3), (ErrorPolicy(retries=1), 2)])
def test_inherited_retries_do_not_multiply_with_depth(outer, expected):
    tries = []
    worker = using(tool(lambda: tries.append(1) or explode(), name="t"))
    root = CONTAINERS["team"](CONTAINERS["team"](worker, "mid"), "top", on_error=outer)
    with pytest.raises(RunError, match="boom"):
        root.run("go", on_error=ErrorPolicy(retries=2))
    assert len(tries) == expected


def test_an_outer_member_with_a_policy_of_its_own_retries_again():
    tries = []
    worker = using(tool(lambda: tries.append(1) or explode(), name="t"), on_error=ErrorPolicy(retries=2))
    with pytest.raises(RunError, match="boom"):
        Pipeline(name="p", members=[worker], on_error=ErrorPolicy(retries=1)).run("go")
    assert len(tries) == 6
