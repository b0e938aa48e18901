"""Running users' functions at most once: `ctx.step`, decisions, and what they share with tool calls."""

import asyncio
import functools
import inspect
import re
from collections.abc import Awaitable, Callable
from typing import Any

from retinue.core.errors import OutcomeUnknownError, ReplayError, RetinueError
from retinue.core.events import InputAnsweredEvent, StepCompletedEvent, StepStartedEvent
from retinue.core.objects import UnknownClass, Unstorable, remember
from retinue.core.validation import adapter, explain, validate
from retinue.core.values import HoldsSecret, Keep, freeze, thaw, to_json
from retinue.engine.activity import Activity, perform
from retinue.engine.context import Step
from retinue.engine.records import Record
from retinue.engine.requests import ask_person
from retinue.engine.tasks import THREAD_GRACE, in_thread, wait_out
from retinue.tools.base import Tool
from retinue.tools.function import hint_of, is_async

_SECRET_KEYWORD = re.compile(r"(?i)(key|token|secret|passw(or)?d|credentials?|auth(orization)?|headers|cookies?)$")
_UNTYPED = (None, Any, object, str, inspect.Signature.empty)


class ToolTimeoutError(OutcomeUnknownError, TimeoutError):
    """A tool outlasted its timeout."""


def unbound(function: Any, args: tuple[Any, ...] = ()) -> tuple[Callable[..., Any], tuple[Any, ...], dict[str, Any]]:
    """The function inside any partials and `@tool`, with all the arguments that it will get."""
    keywords: dict[str, Any] = {}
    while True:
        if isinstance(function, functools.partial):
            function, args, keywords = function.func, (*function.args, *args), {**function.keywords, **keywords}
        elif isinstance(function, Tool) and function.function:
            function = function.function
        else:
            return function, args, keywords


def step_name(function: Callable[..., Any]) -> str:
    function = unbound(function)[0]
    return getattr(function, "__name__", type(function).__name__)


def declared(function: Callable[..., Any], annotation: Any) -> Any:
    """The type that an annotation declares, or None if it says nothing that a value can be read as."""
    if any(annotation is untyped for untyped in _UNTYPED):
        return None
    try:
        hint = hint_of(function, annotation)
        if any(hint is untyped for untyped in _UNTYPED) or hint is type(None):
            return None
        if hint not in (int, float, bool, dict, list) and not hasattr(hint, "__struct_fields__"):
            adapter(hint)
        if isinstance(hint, type):
            remember(hint)
    except Exception:  # a name that is imported only for type checking, or a class with no schema
        return None
    return hint


def frozen(value: object, what: str, keep: Keep = "all") -> tuple[Any, Any]:
    try:
        return freeze(value, keep)
    except HoldsSecret as error:
        raise TypeError(f"{what} cannot be stored: {error}. Pass it as a dependency.") from None
    except Unstorable as error:
        raise TypeError(f"{what} cannot be stored: {error}. Use JSON values, dataclasses or pydantic models.") from None


def restore(data: Any, shape: Any, annotation: Any = None) -> Any:
    """A stored value as the classes that it had, or else as its declared type. Raises ValueError or UnknownClass."""
    try:
        if shape is not None or annotation is None or type(data) is annotation:
            return thaw(data, shape)
    except UnknownClass:
        if annotation is None:
            raise
    return validate(data, annotation)


async def restored(activity: Activity, data: Any, shape: Any, annotation: Any = None) -> Any:
    try:
        return restore(data, shape, annotation)
    except (UnknownClass, ValueError) as error:
        cause = explain(error) if isinstance(error, ValueError) else error
        message = f"A value stored in {' > '.join(activity.scope.path)} no longer fits its type: {cause}."
        await activity.tree.halt(ReplayError(message))


async def call_function(
    activity: Activity, function: Callable[..., Any], args: Any, timeout: float | None = None, *, is_effect: bool = True
) -> Any:
    """Call a tool's or a step's function: a coroutine function here, and any other in a thread."""
    if is_effect and (intercept := activity.tree.settings.intercept):
        return await intercept(
            activity, functools.partial(call_function, activity, function, args, timeout, is_effect=False)
        )
    if timeout is None:
        return await _call(activity, function, args, None)
    deadline = asyncio.timeout(timeout)
    try:
        async with deadline:
            return await _call(activity, function, args, deadline)
    except TimeoutError:
        if not deadline.expired():
            raise
    raise ToolTimeoutError(f"it gave no result within {timeout:g} s, and may still take effect")


async def _call(activity: Activity, function: Callable[..., Any], args: Any, deadline: asyncio.Timeout | None) -> Any:
    if is_async(function):
        return await function(*args)
    outcome = in_thread(function, *args)
    try:
        await asyncio.wait([outcome])
    except asyncio.CancelledError:
        if deadline and deadline.expired():
            raise
        # A thread cannot be killed. If it ends soon, its result is recorded, so the call is not left in doubt.
        activity.stop()
        await wait_out([outcome], THREAD_GRACE)
        if not outcome.done():
            raise
    result, error = outcome.result()
    if error is not None:
        raise RuntimeError("the function raised StopIteration") if isinstance(error, StopIteration) else error
    return await result if inspect.isawaitable(result) else result


async def settle_doubt(activity: Activity, name: str, arguments: dict[str, Any]) -> InputAnsweredEvent | None:
    """For a call that began and has no outcome: None to run it, or else the answer that stands in for it."""
    past = activity.past
    if past is None or not past.in_doubt:
        return None
    segment = f"~doubt{past.starts}"
    if activity.tree.settings.in_doubt == "report" and not ((asked := activity.past_of(segment)) and asked.done):
        answer = InputAnsweredEvent(request_id="", approved=False)
    else:
        answer = await ask_person(activity, segment, "in_doubt", tool=name, arguments=arguments)
    if answer.approved:
        return None
    activity.tree.state.replay(past.writes())
    return answer


async def take_slots(activity: Activity) -> None:
    for budget in reversed(activity.scope.budgets):  # always inner first, so no two calls wait for each other
        if budget.slots:
            await budget.slots.acquire()
            activity.held = [*activity.held, budget.slots]


def _shown_arguments(step: Step, function: Callable[..., Any], args: Any) -> dict[str, Any]:
    """What a person needs to tell which call is in doubt. It is stored, so dependencies and keys are left out."""
    given = {id(value): name for name, value in step.dependencies.items() if not isinstance(value, int | float | None)}

    def shown(value: object, keyword: str = "") -> Any:
        if id(value) in given:
            return f"<{given[id(value)]}>"
        if _SECRET_KEYWORD.search(keyword):
            return "<hidden>"
        try:
            return to_json(value)
        except Unstorable:
            return f"<{type(value).__name__}>"

    _, args, keywords = unbound(function, args)
    named = {"kwargs": {name: shown(value, name) for name, value in keywords.items()}} if keywords else {}
    return {"args": [shown(arg) for arg in args], **named}


async def run_step(parent: Step, segment: str, function: Callable[..., Any], args: Any, idempotent: bool) -> Any:
    name, inner = step_name(function), unbound(function)[0]
    returns = declared(inner, getattr(inner, "__annotations__", {}).get("return"))

    async def body(step: Step) -> Record:
        step.label = f"the step {name!r} raised "
        await step.gate()
        answer = None
        if step.past and not idempotent:
            answer = await settle_doubt(step, name, _shown_arguments(step, function, args))
        if answer is None:
            step.started = True
            step.write(Record(step.event(StepStartedEvent, step.key, name=name)))
            # Durable before it runs: after a crash, a start with no result is how we know to ask.
            await step.tree.commit()
            result = await call_function(step, function, args)
            await step.wrap_up()
        elif answer.approved is None:
            result = answer.value
        else:
            raise RetinueError(f"{name} was interrupted, and its outcome is unknown")
        step.effect_unknown = True  # it has run, so if its result cannot be stored it must not simply run again
        data, shape = frozen(result, f"The result of {name}")
        restore(data, shape, returns)
        return step.finish(Record(step.event(StepCompletedEvent, step.key, name=name, result=data), shape=shape))

    record = await perform(parent, segment, Step, body, policy=parent.scope.policy, repeatable=idempotent)
    return await restored(parent, record.event.result, record.shape, returns)


async def decide(parent: Step, segment: str, name: str, function: Callable[[Step], Awaitable[Any]]) -> Any:
    """Journal a choice that has no effect of its own, so that a replay takes the same path. It is in no stream."""

    async def body(step: Step) -> Record:
        await step.gate()
        result = await function(step)
        await step.wrap_up()
        data, shape = frozen(result, f"The result of {name}")
        event = step.event(StepCompletedEvent, step.key, name=name, result=data)
        return step.finish(Record(event, "private", shape))

    record = await perform(parent, segment, Step, body)
    return await restored(parent, record.event.result, record.shape)
