"""Keeps a workflow's concurrent branches from getting each other's results on a replay.

On a replay every stored result is ready at once, so the branches would overtake each other. Two rules prevent it:

- Results are handed back in the order that they first came.
- Of several identical steps, a branch takes the one that followed the same step as before. That is only a preference,
  because workers that share a queue may divide it differently this time.
"""

import asyncio
import contextvars
import math
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack

from retinue.core.errors import RunError
from retinue.engine.format.keys import branch_of, has_identity, without_branches
from retinue.engine.replay.index import RecordedStep

# The start or the end of a step: its seq, whether it is the end, and the step's segment.
_Moment = tuple[float, bool, str]


class Order:
    """The starts and ends of the steps that one workflow or tool took. Each end waits for every moment before it.

    `until_stuck(progress)` returns when the workflow's own code has nothing to do and `progress()` stays the same.
    """

    def __init__(self, recorded: RecordedStep, until_stuck: Callable[[Callable[[], int]], Awaitable[None]]) -> None:
        self._until_stuck = until_stuck
        steps = [step for step in recorded.children.values() if has_identity(step.segment)]
        self._starts = {step.segment: (step.began, False, step.segment) for step in steps}
        self._ends = {
            step.segment: (end.event.seq, True, step.segment)
            for step in steps
            if (end := step.cancelled or step.done or step.failure)
        }
        self._ahead: list[_Moment] = sorted([*self._starts.values(), *self._ends.values()], reverse=True)
        self._unclaimed = _by_identity(self._starts)
        self._passed: set[_Moment] = set()
        self._waiting: dict[_Moment, asyncio.Event] = {}
        self._watcher: asyncio.Task[None] | None = None

    @property
    def holds_results(self) -> bool:
        """Whether some result is waiting for its turn."""
        return bool(self._waiting)

    def has_unclaimed(self, identity: str) -> bool:
        return bool(self._unclaimed.get(identity))

    def claim(self, identity: str, branch: str) -> str | None:
        """The segment of a stored step with this identity, if one is left."""
        if not (left := self._unclaimed.get(identity)):
            return None
        segment = next((segment for segment, its in left.items() if its == branch), next(iter(left)))
        del left[segment]
        return segment

    def in_turn(self, segments: Sequence[str]) -> AbstractAsyncContextManager[object]:
        """A block in which to take these steps. It does not end until it is the turn of the last of them."""
        *earlier, last = sorted(self._ends.get(segment, (math.inf, True, segment)) for segment in segments)
        self._passed.update(earlier, (self._starts[segment] for segment in segments if segment in self._starts))
        self._advance()

        async def leave(_: object, error: BaseException | None, __: object) -> None:
            try:
                if error is None or isinstance(error, RunError):
                    await self._wait_for(last)
            finally:
                self._pass(last)

        block = AsyncExitStack()  # not a generator, which would hide from pause detection what the task is waiting for
        block.push_async_exit(leave)
        return block

    async def _wait_for(self, moment: _Moment) -> None:
        if not self._ahead or moment <= self._ahead[-1]:
            return
        self._waiting[moment] = turn = asyncio.Event()
        if self._watcher is None:
            self._watcher = asyncio.create_task(self._skip_when_stuck(), context=contextvars.Context())
        await turn.wait()

    def _pass(self, moment: _Moment) -> None:
        self._passed.add(moment)
        if self._waiting.pop(moment, None) and not self._waiting and self._watcher:
            self._watcher.cancel()
            self._watcher = None
        self._advance()

    def _advance(self) -> None:
        while self._ahead and self._ahead[-1] in self._passed:
            self._ahead.pop()
        for moment in self._ahead[-1:] or self._waiting:
            if turn := self._waiting.get(moment):
                turn.set()

    async def _skip_when_stuck(self) -> None:
        """Skip the moments that the code no longer comes to, because it has changed or does not fail this time."""
        while True:
            await self._until_stuck(lambda: len(self._passed))
            first = min(self._waiting)
            while self._ahead and self._ahead[-1] < first:
                self._ahead.pop()
            self._waiting[first].set()


def _by_identity(segments: Iterable[str]) -> dict[str, dict[str, str]]:
    """Each identity's segments in order, with their branches. One that was never begun keeps its place."""
    numbered: dict[str, dict[int, str]] = {}
    for segment in segments:
        identity, _, number = without_branches(segment).partition(".")
        numbered.setdefault(identity, {})[int(number)] = segment
    return {
        identity: {(s := found.get(n, f"{identity}.{n}")): branch_of(s) for n in range(max(found) + 1)}
        for identity, found in numbered.items()
    }
