"""The promises, as checks on a tree's events and result, and the trials that put a tree through them."""

import asyncio
import contextlib
import random
import time
from collections import Counter

from promises.trees import METADATA, TOKEN, Boom, Tree, history_fault

from retinue import LimitError, Limits, ModelError, Outcome, RunError, Runner, StuckError
from retinue import events as e
from retinue.testing.dying_store import Crashed, DyingStore

ENDS = (e.RunCompletedEvent, e.RunFailedEvent, e.RunPausedEvent, e.RunCancelledEvent)
FINISHED = (e.ModelCallCompletedEvent, e.ToolCallCompletedEvent, e.StepCompletedEvent)
CALL_STARTS = (e.ModelCallStartedEvent, e.ToolCallStartedEvent, e.StepStartedEvent)
RUN = {"run_id": "r", "session_id": "s", "user_id": "u", "metadata": METADATA}


def runner_for(tree, db=None):
    return Runner(tree.root, db=db, hooks=tree.hooks, dependencies={"token": TOKEN}, limits=Limits(model_calls=2000))


def check_stream(events):
    """Promises 1 and 2."""
    assert all((ev.metadata, ev.user_id, ev.session_id, ev.root_run_id) == (METADATA, "u", "s", "r") for ev in events)
    assert [ev.seq for ev in events] == sorted({ev.seq for ev in events})
    live, calls = {}, set()
    for event in events:
        if isinstance(event, e.RunStartedEvent):
            assert event.run_id not in live
            assert event.parent_run_id is None or live[event.parent_run_id].path == event.path[:-1]
            live[event.run_id] = event
        elif not isinstance(event, e.InputAnsweredEvent):
            assert live[event.run_id].path == event.path
        if isinstance(event, CALL_STARTS):
            calls.add((event.run_id, event.step))
        elif isinstance(event, (*FINISHED, e.CallFailedEvent, e.CallInterruptedEvent)):
            calls.discard((event.run_id, event.step))
        elif isinstance(event, ENDS):
            del live[event.run_id]
            assert all(other.parent_run_id != event.run_id for other in live.values()), "a child outlived its parent"
            assert all(run_id != event.run_id for run_id, _ in calls), "a call outlived its run"
    assert not live


def check_result(tree, result, events):
    """Promises 1 and 3 as seen from inside, and 4, 5 and 6."""
    assert tree.faults == [], tree.faults
    assert type(events[-1]).__name__ == f"Run{result.status.title()}Event"
    if result.status == "failed":
        assert isinstance(result.error.__cause__, Boom | ModelError | ExceptionGroup) or isinstance(
            result.error, LimitError | StuckError
        ), result.error
        assert result.error.path == events[-1].error.path
    contained = [event.error.path for event in events if isinstance(event, e.FailureContainedEvent)]
    assert [error.path for error in result.errors] == contained
    if result.status == "completed":
        check_no_failure_was_lost(events)
    assert bool(result.pending) == (result.status == "paused")
    paid = sum(isinstance(event, e.ModelCallCompletedEvent) for event in events)
    assert result.usage.total_tokens == 15 * result.usage.model_calls
    # A reply that an after-hook never passed is paid for and is in no stream.
    assert result.usage.model_calls == paid or (len(tree.hooks) > 1 and result.usage.model_calls > paid)


def check_no_failure_was_lost(events):
    """A child's failure is retried or contained, or its parent did not complete."""
    last = {event.run_id: event for event in events if isinstance(event, ENDS)}
    contained = {(event.run_id, event.step) for event in events if isinstance(event, e.FailureContainedEvent)}
    for end in last.values():
        if isinstance(end, e.RunFailedEvent) and isinstance(last[end.parent_run_id], e.RunCompletedEvent):
            assert (end.parent_run_id, end.step.removesuffix("/run")) in contained


async def check_history(runner):
    """Promise 8."""
    assert history_fault(await runner.history_async("s")) is None


def check_work(tree, result, events, settled=()):
    """Promise 7. An effect is made again only after it failed, or after a person was told that it was in doubt."""
    finished = Counter((ev.run_id, ev.step) for ev in events if isinstance(ev, FINISHED))
    assert max(finished.values(), default=1) == 1
    failures = Counter((ev.run_id, ev.step) for ev in events if isinstance(ev, e.CallFailedEvent))
    doubts = Counter(
        (ev.run_id, ev.step.partition("/")[0])
        for ev in events
        if isinstance(ev, e.InputRequestedEvent) and ev.request.kind == "in_doubt"
    )
    for (kind, *step), count in Counter(tree.work).items():
        if kind == "effect":
            assert count <= 1 + failures[tuple(step)] + doubts[tuple(step)]
            assert count == 1 or tuple(step) not in settled
    assert result.state.get("price") in tree.prices, "the state holds a number that nobody wrote"
    answered = Counter(ev.request_id for ev in events if isinstance(ev, e.InputAnsweredEvent))
    assert max(answered.values(), default=1) == 1
    keys = result.state.get("keys", [])
    assert result.state.get("count", 0) == len(keys) == len(set(keys))
    kept = [event for event in events if isinstance(event, FINISHED[1:]) and str(event.result).startswith("private-")]
    assert len(keys) == len(kept) or (len(tree.hooks) > 1 and len(keys) > len(kept))


async def finish(tree, runner, step):
    """Promise 9: go on to the end, with a person who answers one request at a time and checks in-doubt calls."""
    settled, answers = set(), {}
    for _ in range(500):
        with contextlib.suppress(RunError, Crashed):
            await step
        result = await runner.get_async("r")
        events = await runner.events_async("r")
        if result.status == "interrupted":
            done = {(ev.run_id, ev.step) for ev in events if isinstance(ev, FINISHED)}
            before, step = len(tree.work), runner.resume_async("r", answers=answers)
            step = after(step, lambda done=done, before=before: check_not_repeated(tree.work[before:], done))
            continue
        if result.status != "paused":
            return result, events, settled
        request = result.pending[0]
        if request.until or request.kind == "signal":
            answers, step = {}, wake(runner, request)
            continue
        asked = next(ev for ev in events if isinstance(ev, e.InputRequestedEvent) and ev.request == request)
        place = asked.run_id, asked.step.partition("/")[0]
        answers = {request.id: "a reply" if request.kind == "question" else True}
        if request.kind == "in_doubt" and tree.work.count(("effect", *place)) == 1 and not tree.failing:
            answers = {request.id: Outcome("checked")}
            settled.add(place)
        step = runner.resume_async("r", answers=answers)
    raise AssertionError("the run never ends")


async def check_ledger(runner, result):
    """Promise 6: whatever happened to the run, each call that it paid for is entered once."""
    assert (await runner.usage_async()).total_tokens == result.usage.total_tokens


async def wake(runner, request):
    if request.until:
        await asyncio.sleep(request.until - time.time() + 0.001)
    else:
        for _ in range(2):  # as a webhook may come twice
            await runner.signal_async("r", request.name, f"for {request.name}", key=request.name)
    await runner.wake_async()


async def after(step, check):
    try:
        await step
    finally:
        check()


def check_not_repeated(work, finished):
    assert not [step for _, *step in work if tuple(step) in finished], "finished work was done again"


async def check_all(tree, runner, step):
    result, events, settled = await finish(tree, runner, step)
    check_stream(events)
    check_result(tree, result, events)
    check_work(tree, result, events, settled)
    await check_history(runner)
    return result


def tasks_left():
    # A workflow's own `gather` leaves its other tasks running when one fails, and those may still be asleep.
    return {task for task in asyncio.all_tasks() - {asyncio.current_task()} if task.get_coro().__name__ != "call_late"}


async def crash_everywhere(seed, most):
    """Returns how many crash points it tried: all, or in a journal longer than `most`, a few at random."""
    tree, store = Tree(seed, pauses=True), DyingStore(None)
    runner = runner_for(tree, store)
    expected = await check_all(tree, runner, runner.run_async("go", **RUN))
    cuts = range(len(await store.read("r")))
    cuts = cuts if len(cuts) <= most else random.Random(seed).sample(cuts, 5)
    for cut in cuts:
        # Promise 10: the same definitions serve every run.
        tree.work.clear()
        runner = runner_for(tree, DyingStore(cut))
        try:
            result = await check_all(tree, runner, runner.run_async("go", **RUN))
            if cut % 4 == 0:  # a store in memory makes its tables for this, which would double the time of each cut
                await check_ledger(runner, result)
            assert result.status == expected.status
            assert result.to_dict()["output"] == expected.to_dict()["output"]
        except Exception as error:
            error.add_note(f"seed {seed}, cut {cut}")
            raise
    assert not (left := tasks_left()), f"seed {seed} left {left}"
    return len(cuts)
