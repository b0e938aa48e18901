"""What a function's signature says about the arguments that a model gives it."""

import functools
import inspect
import sys
import types
import typing
from collections.abc import Callable, Iterable
from typing import Annotated, Any

from retinue.core.context import Context
from retinue.core.errors import ConfigError, ToolError
from retinue.core.validation import explain
from retinue.tools.arguments import as_meant
from retinue.tools.parameters import Parameter, compile_parameters
from retinue.tools.schema import annotated_text, schema_of

Function = Callable[..., Any]

_WRAPPERS = (Annotated, typing.Union, types.UnionType)


def innermost(function: Function) -> Function:
    """The function that runs when a partial or a callable object is called."""
    while isinstance(function, functools.partial):
        function = function.func
    return function if inspect.isroutine(function) or hasattr(function, "__wrapped__") else type(function).__call__


def hint_of(function: Function, annotation: Any) -> Any:
    """Resolve one annotation, so that an unresolvable one elsewhere in the signature does no harm. Raises NameError."""
    inner = inspect.unwrap(innermost(function))
    scope = getattr(inner, "__globals__", {})
    holder = types.SimpleNamespace(__annotations__={"value": annotation})
    try:
        return _eager(typing.get_type_hints(holder, scope, include_extras=True)["value"])
    except NameError:
        # Under `from __future__ import annotations`, a class defined in a function is found in its caller's frame.
        frame: types.FrameType | None = sys._getframe(1)
        while frame and frame.f_globals is not scope:
            frame = frame.f_back
        names = {"Context": Context, **(frame.f_locals if frame else {})}
        return _eager(typing.get_type_hints(holder, scope, names, include_extras=True)["value"])


def _eager(hint: Any) -> Any:
    """An Iterable as a list. pydantic would give an iterator, which is checked late and can be read only once."""
    origin, args = typing.get_origin(hint) or hint, typing.get_args(hint)
    if origin is Iterable:
        return types.GenericAlias(list, _eager(args[0])) if args else list
    if origin in _WRAPPERS and (eager := tuple(map(_eager, args))) != args:
        return (Annotated if origin is Annotated else typing.Union)[eager]
    return hint


def _is_context(hint: Any) -> bool:
    origin = typing.get_origin(hint) or hint
    return origin is Context or (origin in _WRAPPERS and any(map(_is_context, typing.get_args(hint))))


class Signature:
    """A function's parameters as a schema and a parser. It keeps no reference to the function."""

    def __init__(self, name: str, function: Function, notes: dict[str, str]) -> None:
        self.context: str | None = None
        self.positional: list[str] = []
        self.hints: dict[str, Any] = {}
        parameters: list[Parameter] = []
        bound = function.keywords if isinstance(function, functools.partial) else {}
        try:
            signature = inspect.signature(function)
        except ValueError:
            raise ConfigError(f"The tool {name!r} has no signature. Call it from a function of your own.") from None
        for parameter in signature.parameters.values():
            key, where = parameter.name, f"The parameter {parameter.name!r} of the tool {name!r}"
            if key in bound:
                continue
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise ConfigError(f"{where} has no schema. Name each parameter instead of using * or **.")
            if parameter.kind is parameter.POSITIONAL_ONLY:
                self.positional.append(key)
            hint = self._hint(function, parameter, where)
            if _is_context(hint):
                if self.context:
                    raise ConfigError(f"{where} is a second Context. Keep one.")
                self.context = key
                continue
            self.hints[key] = hint
            default = ... if parameter.default is parameter.empty else parameter.default
            parameters.append(Parameter(key, hint, default, annotated_text(hint) or notes.get(key)))
        try:
            self.schema, self._parse = compile_parameters(name, parameters)
        except Exception as error:  # pydantic's errors have no common base
            raise self._culprit(name, error) from error

    def _hint(self, function: Function, parameter: inspect.Parameter, where: str) -> Any:
        if parameter.annotation is not parameter.empty:
            try:
                return hint_of(function, parameter.annotation)
            except (NameError, AttributeError) as error:
                raise ConfigError(f"{where} has a type that cannot be found ({error}). Import it.") from error
            except (SyntaxError, TypeError) as error:
                raise ConfigError(
                    f"{where} is annotated with {parameter.annotation!r}, which is not a type. To describe it, write "
                    'Annotated[str, "text"].'
                ) from error
        if parameter.name == "ctx":
            return Context
        if parameter.name in ("self", "cls"):
            raise ConfigError(f"{where} needs an object. Pass a bound method, as in tools=[tool(shop.refund)].")
        if type(parameter.default) in (str, int, float, bool):
            return type(parameter.default)
        raise ConfigError(f"{where} has no type, so it has no schema. Write it as, say, `{parameter.name}: str`.")

    def _culprit(self, name: str, error: Exception) -> ConfigError:
        for key, hint in self.hints.items():
            try:
                schema_of(hint)
            except TypeError as cause:
                return ConfigError(
                    f"The parameter {key!r} of the tool {name!r} has no JSON schema ({cause}). Use a plain type, a "
                    "dataclass or a pydantic model, and reach live objects through `ctx.dependencies`."
                )
        return ConfigError(f"The tool {name!r} has no JSON schema: {error}")

    def parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            return self._parse(as_meant(arguments, self.schema))
        except ValueError as error:
            raise ToolError(f"Invalid arguments: {explain(error)}") from error

    def invoker(self, function: Function, is_async: bool) -> Callable[[Context, dict[str, Any]], Any]:
        def call(ctx: Context, arguments: dict[str, Any]) -> Any:
            named = {**arguments, self.context: ctx} if self.context else {**arguments}
            return function(*[named.pop(key) for key in self.positional], **named)

        async def call_async(ctx: Context, arguments: dict[str, Any]) -> Any:
            return await call(ctx, arguments)

        return call_async if is_async else call
