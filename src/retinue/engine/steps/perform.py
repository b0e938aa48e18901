"""`perform`: the one path by which any step is replayed, run, retried and ended."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from functools import partial
from typing import Any, TypeVar

from retinue.core import events as e
from retinue.core.causes import simple_attributes
from retinue.core.context import current_step
from retinue.core.errors import OutcomeUnknownError, RunError
from retinue.core.failures import error_of, failure_of
from retinue.core.limits import RAISE, ErrorPolicy
from retinue.core.log import log
from retinue.engine.format.records import Record
from retinue.engine.replay.index import RecordedStep
from retinue.engine.steps.frame import RunFrame
from retinue.engine.steps.step import Step
from retinue.engine.tasks import wait_out

T = TypeVar("T")

# A deep stack of awaits is slow to wake and can overflow, so at every so many levels the work gets a new task.
LEVELS_PER_TASK = 4


async def perform(
    parent: Step,
    segment: str,
    body: Callable[[Step], Awaitable[Record]],
    *,
    policy: ErrorPolicy = RAISE,
    enters: bool = False,
    repeatable: bool = False,
    catchable: bool = False,
    make_frame: Callable[[str, RecordedStep | None], RunFrame] | None = None,
) -> Record:
    """The record of a step's result: from the journal if it is there, or else from `body`. Raises RunError.

    A replay `enters` a step that has no effect of its own, to find the steps inside it. A step that may have taken
    effect is retried only if it is `repeatable`. It is `catchable` if users' code gets its failure. `make_frame` is
    for a step that is a member's run.
    """
    parent.raise_if_stopped()
    if parent.slots:
        parent.free_slots()  # it only waits for this step, which may need the slot
    execution, frame, key = parent.execution, parent.frame, parent.child_key(segment)
    recorded, failures = parent.recorded and parent.recorded_child(segment), 0
    if recorded:
        parent.replayed_until = max(parent.replayed_until, recorded.began)
        if recorded.done:
            execution.skip(recorded)
            return recorded.done
        if failure := recorded.failure:
            error, failures = error_of(failure.event.error, execution.row.run_id, failure.shape), recorded.failures
            if recorded.contained or not _may_retry(frame, policy, error, failures, recorded, repeatable):
                execution.skip(recorded)
                execution.is_sequential = False
                raise error
        execution.replay.visit(recorded, enters=enters)
    while True:
        if make_frame:
            step = Step(execution, make_frame(key, recorded), parent, "", recorded)
        else:
            step = Step(execution, frame, parent, key, recorded)
        if catchable:
            step.catchable = True
        try:
            return await run_once(step, body)
        except RunError as error:
            if not policy.retries:
                raise
            recorded, failures = execution.journal.index().find(frame.run_id, key), failures + 1
            if not _may_retry(frame, policy, error, failures, recorded, repeatable):
                raise
            log.warning("Retrying (%d of %d) in run %s: %s", failures, policy.retries, execution.row.run_id, error)
        recorded.reopen_unhandled()
        if writes := list(recorded.writes()):
            execution.state.undo(writes)  # the retry applies them again as it reaches their steps
        if policy.delay:
            await sleep(parent, key, policy.delay * 2 ** (failures - 1))
        parent.raise_if_stopped()


def _may_retry(
    frame: RunFrame, policy: ErrorPolicy, error: RunError, failures: int, recorded: RecordedStep, repeatable: bool
) -> bool:
    """A policy retries a failure at the innermost level only. Otherwise its retries would multiply with the depth."""
    if not policy.retries or frame.must_fail(error) or error._retried_under == frame.policy_depth:
        return False
    if failures > policy.retries or (recorded.in_doubt and not repeatable):
        error._retried_under = frame.policy_depth
        return False
    return True


async def sleep(parent: Step, key: str, seconds: float, recorded: RecordedStep | None = None) -> None:
    """Sleep as a step of its own, so that the tree does not look idle."""
    await run_once(Step(parent.execution, parent.frame, parent, key, recorded), lambda _: asyncio.sleep(seconds))


async def run_once(step: Step, body: Callable[[Step], Awaitable[T]]) -> T:
    """Run a step's body, and see that the step ends in exactly one way: with a result, a RunError or a cancel."""
    execution = step.execution
    siblings = step.parent.children if step.parent else execution.roots
    siblings[step] = None
    token = current_step.set(step)
    try:
        if step.recorded is None and execution.replay.active:
            await step.wait_for_replay()
        result = await body(step)
    except BaseException as raised:
        await step.cancel_children()
        if (error := _end_without_result(step, raised)) is None:
            raise asyncio.CancelledError from None
        raise error  # noqa: B904
    else:
        if step.stopped:  # its result came in spite of a cancel. The result is recorded, and the cancel goes on.
            raise asyncio.CancelledError
        return result
    finally:
        step.stopped, step.task = True, None
        if step.slots:
            step.free_slots()
        current_step.reset(token)
        del siblings[step]


def _end_without_result(step: Step, raised: BaseException) -> RunError | None:
    """Undo a step's writes and record its end. Returns its error, or None if it ends as cancelled."""
    execution = step.execution
    execution.is_sequential = False
    if step.recorded:
        execution.replay.stop_expecting_children(step.recorded)
    if step.writes:
        execution.state.undo(step.writes)
    if isinstance(raised, Exception) and execution.stopping and (execution.stopping == "paused" or not step.key):
        log.warning("%s raised while it was being stopped.", " > ".join(step.frame.path), exc_info=raised)
        raised = asyncio.CancelledError()
    was_asked_to_stop = step.stopped or execution.stopping or (step.task and step.task.cancelling())
    if not isinstance(raised, Exception | SystemExit | asyncio.CancelledError):  # as if the process had died
        execution.stopping, execution.fatal = execution.stopping or "abandoned", execution.fatal or raised
        execution.task.cancel()
    elif not (isinstance(raised, asyncio.CancelledError) and was_asked_to_stop):
        _record_failure(step, error := step.to_run_error(raised))
        return None if step.stopped or execution.stopping else error
    if step.started:
        _record_interruption(step)
    return None


def run_ending(step: Step, kind: Callable[..., T], /, **fields: Any) -> T:
    """The event that ends an attempt at a member's run."""
    if not step.parent:
        step.execution.on_root(True)
    return step.event(kind, step.frame.called_as, usage=step.frame.tally.usage(), **fields)


def _record_failure(step: Step, error: RunError) -> None:
    # Code that catches the failure may look at its cause, and must see the same on a replay.
    cause = simple_attributes(error.__cause__) if step.catchable else None
    if step.key:
        reply = step.unusable_reply
        event = step.event(e.CallFailedEvent, step.key, error=failure_of(error), usage=reply and reply.usage)
        known = not step.effect_unknown and not isinstance(error.__cause__, OutcomeUnknownError)
        record = Record(event, "public" if step.started else "private", cause, final=known, unusable_reply=reply)
        step.execution.write(record)
    elif step.started:
        step.execution.write(Record(run_ending(step, e.RunFailedEvent, error=failure_of(error)), shape=cause))


def _record_interruption(step: Step) -> None:
    execution = step.execution
    event: e.Event
    if step.key:
        event = step.event(e.CallInterruptedEvent, step.key, paused=execution.stopping == "paused")
    elif execution.stopping == "paused":
        pending = tuple(execution.pending[seq] for seq in sorted(step.frame.requests) if seq in execution.pending)
        event = run_ending(step, e.RunPausedEvent, pending=pending)
    elif execution.stopping == "failed" and execution.fatal and not step.parent:
        event = run_ending(step, e.RunFailedEvent, error=failure_of(step.to_run_error(execution.fatal)))
    else:
        if not step.parent and execution.stopping is None:  # the event loop is shutting down
            execution.stopping = "abandoned"
        reason = "interrupted" if execution.stopping == "abandoned" else "cancelled"
        event = run_ending(step, e.RunCancelledEvent, reason=reason)
    execution.write(Record(event))


async def gather(step: Step, jobs: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
    """Run jobs at once. The first failure cancels the others, or waits for them if `on_error` says so."""
    if not jobs or (len(jobs) == 1 and len(step.frame.path) % LEVELS_PER_TASK):
        return [await job for job in jobs]
    step.execution.is_sequential &= len(jobs) == 1
    failures: list[BaseException] = []
    tasks = [asyncio.create_task(job) for job in jobs]
    for task in tasks:
        task.add_done_callback(partial(_note_failure, failures))
    patient = step.frame.policy.siblings == "finish"
    try:
        await asyncio.wait(tasks, return_when=asyncio.ALL_COMPLETED if patient else asyncio.FIRST_EXCEPTION)
    finally:
        unfinished = {task for task in tasks if not task.done()}
        for child in step.children:
            if child.task in unfinished:
                child.stop()
        for task in unfinished:
            task.cancel()
        was_cancelled = await wait_out(unfinished)
    if was_cancelled:
        raise asyncio.CancelledError
    for other in failures[1:]:
        if other is not failures[0]:
            log.warning("A sibling of the failed step also failed in run %s: %s", step.execution.row.run_id, other)
    if failures:
        raise failures[0]
    return [task.result() for task in tasks]


def _note_failure(failures: list[BaseException], task: asyncio.Task[Any]) -> None:
    if not task.cancelled() and (error := task.exception()):
        failures.append(error)
