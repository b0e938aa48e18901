"""A stored exception, made again so that the code that caught it takes the same path on a replay."""

import contextlib
import types
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from retinue.core.objects import Unstorable
from retinue.core.values import freeze, thaw

_MOVED = {"retinue.engine.effects": "retinue.core.errors"}  # where format 1 had ToolTimeoutError
_SIMPLE = (str, int, float, bytes, type(None))
_QUALIFIED_NAME = "__qualname__"


def class_named(module: str, name: str, attributes: Any = None) -> type[Exception] | None:
    """The loaded class. Of several with one name, such as two models' `DoesNotExist`, `attributes` says which."""
    module = _MOVED.get(module, module)
    found = [kind for kind in _subclasses(Exception) if (kind.__module__, kind.__name__) == (module, name)]
    qualified = attributes[0].get(_QUALIFIED_NAME) if attributes else None
    return next((kind for kind in found if kind.__qualname__ == qualified), found[0] if found else None)


def _subclasses(base: type[Exception]) -> Iterator[type[Exception]]:
    yield base
    for child in reversed(base.__subclasses__()):
        yield from _subclasses(child)


def simple_attributes(error: BaseException | None) -> Any:
    """Frozen, or None. Dicts and objects are left out, as a request's headers may be among them."""
    if error is None:
        return None
    slots = [n for kind in type(error).__mro__ for n, d in vars(kind).items() if type(d) is types.MemberDescriptorType]
    found = {name: value for name in ("args", *slots) if (value := getattr(error, name, None)) is not None}
    found.update(vars(error))
    kept = {name: item for name, item in found.items() if name[0] != "_" and _is_simple(item)}
    if type(error).__qualname__ != type(error).__name__:
        kept[_QUALIFIED_NAME] = type(error).__qualname__
    if isinstance(error, ExceptionGroup):  # `except*` goes by what is in it
        kept["exceptions"] = [
            [type(inner).__module__, type(inner).__name__, str(inner), simple_attributes(inner)]
            for inner in error.exceptions
        ]
    with contextlib.suppress(Unstorable):
        return freeze(kept)


def _is_simple(value: object) -> bool:
    return all(isinstance(item, _SIMPLE) for item in (value if isinstance(value, list | tuple) else [value]))


def rebuild(kind: type[Exception], text: str, attributes: Any) -> Exception:
    """An exception of this class, or else of the nearest base that can be made. No constructor is called."""
    if hasattr(kind, "from_exception_data"):  # pydantic's, which can be made in no other way
        from pydantic_core import PydanticCustomError

        problem = {"type": PydanticCustomError("replayed", "{text}", {"text": text}), "input": None}
        made: Exception = kind.from_exception_data("a replay", [problem])
        return made
    for base in kind.__mro__:
        with contextlib.suppress(TypeError):
            if issubclass(base, Exception):
                return _filled(base, text, attributes)
    return Exception(text)


def _filled(kind: Any, text: str, attributes: Any) -> Exception:
    try:
        found = thaw(*attributes) if attributes else {}
    except (LookupError, ValueError):  # an enum's class may be gone
        found = {}
    found.pop(_QUALIFIED_NAME, None)
    error: Exception
    if issubclass(kind, ExceptionGroup) and "exceptions" in found:
        inner = [
            rebuild(class_named(module, name, kept) or Exception, said, kept)
            for module, name, said, kept in found["exceptions"]
        ]
        error = BaseExceptionGroup.__new__(kind, found["message"], inner)
    else:
        error = kind.__new__(kind)
    for name, value in {"args": (text,) if text else (), **found}.items():
        with contextlib.suppress(AttributeError):  # read-only
            object.__setattr__(error, name, value)  # as it may be frozen
    try:
        str(error)
    except Exception:  # it is worded from attributes that were not stored
        error = _filled(_plainly_worded(kind), text, attributes)
        object.__setattr__(error, "args", (text,))
    return error


@lru_cache(maxsize=128)
def _plainly_worded(kind: Any) -> type[Exception]:
    plain = {"__str__": Exception.__str__, "__repr__": Exception.__repr__, "__module__": kind.__module__}
    return type(kind.__name__, (kind,), plain)
