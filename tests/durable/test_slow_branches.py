import asyncio

import pytest

from retinue import Runner, workflow
from retinue.engine.execution import pause_detection


@pytest.mark.parametrize("asks_in_a_branch", [True, False])
def test_a_replay_waits_for_a_branch_as_long_as_the_first_attempt_did(asks_in_a_branch, monkeypatch):
    monkeypatch.setattr(pause_detection, "PATIENCE", 0.01)

    @workflow
    async def flow(ctx, _):
        polled = asyncio.Event()

        async def poll():
            await asyncio.sleep(0.5)
            await ctx.step(str, "polled")
            polled.set()

        async def ask():
            await ctx.step(polled.wait)
            await ctx.ask("Go on?")
            return await ctx.step(str, "done")

        polling = asyncio.create_task(poll())
        answer = await (asyncio.create_task(ask()) if asks_in_a_branch else ask())
        await polling
        return answer

    runner = Runner(flow)
    paused = runner.run("go")
    assert runner.resume(paused.run_id, answers={paused.pending[0].id: "yes"}).output == "done"
