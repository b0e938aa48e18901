"""A failure that was still on its way up when its run was stopped is tried again, and is not replayed."""

import asyncio
import contextlib
import itertools

import pytest
from durable.support import agent

from retinue import ErrorPolicy, LimitError, Limits, Pipeline, RunError, Runner, workflow
from retinue.testing.dying_store import Crashed, DyingStore


def two_branches(**options):
    """Both fail once. The slower is cancelled while it holds its failure."""
    outage, has_failed = {"fast", "slow"}, asyncio.Event()

    def fetch(name):
        if name in outage:
            outage.remove(name)
            raise ConnectionError(name)
        return name

    @workflow
    async def slow(ctx, input):
        try:
            return await ctx.step(fetch, "slow")
        except Exception:
            has_failed.set()
            await asyncio.sleep(0.5)  # as a clean-up would take
            raise

    @workflow
    async def fast(ctx, input):
        if "fast" in outage:
            await has_failed.wait()
        return await ctx.step(fetch, "fast")

    @workflow(**options)
    async def both(ctx, input):
        return await asyncio.gather(ctx.call(fast, input), ctx.call(slow, input))

    return both


def test_one_resume_gets_past_an_outage_that_hit_two_branches(make):
    runner = make(two_branches())
    with pytest.raises(RunError, match="fast") as failure:
        runner.run("go")
    assert runner.resume(failure.value.run_id).output == ["fast", "slow"]


def test_one_retry_gets_past_it_too(make):
    job = Pipeline(name="job", members=[two_branches(on_error="raise")], on_error=ErrorPolicy("raise", retries=1))
    assert make(job).run("go").output == ["fast", "slow"]


def test_a_limit_that_was_reached_just_before_a_crash_is_not_contained_once_it_is_raised():
    def job():
        members = [agent("one", name="first"), agent("two", name="second")]
        return Pipeline(name="job", members=members, on_error="ignore")

    for cut in itertools.count(1):
        runner = Runner(job(), db=(store := DyingStore(cut)))
        with contextlib.suppress(Crashed, LimitError):
            runner.run("go", run_id="r", limits=Limits(model_calls=1))
        if runner.get("r").status == "failed":
            break
        runner = Runner(job(), db=store)
        result = runner.resume("r", limits=Limits(model_calls=None))
        assert (result.output, list(result.errors)) == ("two", []), f"cut {cut}"
    assert cut > 5
