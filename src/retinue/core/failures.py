"""A failure as data, so that it can be stored, and raised again on a replay without pickling."""

import os
import traceback
from typing import Any

from msgspec import Struct

from retinue.core.causes import class_named, rebuild
from retinue.core.errors import LimitError, ModelError, RunError, StuckError

_MOST_CAUSES = _MOST_FRAMES = 5
_LONGEST_DETAIL = 500
# Their frames are the same in every traceback, and would crowd out the user's.
_MACHINERY = ("retinue.core.", "retinue.engine.", "retinue.members.", "retinue.models.", "retinue.tools.", "asyncio.")


class Cause(Struct, frozen=True, omit_defaults=True):
    """One exception of a chain. `frames` are like "ledger.py:12 in post", and the last is where it was raised."""

    type: str
    detail: str = ""
    frames: tuple[str, ...] = ()


class Failure(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Where a run failed and why. `type` and `detail` are the original exception's class name and text.

    `causes` holds that exception, then the one that it was raised from, and so on.
    """

    path: tuple[str, ...]
    message: str
    type: str
    detail: str = ""
    module: str = ""
    status: int | None = None
    kind: str | None = None
    causes: tuple[Cause, ...] = ()
    _in_tool_hook: bool = False
    _retried_under: int | None = None  # the depth of the member whose policy's retries it has used up

    def __str__(self) -> str:
        return f"{' > '.join(self.path)}: {self.message}"


def describe(error: BaseException) -> str:
    text = str(error)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def failure_of(error: RunError) -> Failure:
    cause = error if isinstance(error, LimitError | StuckError) or error.__cause__ is None else error.__cause__
    plain = len(cause.args) == 1 and isinstance(cause.args[0], str)
    return Failure(
        path=error.path,
        message=error.args[0],
        type=type(cause).__name__,
        detail="" if cause is error else cause.args[0] if plain else str(cause),
        module=type(cause).__module__,
        status=cause.status if isinstance(cause, ModelError) else None,
        kind=cause.kind if isinstance(cause, ModelError) else None,
        causes=error._causes or _chain(None if cause is error else cause),
        _in_tool_hook=error._in_tool_hook,
        _retried_under=error._retried_under,
    )


def _chain(error: BaseException | None) -> tuple[Cause, ...]:
    causes: list[Cause] = []
    while error is not None and len(causes) < _MOST_CAUSES:
        frames = [
            f"{os.path.basename(frame.f_code.co_filename)}:{line} in {frame.f_code.co_name}"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if not str(frame.f_globals.get("__name__")).startswith(_MACHINERY)
        ]
        causes.append(Cause(type(error).__name__, _text_of(error)[:_LONGEST_DETAIL], tuple(frames[-_MOST_FRAMES:])))
        if isinstance(error, ModelError):
            break  # its own text has been cleared of keys, and that of a transport's error has not
        error = error.__cause__ if error.__suppress_context__ else error.__context__
    return tuple(causes)


def _text_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:  # a broken `__str__` deep in the chain must not lose the failure
        return ""


def error_of(failure: Failure, run_id: str, attributes: Any = None) -> RunError:
    """The error that `failure` describes. Its cause has the original's class, if that is loaded, and its text."""
    kind = class_named(failure.module, failure.type, attributes)
    if kind is not None and issubclass(kind, RunError) and not failure.detail:
        error = kind(failure.message, path=failure.path, run_id=run_id)
    else:
        error = RunError(failure.message, path=failure.path, run_id=run_id)
        cause = rebuild(kind, failure.detail, attributes) if kind else RuntimeError(f"{failure.type}: {failure.detail}")
        if isinstance(cause, ModelError):
            vars(cause).update(status=failure.status, kind=failure.kind)
        error.__cause__ = cause
    error._in_tool_hook, error._retried_under = failure._in_tool_hook, failure._retried_under
    error._causes = failure.causes  # the exception that was made here has no traceback
    return error
