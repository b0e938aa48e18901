"""Keeps a workflow's concurrent branches from getting each other's results on a replay, where all are ready at once.

Results are handed back in the order that they first came. Of identical steps, a branch takes the one that followed
the same step before. That is only a preference, as workers that share a queue may divide it differently this time.
"""

import asyncio
import contextvars
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from typing import TYPE_CHECKING

from retinue.core.errors import RunError
from retinue.engine.idle import until_calm
from retinue.engine.past import Past

if TYPE_CHECKING:
    from retinue.engine.activity import Activity

_Moment = tuple[float, bool, str]  # a seq, whether it is a step's end and not its start, and the step's segment


def is_taken_by_code(key: str) -> bool:
    """Whether this is the key of a `ctx.call`, a `ctx.step` or a `ctx.ask`."""
    return bool(re.match(r"[csq]\w+\.\d", key.rpartition("/")[2]))


def with_branch(segment: str, branch: str) -> str:
    return f"{segment}@{branch}" if branch else segment


def without_branches(key: str) -> str:
    return re.sub(r"@\w+", "", key)


class Order:
    """The starts and ends of the steps that one workflow or tool took. An end waits for every moment before it."""

    def __init__(self, owner: "Activity", past: Past) -> None:
        self._owner = owner
        steps = [step for step in past.children.values() if is_taken_by_code(step.segment)]
        self._starts = {step.segment: (step.began, False, step.segment) for step in steps}
        self._ends = {
            step.segment: (end.event.seq, True, step.segment)
            for step in steps
            if (end := step.given_up or step.done or step.failure)
        }
        self._ahead: list[_Moment] = sorted([*self._starts.values(), *self._ends.values()], reverse=True)
        self._unclaimed = _by_identity(self._starts)
        self._passed: set[_Moment] = set()
        self._waiting: dict[_Moment, asyncio.Event] = {}
        self._watcher: asyncio.Task[None] | None = None

    def claim(self, identity: str, branch: str) -> str | None:
        """The segment of a stored step with this identity, if one is left."""
        if not (left := self._unclaimed.get(identity)):
            return None
        segment = next((segment for segment, its in left.items() if its == branch), next(iter(left)))
        del left[segment]
        return segment

    def kept(self, segments: Sequence[str]) -> AbstractAsyncContextManager[object]:
        """Take these steps in the block. It ends, with their results or their failure, when the last of them did."""
        *earlier, last = sorted(self._ends.get(segment, (math.inf, True, segment)) for segment in segments)
        self._passed.update(earlier, (self._starts[segment] for segment in segments if segment in self._starts))
        self._advance()

        async def leave(_: object, error: BaseException | None, __: object) -> None:
            try:
                if error is None or isinstance(error, RunError):
                    await self._wait_for(last)
            finally:
                self._pass(last)

        block = AsyncExitStack()  # not a generator, which would hide from `until_calm` what the task is waiting for
        block.push_async_exit(leave)
        return block

    async def _wait_for(self, moment: _Moment) -> None:
        if not self._ahead or moment <= self._ahead[-1]:
            return
        self._waiting[moment] = turn = asyncio.Event()
        self._owner.holds_results = True
        if self._watcher is None:
            self._watcher = self._owner.tree.loop.create_task(self._skip_when_stuck(), context=contextvars.Context())
        await turn.wait()

    def _pass(self, moment: _Moment) -> None:
        self._passed.add(moment)
        if self._waiting.pop(moment, None) and not self._waiting and self._watcher:
            self._watcher.cancel()
            self._watcher, self._owner.holds_results = None, False
        self._advance()

    def _advance(self) -> None:
        while self._ahead and self._ahead[-1] in self._passed:
            self._ahead.pop()
        for moment in self._ahead[-1:] or self._waiting:
            if turn := self._waiting.get(moment):
                turn.set()

    async def _skip_when_stuck(self) -> None:
        """Code that has changed, or that goes better this time, need not come to every moment."""
        while True:
            await until_calm(self._owner, lambda: len(self._passed))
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
        identity: {(s := found.get(n, f"{identity}.{n}")): s.partition("@")[2] for n in range(max(found) + 1)}
        for identity, found in numbered.items()
    }
