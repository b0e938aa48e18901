"""Workflows that race a timer against a signal or a person."""

import asyncio

import pytest

from retinue import Agent, ConfigError, tool, workflow
from retinue.testing import ScriptedModel, call, replay

DAY = 86_400


async def first_of(**waits):
    tasks = {asyncio.ensure_future(wait): name for name, wait in waits.items()}
    done, losers = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for loser in losers:
        loser.cancel()
    return sorted(tasks[task] for task in done)


@pytest.mark.parametrize(("sent_after", "winner"), [(DAY / 2, "signal"), (2 * DAY, "timer")])
def test_what_came_first_wins_however_late_the_wake(opened, db, skip_ahead, sent_after, winner):
    @workflow
    async def order(ctx, _):
        won = await first_of(later=ctx.sleep(3 * DAY), timer=ctx.sleep(DAY), signal=ctx.receive("paid"))
        return won, None if "signal" in won else await ctx.receive("paid")

    runner = opened(order, db=db)
    paused = runner.run("go")
    skip_ahead(sent_after)
    runner.signal(paused.run_id, "paid", 450)
    skip_ahead(9 * DAY)
    (done,) = runner.wake()
    assert done.output == ([winner], 450 if winner == "timer" else None)
    assert replay(runner, paused.run_id).output == done.output


def test_a_late_wake_collects_just_the_signals_that_came_before_the_deadline(opened, db, skip_ahead):
    @workflow
    async def auction(ctx, _):
        bids = []

        async def collect():
            while True:
                bids.append(await ctx.receive("bid"))

        await first_of(deadline=ctx.sleep(DAY), collecting=collect())
        return bids

    runner = opened(auction, db=db)
    paused = runner.run("go")
    for bid in range(5):
        runner.signal(paused.run_id, "bid", bid)
        skip_ahead(0.4 * DAY)
    assert [run.output for run in runner.wake()] == [[0, 1, 2]]


@pytest.mark.parametrize("asks", ["itself", "through a member"])
def test_a_request_that_lost_a_race_takes_no_answer(opened, skip_ahead, asks):
    refund = tool(lambda: "refunded", name="refund", description="Refund.", requires_approval=True)
    desk = Agent(name="desk", tools=[refund], model=ScriptedModel(call("refund")))

    @workflow
    async def escalate(ctx, _):
        await first_of(person=ctx.ask("Well?") if asks == "itself" else ctx.call(desk, "go"), timer=ctx.sleep(DAY))
        return await ctx.receive("closed")

    runner = opened(escalate)
    paused = runner.run("go")
    (request,) = [request for request in paused.pending if request.is_for_person]
    skip_ahead(2 * DAY)
    assert [[request.kind for request in run.pending] for run in runner.wake()] == [["signal"]]
    with pytest.raises(ConfigError, match="has gone on without it"):
        runner.resume(paused.run_id, answers={request.id: "yes" if asks == "itself" else True})
