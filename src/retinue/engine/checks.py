"""Finds each member's model, and what is wrong with a definition, before any model is called."""

import os
from collections.abc import Iterator
from typing import Any

from retinue.core.errors import ConfigError
from retinue.engine.member import Member
from retinue.models.base import Model
from retinue.tools.toolset import Toolset


class Models:
    """Turns a runner's model strings into models, once each."""

    def __init__(self) -> None:
        self._resolved: dict[str, Model] = {}

    def get(self, model: Model | str | None, owner: str) -> Model:
        model = model or os.environ.get("RETINUE_MODEL")
        if not model:
            raise ConfigError(
                f'{owner} has no model. Give it, a member above it or the runner a model="provider:model", or set '
                'RETINUE_MODEL. "local" needs no key.'
            )
        if isinstance(model, str):
            if model not in self._resolved:
                from retinue.models.resolve import resolve_model

                self._resolved[model] = resolve_model(model)
            return self._resolved[model]
        return model


def check_tree(
    member: Member[Any], model: Model | str | None = None, models: Models | None = None, *, priced: bool = False
) -> None:
    """Raises ConfigError. `priced` says that a cost limit is in force above this member."""
    models, model = models or Models(), member.model or model
    priced = priced or member._bounds.get("cost") is not None
    for wanted in [*([model] if member._calls_model else []), *member._other_models()]:
        found = models.get(wanted, repr(member.name))
        found.check()
        if priced and not found._has_price():
            raise ConfigError(
                f"{member.name!r} is under a cost limit, but the price of {found.name!r} is not known. Give the model "
                "price=Price(input=..., output=...), or limit tokens instead."
            )
    for inner in member.members:
        check_tree(inner, model, models, priced=priced)


def walk(member: Member[Any]) -> Iterator[Member[Any]]:
    yield member
    for inner in member.members:
        yield from walk(inner)


def toolsets_sharing_dependencies(member: Member[Any]) -> dict[Toolset, None]:
    """The toolsets at or beneath a member, down to any member that has dependencies of its own."""
    found = dict.fromkeys(member._toolsets)
    for inner in member.members:
        if not inner.dependencies:
            found.update(toolsets_sharing_dependencies(inner))
    return found
