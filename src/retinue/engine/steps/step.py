"""A step in progress.

A member's run, a model call, a tool call, a `ctx.step` and a question to a person are all steps. They form a tree. A
step has a key (see `format/keys.py`), under which its result is journaled, along with what it wrote to the state.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from msgspec import Struct, field

from retinue.core.context import Context, current_step
from retinue.core.errors import RunError
from retinue.core.events import Event, FailureContainedEvent
from retinue.core.failures import describe, failure_of
from retinue.core.log import log
from retinue.core.messages import ModelResponse
from retinue.engine.execution.execution import Execution
from retinue.engine.execution.state import State
from retinue.engine.format.keys import branch_of
from retinue.engine.format.records import Record
from retinue.engine.format.writes import Write
from retinue.engine.replay.index import RecordedStep
from retinue.engine.replay.order import Order
from retinue.engine.steps.frame import RunFrame
from retinue.engine.tasks import wait_out

T = TypeVar("T")


class Step(Struct, eq=False, weakref=True):
    """`recorded` is what earlier attempts journaled of it. A member's own run has the empty key."""

    execution: Execution
    frame: RunFrame
    parent: "Step | None"
    key: str
    recorded: RecordedStep | None
    task: asyncio.Task[Any] | None = field(default_factory=asyncio.current_task)
    children: dict["Step", None] = {}
    started: bool = False  # its start is in the stream, so its end must be too
    stopped: bool = False
    waiting: bool = False  # for a person, or for a replay to catch up
    spawns: bool = False  # its code takes steps in tasks of its own
    slots: Sequence[asyncio.Semaphore] = ()  # the concurrency limits that it counts against now
    writes: list[Write] | None = None
    keys_read: set[tuple[int, str]] | None = None
    # For the record of its failure.
    label: str = ""  # how the error's message begins
    catchable: bool = False
    in_tool_hook: bool = False
    effect_unknown: bool = False  # its function has run, so it must not simply run again
    unusable_reply: ModelResponse | None = None
    # For the steps that its code takes through `ctx`.
    tool_name: str | None = None
    key_suffix: str = ""
    order: Order | None = None
    counts: dict[str, int] | None = None  # of the steps with each identity
    raised: dict[str, RunError] | None = None  # the failures that its code was given, by segment
    replayed_until: int = 0  # the seq at which the latest child that it has replayed began

    def __post_init__(self) -> None:
        if self.recorded:
            self.spawns = any(map(branch_of, self.recorded.children))

    @property
    def context(self) -> Context:
        return self.execution.environment.make_context(self)

    @property
    def holds_results(self) -> bool:
        return bool(self.order and self.order.holds_results)

    def writes_to(self, state: State) -> bool:
        return self.execution.used_state is state

    def may_read_undone_writes(self) -> bool:
        """Whether it can see writes that may be undone, or replayed in another order, while its own stay."""
        above = self.parent
        while above and not above.writes:
            above = above.parent
        return above is not None or not self.execution.is_sequential

    def innermost(self) -> "Step":
        """The step of this run whose code is running. A step's function may be using the `ctx` of its workflow."""
        current: Step | None = current_step.get()
        return current if current and current.frame is self.frame else self

    def child_key(self, segment: str) -> str:
        return f"{self.key}/{segment}" if self.key else segment

    def recorded_child(self, segment: str) -> RecordedStep | None:
        return self.recorded.children.get(segment) if self.recorded else None

    def numbered(self, identity: str) -> str:
        """The segment for its next child with this identity."""
        counts = self.counts = self.counts or {}
        counts[identity] = count = counts.get(identity, -1) + 1
        return f"{identity}.{count}"

    def event(self, kind: Callable[..., T], key: str, /, **fields: Any) -> T:
        """A new event of this run, with the next seq."""
        journal = self.execution.journal
        journal.seq += 1
        return kind(*self.frame.place, journal.seq, time.time(), key, **fields)

    def finish(self, record: Record, shown: Event | None = None) -> Record:
        """Journal a result, together with what the step has written to the state."""
        record.writes, self.writes = self.writes, None
        return self.execution.write(record, shown)

    def emit_once(self, segment: str, kind: Callable[..., T], /, *, shape: Any = None, **fields: Any) -> T:
        """Journal an event, unless an earlier attempt did. Returns the one that the journal has."""
        if (recorded := self.recorded_child(segment)) and recorded.done:
            self.execution.replay.visit(recorded)
            event: T = recorded.done.event
            return event
        self.execution.write(Record(event := self.event(kind, self.child_key(segment), **fields), shape=shape))
        return event

    def raise_if_stopped(self) -> None:
        """Users' code can swallow a cancel or a LimitError, so each is raised again before the next step."""
        if self.stopped or self.execution.stopping:
            raise asyncio.CancelledError
        for budget in self.frame.budgets:
            if budget.breach:
                raise budget.breach

    async def wait_for_replay(self) -> None:
        """Wait until the code is known to match the journal. Nothing new may happen before that."""
        execution = self.execution
        if execution.replay.active:
            self.waiting = True
            execution.watch()
            try:
                await execution.replay.wait()
            finally:
                self.waiting = False
                execution.unwatch()

    async def take_slots(self) -> None:
        for budget in reversed(self.frame.budgets):  # always inner first, so no two calls wait for each other
            if budget.slots:
                await budget.slots.acquire()
                self.slots = [*self.slots, budget.slots]

    def free_slots(self) -> None:
        held, self.slots = self.slots, ()
        for slots in held:
            slots.release()

    def stop(self) -> None:
        self.stopped = True
        for child in self.children:
            child.stop()

    async def cancel_children(self) -> None:
        """End the steps that its code left running, so that children always end before their parent."""
        while self.children:
            tasks = {child.task for child in self.children if child.task}
            for child in self.children:
                child.stop()
            for task in tasks:
                if not task.cancelling():
                    task.cancel()
            await wait_out(tasks, 0.01)

    async def finish_children(self) -> None:
        """Its code has returned: end what that left running, and list the failures that it caught."""
        if self.children:
            await self.cancel_children()
        if self.raised and not (self.stopped or self.execution.stopping):
            for segment, error in list(self.raised.items()):
                self._record_contained(segment, error, "caught")

    def apply_on_error(self, segment: str, error: RunError) -> str:
        """Raise a child's failure, unless `on_error` contains it. Then return "report" or "ignore"."""
        recorded = self.recorded_child(segment)
        action = recorded.contained.action if recorded and recorded.contained else self.frame.policy.action
        if action == "raise" or self.frame.must_fail(error):
            raise error
        self._record_contained(segment, error, action)
        return action

    def _record_contained(self, segment: str, error: RunError, action: str) -> None:
        if self.raised:
            self.raised.pop(segment, None)
        if not ((recorded := self.recorded_child(segment)) and recorded.contained):
            event = self.event(FailureContainedEvent, self.child_key(segment), error=failure_of(error), action=action)
            self.execution.errors[event.seq] = error
            self.execution.write(Record(event))
            log.warning("Contained a failure in run %s: %s", event.root_run_id, error, exc_info=error.__cause__)

    def to_run_error(self, error: BaseException) -> RunError:
        """The RunError that an exception from this step's code stands for."""
        while isinstance(error, BaseExceptionGroup) and (
            len(error.exceptions) == 1 or all(isinstance(inner, RunError) for inner in error.exceptions)
        ):
            error = error.exceptions[0]
        if isinstance(error, RunError) and error.run_id == self.execution.row.run_id:
            return error
        for known in (self.raised or {}).values():
            if known.__cause__ is error:
                return known
        wrapped = self.frame.error(RunError, f"{self.label}{describe(error)}")
        wrapped.__cause__, wrapped._in_tool_hook = error, self.in_tool_hook
        return wrapped
