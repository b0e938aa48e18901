import asyncio
import contextlib
import logging
import random

import pytest
from promises.checks import RUN, finish, runner_for
from promises.trees import Tree

from retinue import Outcome, RunError
from retinue.evals import case_from_run_async, evaluate_async


@pytest.mark.parametrize("seed", [*range(20), 39, 46, 54, 87])
def test_a_random_tree_has_no_effect_on_recorded_tools_and_ends_the_same(seed, caplog):
    caplog.set_level(logging.ERROR, "retinue")
    tree = Tree(seed, pauses=True)

    async def main():
        runner = runner_for(tree)
        original, events, _ = await finish(tree, runner, runner.run_async("go", **RUN))
        memories = await runner.memories_async(user_id="u")
        tree.work.clear()
        with contextlib.suppress(RunError):
            fork = await runner.fork_async("r", at=random.Random(seed).choice(events).seq, tools="recorded")
            while fork.status == "paused":
                assert tree.failing or all(request.kind != "in_doubt" for request in fork.pending)
                replies = {"question": "yes", "approval": True, "in_doubt": Outcome("done")}
                fork = await runner.resume_async(fork.run_id, answers={r.id: replies[r.kind] for r in fork.pending})
        report = await evaluate_async(runner, [await case_from_run_async(runner, "r", members=[tree.root.name])])
        assert {kind for kind, *_ in tree.work} <= {"model"}
        assert await runner.memories_async(user_id="u") == memories
        if not tree.failing:
            trial = await runner.get_async(report.trials[0].run_id)
            for again in (fork, trial):
                assert (again.output, again.state.get("count")) == (original.output, original.state.get("count"))

    asyncio.run(main())
