"""Plain functions as tools: the signature gives the schema, and the docstring the descriptions."""

import dataclasses
import functools
import inspect
import types
import weakref
from collections.abc import Callable
from types import FunctionType
from typing import Unpack, overload

from retinue.core.errors import ConfigError
from retinue.core.messages import ToolSpec
from retinue.tools.base import Tool, safe_name
from retinue.tools.docstrings import read_docstring
from retinue.tools.options import ToolOptions, check_option_names, tool_fields
from retinue.tools.signature import Function, Signature, innermost

# A toolset may return the same functions before every model call. With each is what it was read from.
_read: weakref.WeakKeyDictionary[Function, tuple[object, ToolSpec, Signature]] = weakref.WeakKeyDictionary()


@overload
def tool(function: Function, /, **options: Unpack[ToolOptions]) -> Tool: ...
@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Function], Tool]: ...
def tool(function: Function | None = None, /, **options: Unpack[ToolOptions]) -> Tool | Callable[[Function], Tool]:
    """Make a function or a method a tool, as `@tool` or `@tool(...)`.

    `requires_approval` may be a predicate, which takes any of the tool's parameters by name, `ctx`, or `arguments`
    for all of them as a dict. An `idempotent` or `read_only` tool is run again without asking after a crash.
    `approvers` names the roles that may approve a call, and an approval that nobody gives before it `expires` is
    denied. `previous_names` lets open runs survive a rename.
    """
    check_option_names("@tool", options)
    if function is None:
        return lambda function: tool(function, **options)
    if isinstance(function, classmethod):
        return _method_tool(function.__func__, options, of_class=True)
    if isinstance(function, staticmethod):
        function = function.__func__
    if _is_method(function):
        return _method_tool(function, options, of_class=False)
    return _assemble(function, *_describe(function, options), options)


def as_tool(function: Function) -> Tool:
    """A tool as it is, or a plain function as a tool. A function that was seen before is not read again."""
    plain = function.__func__ if isinstance(function, types.MethodType) else function
    if isinstance(plain, Tool):
        found = plain if plain is function else plain.__get__(function.__self__)  # type: ignore[attr-defined]
        if found.bind:
            raise ConfigError(f"The tool {found.name!r} is a method, and needs an object, as in tools=[shop.refund].")
        return found
    if not isinstance(plain, types.FunctionType):
        return _assemble(function, *_describe(function, {}), {})
    source = (plain is function, plain.__name__, plain.__doc__, id(plain.__defaults__), {**plain.__annotations__})
    if (known := _read.get(plain)) is None or known[0] != source:
        known = _read[plain] = (source, *_describe(function, {}))
    return _assemble(function, known[1], known[2], {})


def _describe(function: Function, options: ToolOptions) -> tuple[ToolSpec, Signature]:
    if not callable(function) or isinstance(function, type):
        raise ConfigError(f"A tool must be a function, but {function!r} is a {type(function).__name__}.")
    if isinstance(core := _unwrapped(function), Tool):
        raise ConfigError(
            f"{core.name!r} is already a tool, and wrapping it would drop its options. Put @tool above other "
            "decorators, and make a partial of the plain function."
        )
    inner = innermost(function)
    name = safe_name(options.get("name") or getattr(function, "__name__", None) or _name_of(inner))
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise ConfigError(f"The tool {name!r} yields, but must return its result. Report progress with ctx.emit.")
    description, notes = read_docstring(_docstring_of(function))
    signature = Signature(name, function, notes)
    return ToolSpec(name, options.get("description", description), signature.schema), signature


def _assemble(function: Function, spec: ToolSpec, signature: Signature, options: ToolOptions) -> Tool:
    fields = tool_fields(spec.name, options, signature.hints) if options else {}
    invoke = signature.invoker(function, is_async(function))
    return Tool(spec=spec, parse=signature.parse, invoke=invoke, function=function, **fields)


def _is_method(function: Function) -> bool:
    """Whether this is a function in a class's body, which has no object yet."""
    if not isinstance(function, types.FunctionType):
        return False
    owner = function.__qualname__.rpartition(".")[0]
    first = next(iter(inspect.signature(function).parameters), None)
    return first in ("self", "cls") and bool(owner) and not owner.endswith("<locals>")


def _method_tool(function: Function, options: ToolOptions, *, of_class: bool) -> Tool:
    spec, signature = _describe(types.MethodType(function, object()), options)

    def bind(instance: object, owner: type | None) -> Tool | None:
        target = owner if of_class else instance
        return None if target is None else _assemble(types.MethodType(function, target), spec, signature, options)

    return dataclasses.replace(_assemble(function, spec, signature, options), bind=bind)


def is_async(function: Function) -> bool:
    if type(function) is FunctionType and function.__code__.co_flags & inspect.CO_COROUTINE:
        return True  # the usual case, and asked at every call
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(innermost(function))


def _unwrapped(function: Function) -> Function:
    function = inspect.unwrap(function)
    return _unwrapped(function.func) if isinstance(function, functools.partial) else function


def _docstring_of(function: Function) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    inner = innermost(function)  # a callable object may be described on its `__call__` or on its class
    return inspect.getdoc(inner if inner.__doc__ else function) or ""


def _name_of(function: Function) -> str:
    owner, _, name = function.__qualname__.rpartition(".")
    return owner.rpartition(".")[2] if name == "__call__" else name
