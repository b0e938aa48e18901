"""Steps that run a user's function: `ctx.step`, decisions, and what they share with tool calls."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from retinue.core.classes import UnknownClass
from retinue.core.context import Context
from retinue.core.errors import ReplayError, RetinueError, ToolTimeoutError
from retinue.core.events import InputAnsweredEvent, StepCompletedEvent, StepStartedEvent
from retinue.core.validation import explain
from retinue.engine.format import keys
from retinue.engine.format.outputs import freeze_output, restore_output
from retinue.engine.format.records import Record
from retinue.engine.steps.arguments import preview_arguments, whole_arguments
from retinue.engine.steps.perform import perform
from retinue.engine.steps.recorded import ask_for_outcome, find_recorded, reenact
from retinue.engine.steps.requests import wait_for
from retinue.engine.steps.step import Step
from retinue.engine.tasks import in_thread, wait_out
from retinue.tools.callables import declared_type, function_name, unbound
from retinue.tools.function import is_async


async def restored(step: Step, data: Any, shape: Any, annotation: Any = None) -> Any:
    """A stored result, as its classes. If they have changed and no longer take it, the run stops."""
    try:
        return restore_output(data, shape, annotation)
    except (UnknownClass, ValueError) as error:
        cause = explain(error) if isinstance(error, ValueError) else error
        message = f"A value stored in {' > '.join(step.frame.path)} no longer fits its type: {cause}."
        await step.execution.halt(ReplayError(message))


async def call_function(step: Step, function: Callable[..., Any], args: Any, timeout: float | None = None) -> Any:
    """Call the function of a tool or of a `ctx.step`: a coroutine function here, and any other in a thread."""
    if not (timeout or step.execution.plugins):
        return await _call(step, function, args)
    call = partial(_call_in_time, step, function, args, timeout) if timeout else partial(_call, step, function, args)
    for plugin in step.execution.plugins:
        call = partial(plugin.call_function, step, call)
    return await call()


async def _call_in_time(step: Step, function: Callable[..., Any], args: Any, timeout: float) -> Any:
    deadline = asyncio.timeout(timeout)
    try:
        async with deadline:
            return await _call(step, function, args, deadline)
    except TimeoutError:
        if not deadline.expired():
            raise
    raise ToolTimeoutError(f"it gave no result within {timeout:g} s, and may still take effect")


async def _call(step: Step, function: Callable[..., Any], args: Any, deadline: asyncio.Timeout | None = None) -> Any:
    if is_async(function):
        return await function(*args)
    outcome = in_thread(function, *args)
    try:
        await asyncio.wait([outcome])
    except asyncio.CancelledError:
        if deadline and deadline.expired():
            raise
        # A thread cannot be killed. If it ends soon, its result is recorded, so the call is not left in doubt.
        step.stop()
        await wait_out([outcome], step.execution.thread_grace)
        if not outcome.done():
            raise
    result, error = outcome.result()
    if error is not None:
        raise RuntimeError("the function raised StopIteration") if isinstance(error, StopIteration) else error
    return await result if inspect.isawaitable(result) else result


async def resolve_unknown_outcome(
    step: Step, name: str, arguments: dict[str, Any], approvers: tuple[str, ...] = ()
) -> InputAnsweredEvent | None:
    """Asks about a call that started and has no result. Returns None if it is to run, or else the answer."""
    recorded = step.recorded
    if recorded is None or not recorded.in_doubt:
        return None
    segment = f"{keys.DOUBT}{recorded.starts}"
    if step.execution.settings.in_doubt == "report" and not ((asked := step.recorded_child(segment)) and asked.done):
        answer = InputAnsweredEvent(request_id="", approved=False)
    else:
        answer = await wait_for(step, segment, "in_doubt", tool=name, arguments=arguments, approvers=approvers)
    if answer.approved:
        return None
    step.execution.state.replay(recorded.writes())
    return answer


async def run_function(parent: Step, segment: str, function: Callable[..., Any], args: Any, idempotent: bool) -> Any:
    """A `ctx.step`. Raises RunError."""
    name, inner = function_name(function), unbound(function)[0]
    returns = declared_type(inner, getattr(inner, "__annotations__", {}).get("return"))

    async def body(step: Step) -> Record:
        step.label = f"the step {name!r} raised "
        await step.wait_for_replay()
        if step.execution.recording:
            return await _from_recording(step, name, function, args, idempotent)
        answer = None
        if step.recorded and not idempotent:
            answer = await resolve_unknown_outcome(step, name, whole_arguments(step, function, args))
        if answer is None:
            step.started = True
            arguments = preview_arguments(step, function, args)
            step.execution.write(Record(step.event(StepStartedEvent, step.key, name=name, arguments=arguments)))
            # Durable before it runs: after a crash, a start with no result is how we know to ask.
            await step.execution.commit()
            result = await call_function(step, function, args)
            await step.finish_children()
        elif answer.approved is None:
            result = answer.value
        else:
            raise RetinueError(f"{name} was interrupted, and its outcome is unknown")
        step.effect_unknown = True  # it has run, so if its result cannot be stored it must not simply run again
        data, shape = freeze_output(result, f"The result of {name}")
        restore_output(data, shape, returns)
        return step.finish(Record(step.event(StepCompletedEvent, step.key, name=name, result=data), shape=shape))

    record = await perform(parent, segment, body, policy=parent.frame.policy, repeatable=idempotent, catchable=True)
    return await restored(parent, record.event.result, record.shape, returns)


async def _from_recording(step: Step, name: str, function: Callable[..., Any], args: Any, idempotent: bool) -> Record:
    """The function does not run."""
    known = find_recorded(step, name, None, keys.identity_of(step.key), idempotent)
    answer = None if known else await ask_for_outcome(step, name, whole_arguments(step, function, args))
    step.started, arguments = True, preview_arguments(step, function, args)
    step.execution.write(Record(step.event(StepStartedEvent, step.key, name=name, arguments=arguments)))
    if known:
        reenact(step, known)
        data, shape = known.result, known.shape
    elif answer and answer.approved is None:
        data, shape = freeze_output(answer.value, f"The result of {name}")
    else:
        raise RetinueError(f"{name} was not run, as the run is on recorded tools")
    return step.finish(Record(step.event(StepCompletedEvent, step.key, name=name, result=data), shape=shape))


async def decide(parent: Step, segment: str, name: str, function: Callable[[Context], Awaitable[Any]]) -> Any:
    """Journal a choice that has no effect of its own, so that a replay takes the same path. It is in no stream."""

    async def body(step: Step) -> Record:
        await step.wait_for_replay()
        result = await function(step.context)
        await step.finish_children()
        data, shape = freeze_output(result, f"The result of {name}")
        event = step.event(StepCompletedEvent, step.key, name=name, result=data)
        return step.finish(Record(event, "private", shape))

    record = await perform(parent, segment, body)
    return await restored(parent, record.event.result, record.shape)
