"""A step in progress, and `perform`: the one path by which any step is replayed, run, retried and ended.

Runs, model calls, tool calls, `ctx.step`s and questions are all steps. A step's key is its parent's key and a
segment of its own, which never depends on timing.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from retinue.core.causes import simple_attributes
from retinue.core.errors import OutcomeUnknownError, RunError
from retinue.core.events import CallFailedEvent, CallInterruptedEvent, Event, FailureContainedEvent, detached
from retinue.core.failures import describe, error_of, failure_of
from retinue.core.limits import RAISE, ErrorPolicy
from retinue.core.usage import Usage
from retinue.engine.order import is_taken_by_code
from retinue.engine.past import Past
from retinue.engine.records import Record
from retinue.engine.state import State, Write, current_writer
from retinue.engine.tasks import wait_out
from retinue.engine.tree import Tree, log

if TYPE_CHECKING:
    from retinue.engine.scope import Scope

T = TypeVar("T")
A = TypeVar("A", bound="Activity")

LEVELS_PER_TASK = 4


class Activity:
    # Most steps leave most of these alone, so the defaults are the class's.
    label = ""  # what to call it in an error
    waiting = False  # for a person, or for a replay to catch up
    spawns = False  # its code calls `ctx` from tasks of its own
    holds_results = False  # replayed ones, which its code will get in their turn
    stopped = False
    started = False  # its start is in the stream, so its end must be
    effect_unknown = False
    in_tool_hook = False
    unusable: Usage | None = None
    writes: list[Write] | None = None
    raised: dict[str, RunError] | None = None  # failures handed to its code, by segment
    held: Sequence[asyncio.Semaphore] = ()
    _reads: set[tuple[int, str]] | None = None
    _counts: dict[str, int] | None = None

    def __init__(self, tree: Tree, scope: "Scope", parent: "Activity | None", key: str, past: Past | None) -> None:
        self.tree = tree
        if scope is not self:  # a run is its own scope, by a property: a cycle would keep it from being freed
            self.scope = scope
        self.parent = parent
        self.key = key
        self.past = past
        self.task = asyncio.current_task()
        self.children: dict[Activity, None] = {}

    @property
    def store(self) -> State | None:
        return self.tree.made_state

    def wrote(self, write: Write) -> None:
        if self.writes is None:
            self.writes = []
        self.writes.append(write)

    def reads(self) -> set[tuple[int, str]]:
        if self._reads is None:
            self._reads = set()
        return self._reads

    def inner(self, segment: str) -> str:
        return f"{self.key}/{segment}" if self.key else segment

    def past_of(self, segment: str) -> Past | None:
        return self.past.children.get(segment) if self.past else None

    def numbered(self, identity: str) -> str:
        """The segment for the next step with this identity."""
        counts = self._counts = self._counts or {}
        counts[identity] = count = counts.get(identity, -1) + 1
        return f"{identity}.{count}"

    def event(self, kind: Callable[..., T], step: str, /, **fields: Any) -> T:
        journal = self.tree.journal
        journal.seq += 1
        return kind(*self.scope.stamp, journal.seq, time.time(), step, **fields)

    def write(self, record: Record, shown: Event | None = None, request: Any = None) -> Record:
        """Journal a record and put its event, or `shown` in its place, in the stream."""
        tree = self.tree
        tree.journal.add(record)
        if record.role == "public":
            if tree.observers:
                tree.observe(shown or record.event, request)
            event = shown or detached(record.event)
            for listener in tree.listeners:
                listener(event)
        return record

    async def wrap_up(self) -> None:
        """The step's code has returned: end what it left running, and list the failures that it caught."""
        if self.children:
            await self.settle()
        if self.raised and not (self.stopped or self.tree.stopping):
            for segment, error in list(self.raised.items()):
                self.note_contained(segment, error, "caught")

    def finish(self, record: Record, shown: Event | None = None) -> Record:
        """Write this step's result, together with what it did to the state."""
        record.writes, self.writes = self.writes, None
        return self.write(record, shown)

    def once(self, segment: str, kind: Callable[..., T], /, *, shape: Any = None, **fields: Any) -> T:
        """Emit an event, unless an earlier attempt did. Returns the one that the journal has."""
        if (past := self.past_of(segment)) and past.done:
            self.tree.visit(past, enters=False)
            event: T = past.done.event
            return event
        self.write(Record(event := self.event(kind, self.inner(segment), **fields), shape=shape))
        return event

    def check(self) -> None:
        """Stop here if a cancel or a limit was caught on its way out."""
        if self.stopped or self.tree.stopping:
            raise asyncio.CancelledError
        for budget in self.scope.budgets:
            if budget.breach:
                raise budget.breach

    async def gate(self) -> None:
        """Wait until the journal is known to match the code. Nothing new happens before that."""
        if self.tree.replaying:
            self.waiting = True
            try:
                await self.tree.replayed()
            finally:
                self.waiting = False
                self.tree.unwatch()

    def stop(self) -> None:
        self.stopped = True
        for child in self.children:
            child.stop()

    def free_slots(self) -> None:
        held, self.held = self.held, ()
        for slots in held:
            slots.release()

    async def settle(self) -> None:
        """End any steps that this one's code left running, so that children end first."""
        while self.children:
            tasks = {child.task for child in self.children if child.task}
            for child in self.children:
                child.stop()
            for task in tasks:
                if not task.cancelling():
                    task.cancel()
            await wait_out(tasks, 0.01)

    def blame(self, error: BaseException) -> RunError:
        """The RunError that an exception from this step's code stands for."""
        while isinstance(error, BaseExceptionGroup) and (
            len(error.exceptions) == 1 or all(isinstance(inner, RunError) for inner in error.exceptions)
        ):
            error = error.exceptions[0]
        if isinstance(error, RunError) and error.run_id == self.tree.row.run_id:
            return error
        for known in (self.raised or {}).values():
            if known.__cause__ is error:
                return known
        wrapped = self.scope.error(RunError, f"{self.label}{describe(error)}")
        wrapped.__cause__, wrapped._in_tool_hook = error, self.in_tool_hook
        return wrapped

    def failed(self, error: RunError) -> None:
        event = self.event(CallFailedEvent, self.key, error=failure_of(error), usage=self.unusable)
        known = not self.effect_unknown and not isinstance(error.__cause__, OutcomeUnknownError)
        self.write(Record(event, "public" if self.started else "private", caught_as(self.key, error), final=known))

    def interrupted(self) -> None:
        if self.started:
            self.write(Record(self.event(CallInterruptedEvent, self.key, paused=self.tree.stopping == "paused")))

    def contain(self, segment: str, error: RunError) -> str:
        """Apply `on_error` to a failed step: raise its error, or return "report" or "ignore"."""
        past = self.past_of(segment)
        action = past.contained.action if past and past.contained else self.scope.policy.action
        if action == "raise" or self.scope.must_fail(error):
            raise error
        self.note_contained(segment, error, action)
        return action

    def note_contained(self, segment: str, error: RunError, action: str) -> None:
        if self.raised:
            self.raised.pop(segment, None)
        if not ((past := self.past_of(segment)) and past.contained):
            event = self.event(FailureContainedEvent, self.inner(segment), error=failure_of(error), action=action)
            self.tree.errors[event.seq] = error
            self.write(Record(event))
            log.warning("Contained a failure in run %s: %s", self.tree.row.run_id, error, exc_info=error.__cause__)

    async def together(self, jobs: Sequence[Callable[[], Awaitable[T]]]) -> list[T]:
        """Run jobs at once. The first failure cancels the others, or waits for them if `on_error` says so."""
        # A lone job needs no task, except now and then: a deep stack of awaits is slow to wake, and can overflow.
        if not jobs or (len(jobs) == 1 and len(self.scope.tallies) % LEVELS_PER_TASK):
            return [await job() for job in jobs]
        failures: list[Exception] = []

        async def run(job: Callable[[], Awaitable[T]]) -> T:
            try:
                return await job()
            except Exception as error:
                failures.append(error)
                raise

        tasks = [asyncio.create_task(run(job)) for job in jobs]
        patient = self.scope.policy.siblings == "finish"
        try:
            await asyncio.wait(tasks, return_when=asyncio.ALL_COMPLETED if patient else asyncio.FIRST_EXCEPTION)
        finally:
            unfinished = {task for task in tasks if not task.done()}
            for child in self.children:
                if child.task in unfinished:
                    child.stop()
            for task in unfinished:
                task.cancel()
            cancelled = await wait_out(unfinished)
            for task in tasks:
                _ = task.cancelled() or task.exception()
        if cancelled:
            raise asyncio.CancelledError
        for other in failures[1:]:
            if other is not failures[0]:
                log.warning("A sibling of the failed step also failed in run %s: %s", self.tree.row.run_id, other)
        if failures:
            raise failures[0]
        return [task.result() for task in tasks]


def caught_as(key: str, error: RunError) -> Any:
    """What a failure's record keeps for code that catches it, and may look at its cause."""
    return simple_attributes(error.__cause__) if is_taken_by_code(key) else None


async def perform(
    parent: Activity,
    segment: str,
    make: Callable[[Tree, "Scope", Activity, str, Past | None], A],
    body: Callable[[A], Awaitable[Record]],
    *,
    policy: ErrorPolicy = RAISE,
    enters: bool = False,
    repeatable: bool = False,
) -> Record:
    """The record of a step's result: from the journal if it is there, or else from `body`. Raises RunError.

    A step that `enters` has no effect of its own, so a replay goes into it to find the steps inside. One that may
    have taken effect is retried only if it is `repeatable`.
    """
    parent.check()
    if parent.held:
        parent.free_slots()  # it is only waiting for this step, which may need the slot
    tree, key = parent.tree, parent.inner(segment)
    past, failures = parent.past_of(segment), 0
    if past and past.done:
        tree.skip(past)
        return past.done
    if past and past.failure:
        error, failures = error_of(past.failure.event.error, tree.row.run_id, past.failure.shape), past.failures
        if past.contained or not _may_retry(parent.scope, policy, error, failures, past.in_doubt and not repeatable):
            tree.skip(past)
            raise error
    if past:
        tree.visit(past, enters=enters)
    while True:
        try:
            return await attempt(make(tree, parent.scope, parent, key, past), body)
        except RunError as error:
            if not policy.retries:
                raise
            past, failures = tree.journal.index().find(parent.scope.run_id, key), failures + 1
            if not _may_retry(parent.scope, policy, error, failures, past.in_doubt and not repeatable):
                raise
            log.warning("Retrying (%d of %d) in run %s: %s", failures, policy.retries, tree.row.run_id, error)
        if writes := list(past.writes()):
            tree.state.undo(writes)  # the replay applies them again as it reaches their steps
        if policy.delay:
            pause = partial(_back_off, policy.delay * 2 ** (failures - 1))
            await attempt(Activity(tree, parent.scope, parent, key, None), pause)
        parent.check()


def _may_retry(scope: "Scope", policy: ErrorPolicy, error: RunError, failures: int, in_doubt: bool) -> bool:
    """A policy retries a failure at the innermost level only, or its retries would multiply with the depth."""
    if not policy.retries or scope.must_fail(error) or error._retried_under == scope.policy_depth:
        return False
    if failures > policy.retries or in_doubt:
        error._retried_under = scope.policy_depth
        return False
    return True


async def _back_off(seconds: float, _: Activity) -> None:
    await asyncio.sleep(seconds)  # as a step of its own, so that the tree does not look idle


async def attempt(activity: A, body: Callable[[A], Awaitable[T]]) -> T:
    """Run a step's body once, and see that it ends in exactly one way."""
    tree, parent = activity.tree, activity.parent
    if parent:
        parent.children[activity] = None
    token = current_writer.set(activity)
    try:
        if activity.past is None and tree.replaying:
            await activity.gate()
        result = await body(activity)
    except BaseException as raised:
        await activity.settle()
        if activity.past:
            tree.excuse(activity.past)
        if activity.writes:
            tree.state.undo(activity.writes)
        asked = activity.stopped or tree.stopping or (activity.task and activity.task.cancelling())
        if (
            isinstance(raised, Exception)
            and tree.stopping
            and (tree.stopping == "paused" or activity is activity.scope)
        ):
            log.warning("%s raised while it was being stopped.", " > ".join(activity.scope.path), exc_info=raised)
            raised = asyncio.CancelledError()
        if isinstance(raised, asyncio.CancelledError) and asked:
            activity.interrupted()
            raise asyncio.CancelledError from None
        if not isinstance(raised, Exception | SystemExit | asyncio.CancelledError):
            tree.stopping, tree.fatal = tree.stopping or "abandoned", tree.fatal or raised  # as if the process had died
            tree.task.cancel()
            activity.interrupted()
            raise asyncio.CancelledError from None
        error = activity.blame(raised)
        activity.failed(error)
        if activity.stopped or tree.stopping:
            raise asyncio.CancelledError from None
        raise error  # noqa: B904
    else:
        if activity.stopped:  # its result came in spite of a cancel, and is recorded; the cancel goes on
            raise asyncio.CancelledError
        return result
    finally:
        activity.stopped = True
        activity.free_slots()
        current_writer.reset(token)
        if parent:
            del parent.children[activity]
