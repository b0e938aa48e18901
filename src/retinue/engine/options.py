"""The keyword arguments that several calls share, and their checks."""

import inspect
import time
from collections.abc import Callable, Iterable, Mapping
from datetime import date, timedelta
from typing import Any, Literal, TypedDict

from retinue.core.callers import Caller
from retinue.core.errors import ConfigError, suggestion
from retinue.core.hooks import Hooks
from retinue.core.limits import Action, ErrorPolicy, Limits, is_number
from retinue.models.choice import ModelChoice
from retinue.stores.open import Database
from retinue.stores.rows import Feedback

MAX_ID = 256
MAX_COMMENT = 10_000
MAX_TENANT = 128  # so that it fits an index of PostgreSQL's, whatever its characters


class AttemptOptions(TypedDict, total=False):
    tenant: str | None
    user_id: str | None
    dependencies: Mapping[str, Any] | None
    limits: Limits | None
    member_events: bool


class GivenOptions(AttemptOptions, total=False):
    state: Mapping[str, Any] | None
    frontend: Mapping[str, Any] | None


class ForkOptions(AttemptOptions, total=False):
    tools: Literal["live", "recorded"] | None


class ResumeOptions(GivenOptions, total=False):
    answers: Mapping[str, Any] | None
    by: Caller | None


class RunOptions(GivenOptions, total=False):
    session_id: str | None
    run_id: str | None
    metadata: Mapping[str, Any] | None
    on_error: Action | ErrorPolicy | None
    supersede: bool
    reply: bool


class ScheduleOptions(TypedDict, total=False):
    tenant: str | None
    user_id: str | None
    session_id: str | None
    metadata: Mapping[str, Any] | None
    limits: Limits | None


class OneOffOptions(RunOptions, total=False):
    db: Database
    model: ModelChoice | None
    hooks: Iterable[Hooks]
    in_doubt: Literal["pause", "report"]


class UsageOptions(TypedDict, total=False):
    tenant: str | None
    all_tenants: bool
    user_id: str | None
    since: date | timedelta | float | None
    until: date | timedelta | float | None
    trial: str | None


def refuse_unknown(owner: str, options: Mapping[str, Any], known: type, also: Callable[..., Any] | None = None) -> None:
    for name in options:
        if name not in known.__annotations__:
            named = (
                [p.name for p in inspect.signature(also).parameters.values() if p.kind is p.KEYWORD_ONLY]
                if also
                else []
            )
            raise ConfigError(f"{owner} takes no {name}=.{suggestion(name, [*named, *known.__annotations__])}")


def as_dependencies(dependencies: object) -> dict[str, Any]:
    if dependencies is None:
        return {}
    if not isinstance(dependencies, Mapping) or not all(isinstance(name, str) for name in dependencies):
        raise ConfigError("dependencies= takes a dict whose keys are text.")
    return dict(dependencies)


def as_id(name: str, value: object) -> str | None:
    if value is not None and not (isinstance(value, str) and 0 < len(value) <= MAX_ID):
        raise ConfigError(f"{name}= takes text of 1 to {MAX_ID} characters, not {value!r:.80}.")
    return value


def as_tenant(value: object) -> str | None:
    if value is not None and not (isinstance(value, str) and 0 < len(value) <= MAX_TENANT):
        raise ConfigError(f"tenant= takes text of 1 to {MAX_TENANT} characters, not {value!r:.80}.")
    return value


def as_caller(value: object) -> Caller:
    if not isinstance(value, Caller):
        raise ConfigError(f"Say who is acting with Caller(user_id, tenant=..., roles=[...]), not {value!r:.40}.")
    return value


def as_signal_name(name: object) -> str:
    if not (isinstance(name, str) and 0 < len(name) <= MAX_ID):
        raise ConfigError(f"A signal's name is text of 1 to {MAX_ID} characters, not {name!r:.80}.")
    return name


def as_message(text: Any) -> str:
    if not isinstance(text, str) or not text.strip():
        raise ConfigError(f"A message is text that is not empty, not {text!r:.80}.")
    return text


def as_score(name: str, value: Any) -> float | None:
    if value is not None and not ((isinstance(value, bool) or is_number(value, whole=False)) and value <= 1):
        raise ConfigError(f"{name}= takes a number from 0 to 1, not {value!r:.40}.")
    return None if value is None else float(value)


def as_feedback(score: object, comment: object, by: str | None) -> Feedback:
    if not isinstance(comment, str | None) or len(comment or "") > MAX_COMMENT:
        raise ConfigError(f"comment= takes text of at most {MAX_COMMENT:,} characters.")
    if score is None and not (comment and comment.strip()):
        raise ConfigError("Feedback needs a score from 0 to 1, a comment, or both.")
    return Feedback(score=as_score("score", score), comment=comment or None, by=by, time=time.time())


def check_count(name: str, value: object) -> None:
    if not (isinstance(value, int) and is_number(value) and value < 2**62):
        raise ConfigError(f"{name}= takes a whole number of at least 0, not {value!r:.40}.")
