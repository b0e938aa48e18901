"""Dependencies that are functions. Each is called once in an attempt, and what it returns or yields is the value."""

import asyncio
import inspect
import types
from collections.abc import Mapping
from typing import Any

from retinue.core.errors import ConfigError
from retinue.core.hooks import invoke
from retinue.core.log import log
from retinue.engine.execution.execution import Execution
from retinue.engine.steps.step import Step

_ENDED: Any = object()


def _arity(value: object) -> int | None:
    """0 or 1 for a plain function that takes nothing or only `ctx`. None for anything else."""
    if not isinstance(value, types.FunctionType):
        return None
    return {(): 0, ("ctx",): 1}.get(tuple(inspect.signature(value).parameters))


async def provide_dependencies(step: Step, own: Mapping[str, Any]) -> None:
    """Add these to the dependencies that a run has inherited."""
    values = {**step.frame.dependencies, **own}
    functions = {name: arity for name, value in own.items() if (arity := _arity(value)) is not None}
    for name in functions:
        del values[name]
    step.frame.dependencies = types.MappingProxyType(values)  # a function sees the values, and the results before it
    results = step.execution.done_once
    for name, arity in functions.items():
        key = name, own[name]
        while key in results and not results[key].done():
            await asyncio.wait([results[key]])
        if key not in results:
            future = results[key] = step.execution.loop.create_future()
            try:
                future.set_result(await _call(step, name, own[name], arity))
            except BaseException:
                del results[key]
                future.cancel()
                raise
        values[name] = results[key].result()


async def _call(step: Step, name: str, function: Any, arity: int) -> Any:
    value = await invoke(function, *[step.context][:arity])
    if not (inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)):
        return value
    if (yielded := await _next(value)) is _ENDED:
        raise ConfigError(f"The dependency {name!r} is a generator that did not yield. It must yield its value once.")
    step.execution.generators.append((name, value))
    return yielded


async def _next(generator: Any) -> Any:
    return await anext(generator, _ENDED) if inspect.isasyncgen(generator) else next(generator, _ENDED)


async def close_dependencies(execution: Execution, *, is_failing: bool) -> None:
    """Run the rest of each generator, newest first. A failure there fails the run, unless it is ending anyway."""
    failure: Exception | None = None
    execution.is_closing = True
    while execution.generators:
        name, generator = execution.generators.pop()
        try:
            if await _next(generator) is not _ENDED:
                await (generator.aclose() if inspect.isasyncgen(generator) else invoke(generator.close))
                raise ConfigError(f"The dependency {name!r} yielded twice. It must yield its value once.")
        except Exception as error:
            if is_failing or failure:
                log.exception("The dependency %r raised while it was being closed.", name)
            failure = failure or error
    if failure and not is_failing:
        raise failure
