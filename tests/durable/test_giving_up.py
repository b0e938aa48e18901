"""A step that a workflow cancelled, at a deadline or as a race's loser, must not have a result on a replay."""

import asyncio
import threading

import pytest
from durable.support import PATIENCE, agent, approve

from retinue import RunError, workflow
from retinue.engine.replay import cancelled


class Slow:
    """Work that expires the deadline round it the first time, and is instant after that."""

    def __init__(self):
        self.calls, self.deadline = 0, None

    def limit(self):
        self.deadline = asyncio.timeout(0.05 if self.calls else None)
        return self.deadline

    async def work(self, *_):
        self.calls += 1
        if self.calls == 1:
            self.deadline.reschedule(0)
            await asyncio.Event().wait()
        return "in time"


WAYS = {
    "step": lambda ctx, slow: ctx.step(slow.work),
    "call": lambda ctx, slow: ctx.call(agent(respond=slow.work), "go"),
    "map": lambda ctx, slow: ctx.map(agent(respond=slow.work), ["a", "b"], concurrency=1),
    "gather": lambda ctx, slow: asyncio.gather(ctx.step(slow.work)),
}


def with_fallback(first_try, slow, sent):
    @workflow
    async def flow(ctx, input):
        try:
            async with slow.limit():
                text = await first_try(ctx, slow)
        except TimeoutError:
            text = "too slow"
        await ctx.step(sent.append, text)
        await ctx.ask("Done?")
        return text

    return flow


@pytest.mark.parametrize("way", WAYS)
def test_a_deadline_that_expired_expires_on_a_replay(make, way):
    slow, sent = Slow(), []
    runner = make(with_fallback(WAYS[way], slow, sent))
    assert (approve(runner, runner.run("go"), "yes").output, sent, slow.calls) == ("too slow", ["too slow"], 1)


def test_a_thread_that_ended_just_after_its_deadline_is_still_late(make):
    slow, sent = Slow(), []

    async def in_a_thread(ctx, slow):
        loop, expired = asyncio.get_running_loop(), threading.Event()

        def expire():
            slow.deadline.reschedule(0)
            loop.call_later(0.01, expired.set)

        def work():
            slow.calls += 1
            loop.call_soon_threadsafe(expire)
            return expired.wait()

        return await ctx.step(work)

    runner = make(with_fallback(in_a_thread, slow, sent))
    assert (approve(runner, runner.run("go"), "yes").output, sent) == ("too slow", ["too slow"])


@pytest.mark.parametrize("nested", [False, True])
def test_a_deadline_that_failed_the_run_is_tried_again(make, monkeypatch, nested):
    monkeypatch.setattr(cancelled, "_SLACK", 2 * PATIENCE)  # so that waiting for a cancel would fail the test
    slow, tidied = Slow(), []

    async def attempt(ctx, input):
        try:
            return await WAYS["call"](ctx, slow)
        finally:
            await ctx.step(tidied.append, "tidy")

    @workflow
    async def flow(ctx, input):
        async with slow.limit() if slow.calls == 0 else asyncio.timeout(PATIENCE):
            return await (ctx.call(workflow(attempt), input) if nested else attempt(ctx, input))

    runner = make(flow)
    with pytest.raises(RunError, match="TimeoutError") as failure:
        runner.run("go")
    assert (runner.resume(failure.value.run_id).output, tidied) == ("in time", ["tidy"])


def test_the_loser_of_a_race_is_not_asked_about(make):
    began = []

    async def quote(seller):
        began.append(seller)
        if seller == "slow":
            await asyncio.Event().wait()
        return seller

    @workflow
    async def flow(ctx, input):
        tasks = [asyncio.create_task(ctx.step(quote, seller)) for seller in ("slow", "quick")]
        [winner], [loser] = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        await ctx.step(str, "a step while the loser goes on")
        loser.cancel()
        await ctx.ask("Buy?")
        return winner.result()

    runner = make(flow)
    result = approve(runner, runner.run("go"), "yes")
    assert (result.output, began) == ("quick", ["slow", "quick"])
    assert sum(event.type == "input_requested" for event in runner.events(result.run_id)) == 1


def test_code_that_no_longer_has_the_deadline_takes_the_step_up_again(opened, file):
    slow, sent = Slow(), []
    paused = opened(with_fallback(WAYS["call"], slow, sent), db=file).run("go")

    @workflow
    async def flow(ctx, input):
        return await WAYS["call"](ctx, slow)

    assert approve(opened(flow, db=file), paused, "yes").output == "in time"
