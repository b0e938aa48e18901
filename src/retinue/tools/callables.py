"""What the function of a step or a workflow says about itself: its name, its arguments and its types."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from retinue.core.classes import remember
from retinue.core.validation import adapter
from retinue.tools.base import Tool
from retinue.tools.signature import hint_of

_UNTYPED = (None, Any, object, str, inspect.Signature.empty)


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


def function_name(function: Callable[..., Any]) -> str:
    function = unbound(function)[0]
    return getattr(function, "__name__", type(function).__name__)


def declared_type(function: Callable[..., Any], annotation: Any) -> Any:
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
