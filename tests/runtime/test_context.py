import asyncio
import copy
import dataclasses
import datetime
import json
import logging
import threading
import uuid

import pytest
from runtime.support import CONTAINERS, PATIENCE, agent, calling, using

from retinue import Agent, ConfigError, Context, ErrorPolicy, Hooks, Parallel, Pipeline, RunError, Runner, workflow
from retinue.testing import ScriptedModel, call


def instructed(instructions, **options):
    """What the model is told."""
    model = ScriptedModel(respond=lambda request: request.instructions)
    return Agent(name="a", instructions=instructions, model=model).run("go", **options).output


@pytest.mark.parametrize("metadata", [None, {}, {"a": {"b": [1, None, False]}}])
def test_metadata_stays_exactly_as_given(run, metadata):
    seen = []
    hooks = [Hooks(before_model=lambda ctx, request: seen.extend([ctx.metadata, request.metadata]))]
    result = run(CONTAINERS["team"](agent("a", "ok"), "boss", hooks=hooks), metadata=metadata)
    assert [*seen, result.metadata, *[event.metadata for event in run.events]] == [metadata] * (7 + len(run.events))


def test_metadata_is_copied_when_run_is_called():
    metadata = {"tags": ["a"]}
    stream = agent("a", "ok").run("go", stream=True, metadata=metadata)
    metadata["tags"].append("b")
    assert list(stream)[-1].metadata == {"tags": ["a"]}


def test_metadata_is_read_only_but_copies_and_dumps_like_a_dict():
    @workflow
    async def meddle(ctx, _):
        with pytest.raises(TypeError, match="read-only"):
            ctx.metadata["tags"].append("b")
        copy.deepcopy(ctx.metadata)["tags"].append("b")
        return json.dumps(ctx.metadata)

    assert meddle.run("go", metadata={"tags": ["a"]}).output == '{"tags": ["a"]}'


def test_a_model_hook_changes_only_its_own_copy_of_the_metadata(run):
    seen = []

    def tag(ctx, request):
        seen.append(list(request.metadata["tags"]))
        request.metadata["tags"].append("hook")

    result = run(agent("a", "", "ok", hooks=[Hooks(before_model=tag)]), metadata={"tags": []})
    assert (seen, result.metadata) == ([[], []], {"tags": []})


def test_metadata_takes_uuids_and_dates_and_names_any_other_key():
    given = {"id": uuid.UUID(int=0), "on": datetime.date(2026, 1, 2)}
    assert agent("a", "ok").run("go", metadata=given).metadata == {"id": str(given["id"]), "on": "2026-01-02"}
    with pytest.raises(ConfigError, match="'client'"):
        agent("a").run("go", metadata={"deep": {"client": object()}})


def test_the_runs_dependencies_beat_a_members_which_beat_the_runners(run):
    @workflow(dependencies={"b": "member", "c": "member"})
    async def inner(ctx, _):
        return dict(ctx.dependencies)

    @workflow
    async def sibling(ctx, _):
        return dict(ctx.dependencies)

    runner = Runner(Parallel(name="p", members=[inner, sibling]), dependencies=dict.fromkeys("abc", "runner"))
    assert run(runner, dependencies={"c": "run"}).output == {
        "inner": {"a": "runner", "b": "member", "c": "run"},
        "sibling": {"a": "runner", "b": "runner", "c": "run"},
    }


def test_dependencies_are_passed_by_reference_and_never_shown(run):
    basket, lock = [], threading.Lock()

    def fill(ctx: Context):
        ctx.dependencies["basket"].append(ctx.dependencies["lock"])

    run(using(fill), dependencies={"basket": basket, "lock": lock, "token": "s3cret"})
    assert basket == [lock] and not any("s3cret" in event.to_json() for event in run.events)


def test_a_dependency_function_is_called_once_for_the_tree_and_other_callables_are_left_alone(run):
    calls = []

    async def profile(ctx):
        calls.append(ctx.user_id)
        return "Ada"

    @workflow
    async def read(ctx, _):
        return ctx.dependencies["profile"], ctx.dependencies["double"](2), ctx.dependencies["kind"] is dict

    given = {"profile": profile, "double": lambda n: 2 * n, "kind": dict}
    result = run(Pipeline(name="p", members=[read, read]), user_id="u", dependencies=given)
    assert (result.output, calls) == (("Ada", 4, True), ["u"])


def test_a_dependency_function_that_raises_fails_the_run():
    with pytest.raises(RunError, match="ZeroDivisionError"):
        agent("a").run("go", dependencies={"broken": lambda: 1 / 0})


@pytest.mark.parametrize(
    "text",
    [
        'Reply like {"name": "x", "tags": {}}.',
        "def f(): return {1: 2}; if (a) { name }",
        "{{name}} {name.attr} {name[0]} {name!r} {name:>5} {0} {} { } }{ {",
        r"\1 \g<0> %s %(name)s $name",
    ],
)
def test_code_and_json_in_instructions_stay_as_written(text):
    assert instructed(f"{{name}}: {text}", dependencies={"name": "Ada"}) == f"Ada: {text}"


def test_a_filled_value_is_never_filled_again():
    assert instructed("{a} {b}", dependencies={"a": r"{b} \1", "b": "{a}"}) == r"{b} \1 {a}"


def test_a_placeholder_inside_json_is_filled():
    assert instructed('{"user": {"name": {name}}}', dependencies={"name": "Ada"}) == '{"user": {"name": Ada}}'


def test_an_unfilled_name_stays_and_warns_once(caplog):
    worker = agent("a", "", "ok", "ok", instructions="Greet {nobody}.")
    with caplog.at_level(logging.WARNING, "retinue"):
        worker.run("go", metadata={"nobody": "metadata is not a source"})
        worker.run("go")
    assert worker.model.requests[-1].instructions == "Greet {nobody}."
    assert caplog.text.count("{nobody}") == 1


def test_instructions_follow_the_state_and_dependencies_come_first():
    def note(ctx: Context):
        ctx.state.update(plan=["é", 1], name="state")

    worker = using(note, instructions="{name} {plan}")
    worker.run("go", dependencies={"name": "Ada"})
    assert [request.instructions for request in worker.model.requests] == ["Ada {plan}", 'Ada ["é",1]']


def test_what_an_instructions_function_returns_is_not_filled():
    async def write(ctx):
        return f"{ctx.user_id} {{token}}"

    assert instructed(write, user_id="u", dependencies={"token": "s3cret"}) == "u {token}"


def test_parallel_writers_keep_each_others_changes(run):
    barrier = threading.Barrier(8)

    def write(ctx: Context, n: int):
        barrier.wait(PATIENCE)
        ctx.state[f"own{n}"] = n
        ctx.state.setdefault("all", []).append(n)
        ctx.state.setdefault("by", {})[str(n)] = True

    state = run(Agent(name="a", tools=[write], model=calling(*[call("write", n=n) for n in range(8)]))).state
    assert sorted(state["all"]) == [state[f"own{n}"] for n in range(8)] == sorted(map(int, state["by"])) == [*range(8)]


def test_a_retried_call_writes_once(run):
    tries = iter([1, 1, 0])

    def count(ctx: Context):
        ctx.state["n"] = ctx.state.get("n", 0) + 1
        ctx.state.setdefault("log", []).append("x")
        if next(tries):
            raise ValueError("flaky")

    assert run(using(count), on_error=ErrorPolicy(retries=2)).state == {"n": 1, "log": ["x"]}


def test_a_retried_member_neither_loses_nor_doubles_its_finished_writes(run):
    def count(ctx: Context):
        ctx.state["n"] = ctx.state.get("n", 0) + 1

    worker = agent("a", call("count"), ValueError("flaky"), call("count"), "ok", tools=[count])
    assert run(Pipeline(name="p", members=[worker], on_error=ErrorPolicy(retries=1))).state == {"n": 2}


def test_a_failed_calls_writes_are_undone_and_its_siblings_are_kept(run):
    barrier = asyncio.Barrier(2)

    async def write(ctx: Context, fails: bool):
        ctx.state["n"] = ctx.state.get("n", 0) + 1
        ctx.state.setdefault("log", []).append(fails)
        await barrier.wait()
        if fails:
            raise ValueError("boom")

    model = calling(call("write", fails=True), call("write", fails=False))
    assert run(Agent(name="a", tools=[write], model=model), on_error="report").state == {"n": 1, "log": [False]}


def test_a_value_assigned_into_the_state_is_copied_and_must_be_json():
    @workflow
    async def job(ctx, _):
        ctx.state["items"] = items = []
        items.append("lost")
        ctx.state["items"].append("kept")
        with pytest.raises(TypeError, match="'live'"):
            ctx.state["live"] = object()
        return ctx.state

    result = job.run("go")
    assert result.output == result.state == {"items": ["kept"]}


def test_the_state_lasts_through_a_session_and_no_further():
    def count(ctx: Context):
        ctx.state["n"] = ctx.state.get("n", 0) + 1
        return ctx.state["n"]

    runner = Runner(using(count))
    runner.run("go", session_id="s").state["n"] = 100
    assert [runner.run("go", session_id=session).output for session in ("s", "t", None, None)] == ["2", "1", "1", "1"]


def test_overlapping_users_of_one_agent_see_nothing_of_each_other():
    barrier = asyncio.Barrier(20)

    async def mine(ctx: Context):
        ctx.state[ctx.user_id] = ctx.metadata["n"]
        await barrier.wait()
        return [dict(ctx.state), ctx.dependencies["n"]]

    async def main():
        runner = Runner(using(mine))
        runs = [runner.run_async("go", user_id=f"u{n}", metadata={"n": n}, dependencies={"n": n}) for n in range(20)]
        return [json.loads(result.output) for result in await asyncio.gather(*runs)]

    assert asyncio.run(main()) == [[{f"u{n}": n}, n] for n in range(20)]


def test_asdict_copies_parts_of_the_state_as_ordinary_containers():
    @dataclasses.dataclass
    class Cart:
        lines: list

    @workflow
    async def flow(ctx, input):
        ctx.state["lines"] = [{"item": "tea"}]
        copied = dataclasses.asdict(Cart(ctx.state["lines"]))
        copied["lines"].append(copied["lines"][0]["item"])
        return copied

    result = flow.run("go")
    assert (result.output, result.state) == ({"lines": [{"item": "tea"}, "tea"]}, {"lines": [{"item": "tea"}]})
