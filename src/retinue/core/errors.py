"""The exceptions that Retinue raises."""

from collections.abc import Iterable
from typing import Any, Literal

ModelErrorKind = Literal[
    "authentication",
    "bad_request",
    "connection",
    "context_window",
    "overloaded",
    "protocol",
    "rate_limit",
    "refusal",
    "server",
    "timeout",
    "too_large",
    "truncated",
]
_PASSING = "connection", "overloaded", "rate_limit", "server", "timeout"


class RetinueError(Exception):
    """The base of every error that Retinue raises."""


class ConfigError(RetinueError):
    """A definition or an argument is wrong. The message says how to mend it."""


class RunError(RetinueError):
    """A run failed. `path` names the member that failed, and `__cause__` is the original exception."""

    _in_tool_hook = False
    _retried_under: int | None = None
    _causes: tuple[Any, ...] = ()  # those of the stored failure that this was made from

    def __init__(self, message: str, *, path: tuple[str, ...] = (), run_id: str = "") -> None:
        super().__init__(message)
        self.path = path
        self.run_id = run_id

    def __str__(self) -> str:
        return f"{' > '.join(self.path)}: {self.args[0]}" if self.path else str(self.args[0])


class LimitError(RunError):
    """A run reached one of its limits."""


class StuckError(RunError):
    """A run went round in circles."""


class ModelError(RetinueError):
    """A model call failed. `status` is the HTTP status, where there was one.

    The kinds "connection", "overloaded", "rate_limit", "server" and "timeout" tend to pass, so they are retried, unless
    `retryable` says otherwise. `retry_after` is how many seconds the provider asked you to wait.
    """

    # Defaults on the class, as a stored error is rebuilt without its constructor.
    retryable = False
    retry_after: float | None = None
    attempts = 1
    _given_up_at = float("-inf")

    def __init__(
        self,
        message: str,
        *,
        status: int | None = None,
        kind: ModelErrorKind = "server",
        retryable: bool | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.kind = kind
        self.retryable = kind in _PASSING if retryable is None else retryable
        self.retry_after = None if retry_after is None else float(retry_after)

    def __str__(self) -> str:
        return super().__str__() + (f" (Gave up after {self.attempts} attempts.)" if self.attempts > 1 else "")


class ToolError(RetinueError):
    """Raised by a tool to tell the model what to correct. It does not fail the run."""


class OutcomeUnknownError(RetinueError):
    """A call failed and may still have taken effect, so it is in doubt and is not simply retried."""


class ToolTimeoutError(OutcomeUnknownError, TimeoutError):
    """A tool outlasted its timeout."""


class BusyError(RetinueError):
    """The run is alive elsewhere, or the session is waiting for an answer."""


class NotFoundError(RetinueError):
    """There is no such run or session, or it belongs to another user."""


class ForbiddenError(RetinueError):
    """The caller can see the run, but may not do this to it, such as approve their own request."""


class ReplayError(RetinueError):
    """The code no longer matches the run's journal."""


class PausedError(RetinueError):
    """The run has no output yet, because it is waiting for an answer."""


class StoreError(RetinueError):
    """The journal cannot be read or written."""


OVERFLOWS = ("context_window", "too_large")


def is_overflow(error: RunError) -> bool:
    """Whether a model refused its request as too long."""
    return isinstance(error.__cause__, ModelError) and error.__cause__.kind in OVERFLOWS


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error about a name that is not among `choices`."""
    import difflib

    choices = list(choices)
    if close := difflib.get_close_matches(word, choices, n=1):
        return f" Did you mean {close[0]!r}?"
    return f" Choose from: {', '.join(map(repr, choices))}." if choices else ""


def missing_extra(extra: str, feature: str) -> ConfigError:
    return ConfigError(f"{feature} needs the '{extra}' extra. In Retinue's folder, run: pip install \".[{extra}]\"")
