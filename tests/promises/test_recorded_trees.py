import asyncio
import contextlib
import logging
import random
import time
from itertools import takewhile

import pytest
from promises.checks import RUN, finish, runner_for
from promises.trees import Tree

from retinue import Outcome, RunError
from retinue.evals import case_from_run_async, evaluate_async


async def go_on(runner, run):
    request, answers = run.pending[0], {}
    if request.until:
        await asyncio.sleep(request.until - time.time() + 0.001)
    elif request.kind == "signal":
        await runner.signal_async(run.run_id, request.name, f"for {request.name}")
    else:
        answers[request.id] = {"question": "yes", "approval": True, "in_doubt": Outcome("done")}[request.kind]
    return await runner.resume_async(run.run_id, answers=answers)


@pytest.mark.parametrize("seed", [*range(20), 39, 46, 54, 87, 141])
def test_a_random_tree_has_no_effect_on_recorded_tools_and_ends_the_same(seed, caplog):
    caplog.set_level(logging.ERROR, "retinue")
    tree = Tree(seed, pauses=True)

    async def main():
        runner = runner_for(tree)
        original, events, _ = await finish(tree, runner, runner.run_async("go", **RUN))
        memories = await runner.memories_async(user_id="u")
        tree.work.clear()
        # A tree names its signals after its run's id, so neither a fork's journal nor a case can bring them along.
        events = list(takewhile(lambda event: not (hasattr(event, "request") and event.request.name), events))
        with contextlib.suppress(RunError):
            fork = await runner.fork_async("r", at=random.Random(seed).choice(events).seq, tools="recorded")
            while fork.status == "paused":
                assert tree.failing or all(request.kind != "in_doubt" for request in fork.pending)
                fork = await go_on(runner, fork)
        report = await evaluate_async(runner, [await case_from_run_async(runner, "r", members=[tree.root.name])])
        assert {kind for kind, *_ in tree.work} <= {"model"}
        assert await runner.memories_async(user_id="u") == memories
        if not tree.failing:
            (trial,) = report.trials
            trials = [] if "the case's signals" in (trial.error or "") else [await runner.get_async(trial.run_id)]
            for again in (fork, *trials):
                assert (again.output, again.state.get("count")) == (original.output, original.state.get("count"))

    asyncio.run(main())
