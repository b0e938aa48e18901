"""A replay has every result at once, but a workflow's branches must get them in the order that they first did."""

import asyncio
import itertools
import random

import pytest
from durable.support import agent, approve, echo

from retinue import ErrorPolicy, workflow
from retinue.testing import replay


def ticketing(seed, then):
    """Branches that finish their first step in a shuffled order, and then each take the very same step."""
    numbers, saved, chance = itertools.count(), [], random.Random(seed)
    turns = {name: chance.sample(range(40), 2) for name in "abcd"}
    writer = agent(name="writer", respond=echo)

    async def dawdle(name, stage):
        for _ in range(turns[name][stage]):
            await asyncio.sleep(0)
        if name == "c":
            raise KeyError(name)

    async def next_number():
        return next(numbers)

    async def save(name, number):
        saved.append((name, number))

    @workflow
    async def flow(ctx, input):
        async def branch(name):
            for stage in range(2):
                try:
                    await ctx.step(dawdle, name, stage)
                except KeyError:
                    await ctx.map(writer, [f"{name}{stage}", "sorry"])
                if name == "d":
                    await asyncio.gather(ctx.call(writer, name))  # takes more turns of the loop than the others do
                await ctx.step(save, name, number := await ctx.step(next_number))
            return [name, number]

        tickets = await asyncio.gather(*map(branch, "abcd"))
        await then(ctx)
        return tickets

    return flow, saved


def assert_each_kept_its_own(output, saved):
    assert (len(saved), dict(output)) == (8, dict(saved))


@pytest.mark.parametrize("seed", range(10))
def test_identical_steps_in_concurrent_branches_keep_their_own_results(make, seed):
    flow, saved = ticketing(seed, lambda ctx: ctx.ask("Done?"))
    runner = make(flow)
    assert_each_kept_its_own(approve(runner, runner.run("go"), "yes").output, saved)


@pytest.mark.parametrize("seed", range(3))
def test_the_testing_kit_replays_such_branches(make, seed):
    flow, saved = ticketing(seed, lambda ctx: ctx.ask("Done?"))
    runner = make(flow)
    run_id = approve(runner, runner.run("go"), "yes").run_id
    assert_each_kept_its_own(replay(runner, run_id).output, saved)


def test_they_keep_them_through_a_retry(make):
    faults = [OSError("once")]

    async def flaky(ctx):
        if faults:
            raise faults.pop()

    flow, saved = ticketing(3, flaky)

    @workflow(on_error=ErrorPolicy(retries=1))
    async def outer(ctx, input):
        return await ctx.call(flow.replace(on_error="raise"), input)

    assert_each_kept_its_own(make(outer).run("go").output, saved)


def test_results_are_gathered_in_the_order_that_they_first_came(make):
    async def work(turns):
        for _ in range(turns):
            await asyncio.sleep(0)
        return turns

    @workflow
    async def flow(ctx, input):
        tasks = [asyncio.create_task(ctx.step(work, turns)) for turns in (60, 1, 30)]
        order = [await task for task in asyncio.as_completed(tasks)]
        await ctx.ask(f"Is {order} right?")
        return order

    runner = make(flow)
    assert approve(runner, runner.run("go"), "yes").output == [1, 30, 60]


def test_code_that_now_takes_its_steps_one_by_one_still_resumes(opened, file):
    ran = []

    async def work(name):
        ran.append(name)

    @workflow(name="flow")
    async def before(ctx, input):
        await asyncio.gather(*(ctx.step(work, name) for name in "abc"))
        return await ctx.ask("Done?")

    @workflow(name="flow")
    async def after(ctx, input):
        for name in "cba":
            await ctx.step(work, name)
        return await ctx.ask("Done?")

    paused = opened(before, db=file).run("go")
    assert (approve(opened(after, db=file), paused, "yes").output, ran) == ("yes", ["a", "b", "c"])
