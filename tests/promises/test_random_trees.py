import asyncio
import contextlib
import logging
import random

import pytest
from promises.checks import (
    RUN,
    check_all,
    check_history,
    check_result,
    check_stream,
    crash_everywhere,
    runner_for,
    tasks_left,
)
from promises.soak import kill_and_recover
from promises.trees import Tree, history_fault

from retinue import LimitError, Limits, Message, RunError, ToolCall
from retinue.events import InputRequestedEvent


@pytest.fixture(autouse=True)
def quiet(caplog):
    caplog.set_level(logging.ERROR, "retinue")


async def streamed(runner, cancel_at=None, **options):
    stream, events = runner.run_async("go", stream=True, **RUN, **options), []
    with contextlib.suppress(RunError):
        async for event in stream:
            events.append(event)
            if len(events) == cancel_at:
                stream.cancel()
    await asyncio.sleep(0)
    assert not tasks_left()
    return stream.result, events


@pytest.mark.parametrize("seed", range(150))
def test_a_random_tree_keeps_the_promises_in_a_stream(seed):
    tree = Tree(seed)
    result, events = asyncio.run(streamed(runner_for(tree)))

    check_stream(events)
    check_result(tree, result, events)
    asked = {event.request.kind for event in events if isinstance(event, InputRequestedEvent)}
    assert asked <= ({"in_doubt"} if tree.failing else set())
    assert tree.failing or result.status == "completed"


@pytest.mark.parametrize("seed", range(150))
def test_a_random_tree_can_be_cancelled_anywhere_and_its_session_goes_on(seed):
    tree = Tree(seed, pauses=True)

    async def main():
        runner = runner_for(tree)
        result, events = await streamed(runner, cancel_at=random.Random(seed).randint(1, 40))
        check_stream(events)
        check_result(tree, result, events)
        with contextlib.suppress(RunError):
            await runner.run_async("again", **{**RUN, "run_id": "next"}, supersede=True)
        await runner.cancel_async("next")
        await check_history(runner)
        check_stream(await runner.events_async("r"))

    asyncio.run(main())
    assert tree.faults == []


@pytest.mark.parametrize("seed", [*range(100), 5766, 15361])  # in the last two, a delegation is cut off as it fails
def test_one_budget_binds_a_random_tree_and_a_resume_can_raise_it(seed):
    tree, limit = Tree(seed), seed % 5 + 1

    async def main():
        runner = runner_for(tree)
        result, events = await streamed(runner, limits=Limits(model_calls=limit, concurrency=2))
        check_stream(events)
        assert result.usage.model_calls <= limit
        if not tree.failing:
            assert sum(kind == "model" for kind, *_ in tree.work) <= limit
            assert result.status == "completed" or isinstance(result.error, LimitError)
            assert (await check_all(tree, runner, runner.resume_async("r", limits=Limits(model_calls=None)))).output

    asyncio.run(main())


@pytest.mark.parametrize("seed", range(10))
def test_a_random_tree_survives_a_crash_at_every_journal_boundary(seed):
    assert asyncio.run(crash_everywhere(seed, most=60)) > 0


def test_random_trees_survive_real_kills():
    assert sum(kill_and_recover(seed) for seed in range(12)) > 0


def test_the_history_check_notices_a_missing_result():
    asked = Message("assistant", tool_calls=(ToolCall("f", id="1"),))
    assert history_fault([asked, Message("user", "hi")])
    assert not history_fault([asked, Message("tool", "ok", call_id="1")])
