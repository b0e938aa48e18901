"""Dependencies that are functions are called once in each attempt, and give their result."""

import asyncio
import inspect
import types
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from retinue.core.hooks import invoke

if TYPE_CHECKING:
    from retinue.engine.scope import Scope


def _arity(value: object) -> int | None:
    """0 or 1 for a plain function that takes nothing or only `ctx`. None for anything else."""
    if not isinstance(value, types.FunctionType):
        return None
    return {(): 0, ("ctx",): 1}.get(tuple(inspect.signature(value).parameters))


async def provide(scope: "Scope", inherited: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    if not own:
        return
    values = {**inherited, **own}
    functions = {name: arity for name, value in own.items() if (arity := _arity(value)) is not None}
    for name in functions:
        del values[name]
    scope.dependency_values = types.MappingProxyType(values)  # so a function sees the values, and those before it
    provided = scope.tree.provided
    for name, arity in functions.items():
        key = name, own[name]
        while key in provided and not provided[key].done():
            await asyncio.wait([provided[key]])
        if key not in provided:
            future = provided[key] = scope.tree.loop.create_future()
            try:
                future.set_result(await invoke(own[name], *[scope][:arity]))
            except BaseException:
                del provided[key]
                future.cancel()
                raise
        values[name] = provided[key].result()
