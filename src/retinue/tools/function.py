"""Plain functions as tools: the signature gives the schema, and the docstring the descriptions."""

import functools
import inspect
import sys
import types
import typing
from collections.abc import Awaitable, Callable, Iterable
from typing import Annotated, Any, TypedDict, Unpack, overload

from retinue.core.context import Context
from retinue.core.errors import ConfigError, ToolError, suggestion
from retinue.core.limits import is_number
from retinue.core.messages import ToolSpec
from retinue.core.validation import explain
from retinue.tools.base import Approval, Tool, safe_name
from retinue.tools.parameters import Parameter, compile_parameters
from retinue.tools.schema import schema_of

Function = Callable[..., Any]

_WRAPPERS = (Annotated, typing.Union, types.UnionType)


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    requires_approval: bool | Callable[..., bool | Awaitable[bool]]
    idempotent: bool
    read_only: bool
    sequential: bool
    timeout: float | None


@overload
def tool(function: Function, /, **options: Unpack[ToolOptions]) -> Tool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Function], Tool]: ...
def tool(function: Function | None = None, /, **options: Unpack[ToolOptions]) -> Tool | Callable[[Function], Tool]:
    """Make a function a tool, as `@tool` or `@tool(...)`.

    `requires_approval` may be a predicate, which takes any of the tool's parameters by name, `ctx`, or `arguments`
    for all of them as a dict. An `idempotent` or `read_only` tool is run again without asking after a crash.
    """
    for option in options.keys() - ToolOptions.__annotations__.keys():
        raise ConfigError(f"@tool has no option {option!r}.{suggestion(option, ToolOptions.__annotations__)}")
    if function is None:
        return lambda function: tool(function, **options)
    if not callable(function) or isinstance(function, type):
        raise ConfigError(f"A tool must be a function, but {function!r} is a {type(function).__name__}.")
    if isinstance(core := _unwrapped(function), Tool):
        raise ConfigError(
            f"{core.name!r} is already a tool, and wrapping it would drop its options. Put @tool above other "
            "decorators, and make a partial of the plain function."
        )
    if not (isinstance(options.get("name") or "", str) and isinstance(options.get("description") or "", str)):
        raise ConfigError("@tool's name= and description= take text.")
    inner = _innermost(function)
    name = safe_name(options.get("name") or getattr(function, "__name__", None) or _name_of(inner))
    if (timeout := options.get("timeout")) is not None and not (is_number(timeout, whole=False) and timeout > 0):
        raise ConfigError(f"The tool {name!r} has timeout={timeout!r}. Give a number of seconds above 0.")
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise ConfigError(f"The tool {name!r} yields, but must return its result. Report progress with ctx.emit.")
    description, notes = _read_docstring(_docstring_of(function))
    signature = _Signature(name, function, notes)
    approval = options.get("requires_approval", False)
    return Tool(
        spec=ToolSpec(name, options.get("description", description), signature.schema),
        parse=signature.parse,
        invoke=signature.invoker(),
        requires_approval=_predicate(name, approval, signature) if callable(approval) else bool(approval),
        idempotent=options.get("idempotent", False),
        read_only=options.get("read_only", False),
        sequential=options.get("sequential", False),
        timeout=timeout,
        function=function,
    )


def as_tool(function: Function) -> Tool:
    return function if isinstance(function, Tool) else tool(function)


def is_async(function: Function) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(_innermost(function))


def _innermost(function: Function) -> Function:
    while isinstance(function, functools.partial):
        function = function.func
    return function if inspect.isroutine(function) or hasattr(function, "__wrapped__") else type(function).__call__


def _unwrapped(function: Function) -> Function:
    function = inspect.unwrap(function)
    return _unwrapped(function.func) if isinstance(function, functools.partial) else function


def _docstring_of(function: Function) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    inner = _innermost(function)  # a callable object may be described on its `__call__` or on its class
    return inspect.getdoc(inner if inner.__doc__ else function) or ""


def _name_of(function: Function) -> str:
    owner, _, name = function.__qualname__.rpartition(".")
    return owner.rpartition(".")[2] if name == "__call__" else name


def hint_of(function: Function, annotation: Any) -> Any:
    """Resolve one annotation, so that an unresolvable one elsewhere in the signature does no harm. Raises NameError."""
    inner = inspect.unwrap(_innermost(function))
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


def _read_docstring(text: str) -> tuple[str, dict[str, str]]:
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    notes = {p.arg_name: " ".join(p.description.split()) for p in parsed.params if p.description}
    return (parsed.description or "").strip() if notes else text, notes


class _Signature:
    def __init__(self, name: str, function: Function, notes: dict[str, str]) -> None:
        self.function = function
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
            hint = self._hint(parameter, where)
            if hint is Context or (typing.get_origin(hint) in _WRAPPERS and Context in typing.get_args(hint)):
                if self.context:
                    raise ConfigError(f"{where} is a second Context. Keep one.")
                self.context = key
                continue
            self.hints[key] = hint
            default = ... if parameter.default is parameter.empty else parameter.default
            texts = [item for item in getattr(hint, "__metadata__", ()) if isinstance(item, str)]
            parameters.append(Parameter(key, hint, default, texts[-1] if texts else notes.get(key)))
        try:
            self.schema, self._parse = compile_parameters(name, parameters)
        except Exception as error:  # pydantic's errors have no common base
            raise self._culprit(name, error) from error

    def _hint(self, parameter: inspect.Parameter, where: str) -> Any:
        if parameter.annotation is not parameter.empty:
            try:
                return hint_of(self.function, parameter.annotation)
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
            return self._parse(arguments)
        except ValueError as error:
            raise ToolError(f"Invalid arguments: {explain(error)}") from error

    def invoker(self) -> Callable[[Context, dict[str, Any]], Any]:
        def call(ctx: Context, arguments: dict[str, Any]) -> Any:
            named = {**arguments, self.context: ctx} if self.context else {**arguments}
            return self.function(*[named.pop(key) for key in self.positional], **named)

        async def call_async(ctx: Context, arguments: dict[str, Any]) -> Any:
            return await call(ctx, arguments)

        return call_async if is_async(self.function) else call


def _predicate(name: str, predicate: Function, signature: _Signature) -> Approval:
    parameters = inspect.signature(predicate).parameters.values()
    takes_all = any(p.kind is p.VAR_KEYWORD for p in parameters)
    wanted = [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    known = [*signature.hints, "ctx", "arguments", "args"]
    for parameter in parameters:
        if parameter.name in wanted and parameter.name not in known and parameter.default is parameter.empty:
            raise ConfigError(
                f"The approval predicate of {name!r} takes {parameter.name!r}, which the tool does not have."
                f"{suggestion(parameter.name, known[:-1])}"
            )

    def decide(ctx: Context, arguments: dict[str, Any]) -> Any:
        offered = {"ctx": ctx, "arguments": arguments, "args": arguments, **arguments}
        return predicate(**{**(arguments if takes_all else {}), **{k: offered[k] for k in wanted if k in offered}})

    return decide
