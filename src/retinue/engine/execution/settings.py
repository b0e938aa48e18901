"""What the engine is given: a member, and the rules of the runner that runs it."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol, TypeGuard

from msgspec import Struct

from retinue.core.context import Callee, Output
from retinue.core.errors import ConfigError
from retinue.core.hooks import HookChain, Hooks
from retinue.core.limits import ErrorPolicy
from retinue.core.quotas import QuotaRule
from retinue.engine.budget import Bounds
from retinue.engine.execution.plugins import Plugin
from retinue.models.base import Model
from retinue.models.choice import ModelChoice
from retinue.tools.toolset import Toolset


class Runnable(Callee[Output], Protocol[Output]):
    """A member, as the engine sees it. `retinue.Member` says what each of these means."""

    kind: str
    model: ModelChoice | None
    hooks: tuple[Hooks, ...]
    on_error: ErrorPolicy | None
    read_only: bool
    output_type: Any
    dependencies: Mapping[str, Any]
    toolsets: tuple[Toolset, ...]
    joins_conversations: bool
    history_needed: int | None
    _bounds: Bounds

    @property
    def members(self) -> Sequence["Runnable[Any]"]: ...
    def models_used(self) -> Sequence[ModelChoice | None]: ...
    async def act(self, ctx: Any, input: Any) -> Any: ...


def names_of(member: Callee[Any]) -> tuple[str, ...]:
    """The names under which its runs may have been stored."""
    return (member.name, *member.previous_names)


def is_member(value: object) -> TypeGuard[Runnable[Any]]:
    return hasattr(value, "_bounds")


class Models:
    """Turns a runner's model strings into models, once each."""

    def __init__(self) -> None:
        self._resolved: dict[str, Model] = {}

    def get(self, model: Model | str | None, owner: str) -> Model:
        model = model or os.environ.get("RETINUE_MODEL")
        if not model:
            raise ConfigError(
                f'{owner!r} has no model. Give it, a member above it or the runner a model="provider:model", or set '
                'RETINUE_MODEL. "local" needs no key.'
            )
        if not isinstance(model, str):
            return model
        if model not in self._resolved:
            from retinue.models.resolve import resolve_model

            self._resolved[model] = resolve_model(model)
        return self._resolved[model]


class Settings(Struct, frozen=True, kw_only=True):
    """A runner's rules."""

    models: Models
    model: ModelChoice | None
    hooks: HookChain
    dependencies: Mapping[str, Any]
    bounds: Bounds
    policy: ErrorPolicy | None
    in_doubt: str
    quota: QuotaRule | None = None
    plugins: Sequence[Callable[[], Plugin]] = ()
