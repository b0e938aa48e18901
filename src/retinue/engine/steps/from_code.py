"""Steps that users' code takes through `ctx`, without naming them.

Such a step is known by its *identity*, a hash of what it calls and with what, and by how many like it came before.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any, TypeVar

from retinue.core.errors import RunError
from retinue.core.events import StepCompletedEvent
from retinue.core.fingerprint import fingerprint
from retinue.engine.execution.pause_detection import until_stuck
from retinue.engine.execution.settings import Runnable
from retinue.engine.format import keys
from retinue.engine.format.records import Record
from retinue.engine.replay.cancelled import seconds_until_cancel
from retinue.engine.replay.order import Order
from retinue.engine.steps.frame import Join
from retinue.engine.steps.member_run import run_member
from retinue.engine.steps.perform import gather, sleep
from retinue.engine.steps.step import Step

T = TypeVar("T")

_AT_ONCE = nullcontext()
_CONTAINED: Any = object()
_last_in_branch = ContextVar("retinue_last_in_branch", default="")


def next_segment(parent: Step, identity: str, *earlier: str) -> str:
    """The segment for the next step with this identity. `earlier` are those that it had before a rename."""
    execution, branch = parent.execution, ""
    if in_branch := asyncio.current_task() is not parent.task:
        parent.spawns, execution.is_sequential, branch = True, False, fingerprint(_last_in_branch.get())
    if parent.order is None:
        others = (plugin.order_of(parent) for plugin in execution.plugins)
        if recorded := next(filter(None, others), parent.recorded):
            parent.order = Order(recorded, partial(until_stuck, parent, execution.seconds_to_catch_up))
    stored = (old for old in earlier if parent.order and parent.order.has_unclaimed(old + parent.key_suffix))
    identity = next(stored, identity) + parent.key_suffix
    segment = parent.numbered(identity)
    segment = (parent.order and parent.order.claim(identity, branch)) or keys.with_branch(segment, branch)
    if in_branch:
        _last_in_branch.set(segment)
    return segment


async def take_steps(parent: Step, segments: Sequence[str], work: Callable[[], Awaitable[T]]) -> T:
    """Do `work`, which takes these steps, so that on a replay the code meets the same things in the same order."""
    execution = parent.execution
    async with parent.order.in_turn(segments) if parent.order else _AT_ONCE:
        began = execution.loop.time()
        if seconds := seconds_until_cancel(first := parent.recorded_child(segments[0])):
            for recorded in filter(None, map(parent.recorded_child, segments)):
                execution.skip(recorded)
            await sleep(parent, segments[0], seconds, first)
        try:
            return await work()
        except asyncio.CancelledError:
            if not (parent.stopped or execution.stopping):  # so it was the code itself that cancelled
                event = parent.event(StepCompletedEvent, parent.child_key(segments[0]), name="given_up")
                execution.write(Record(event, "private", given_up_after=execution.loop.time() - began))
            raise


async def call_member(
    parent: Step, segment: str, member: Runnable[Any], input: object, join: Join | None = None
) -> Any:
    try:
        return await run_member(parent, segment, member, input, join=join, catchable=keys.has_identity(segment))
    except RunError as error:
        note_raised(parent, segment, error)
        raise


def note_raised(parent: Step, segment: str, error: RunError) -> None:
    """If the code catches this failure and goes on, the result will list it."""
    parent.raised = parent.raised or {}
    parent.raised[segment] = error


async def map_member(
    parent: Step, segments: list[str], member: Runnable[Any], inputs: list[object], concurrency: int | None
) -> list[Any]:
    begun = [recorded for segment in segments if (recorded := parent.recorded_child(segment))]
    ended = {recorded.segment for recorded in begun if recorded.done or recorded.contained}
    # A replay must reach every call that had begun, even if the concurrency has been lowered since.
    slots = asyncio.Semaphore(max(concurrency or len(inputs), len(begun) - len(ended)))

    async def call(segment: str, input: object) -> Any:
        try:
            async with _AT_ONCE if segment in ended else slots:
                return await call_member(parent, segment, member, input)
        except RunError as error:
            parent.apply_on_error(segment, error)
            return _CONTAINED

    outputs = await gather(parent, [call(*pair) for pair in zip(segments, inputs, strict=True)])
    return [output for output in outputs if output is not _CONTAINED]
