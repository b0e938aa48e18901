"""Holds back new work until a replay has reached every step in the journal.

So if the code has changed and no longer takes a stored step, that is found before any new effect, even one in a
parallel branch.
"""

import asyncio

from retinue.core.errors import ReplayError
from retinue.engine.format.keys import OPTIONAL
from retinue.engine.replay.index import RecordedStep


class Replay:
    """One that `never_ends` lets nothing new begin at all. It serves to check the code against a journal."""

    def __init__(self, root: RecordedStep | None, *, never_ends: bool = False) -> None:
        self.never_ends = never_ends
        self.active = root is not None
        self.expected: set[RecordedStep] = set()  # the steps that the code has yet to reach
        self.visits = 0
        self._finished = asyncio.Event()
        if root:
            self.visit(root, enters=True)

    def visit(self, step: RecordedStep, *, enters: bool = False) -> None:
        """The code has reached this step. If it `enters` the step, it must reach the steps inside too."""
        if self.active:
            self.visits += 1
            self.expected.discard(step)
            if enters:
                self.expected.update(child for child in step.children.values() if _is_required(child))
            self._finish_if_complete()

    def stop_expecting_children(self, step: RecordedStep) -> None:
        if self.active:
            self.expected.difference_update(step.children.values())
            self._finish_if_complete()

    def _finish_if_complete(self) -> None:
        if not (self.expected or self.never_ends):
            self.active = False
            self._finished.set()

    async def wait(self) -> None:
        await self._finished.wait()

    def first_missed(self, within: RecordedStep | None = None) -> RecordedStep | None:
        missed = self.expected.intersection(within.children.values()) if within else self.expected
        return min(missed, key=lambda step: step.last_start, default=None)


NO_REPLAY = Replay(None)  # shared by all first attempts, as nothing changes it


def mismatch(run_id: str, step: RecordedStep, problem: str | None = None) -> ReplayError:
    """`problem` says what the journal has and what to do, if there is more to say than that it is not reached."""
    run = step.parent
    while run and not run.run:
        run = run.parent
    place = f" in {' > '.join(run.first.event.path)}" if run and run.first else ""
    if problem:
        return ReplayError(f"The run {run_id!r} cannot go on{place}: {problem}")
    return ReplayError(
        f"The run {run_id!r} cannot go on: its journal has {step.describe()}{place}, which the code no longer makes. "
        "Restore the code, give a renamed member its previous_names=, give the call a key= if its input varies, or "
        "fork from before it."
    )


def _is_required(step: RecordedStep) -> bool:
    return not step.optional and not step.segment.startswith(OPTIONAL)
