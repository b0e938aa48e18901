"""Timers, signals and schedules on a real worker."""

import threading

import pytest

from retinue import workflow
from retinue.temporal import Worker

pytestmark = pytest.mark.xdist_group("services")


@workflow
async def order(ctx, task: str) -> str:
    await ctx.sleep(0.1)
    return task if task == "scheduled" else f"{ctx.tenant} paid {await ctx.receive('paid')}"


def test_a_worker_wakes_a_run_for_its_timer_and_its_signal_and_fires_a_schedule(fleet):
    runner, worker = fleet.new_runner(order), Worker(fleet.new_runner(order), drain_seconds=0)
    (thread := threading.Thread(target=worker.run)).start()
    fleet.stack.callback(thread.join)
    fleet.stack.callback(worker.stop)

    runner.schedule("tick", "scheduled", cron="* * * * * *")
    run_id = runner.start("buy", tenant="acme").run_id
    fleet.until(lambda: [request.kind for request in runner.get(run_id, tenant="acme").pending] == ["signal"])
    runner.signal(run_id, "paid", 10, tenant="acme")
    fleet.until(lambda: runner.get(run_id, tenant="acme").status == "completed" and runner.runs(status="completed"))
    assert runner.get(run_id, tenant="acme").output == "acme paid 10"
    assert runner.runs(status="completed")[0].output == "scheduled"
