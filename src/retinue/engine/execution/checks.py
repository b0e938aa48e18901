"""Finds what is wrong with a member's definition before any model is called."""

from collections.abc import Iterator
from typing import Any

from retinue.core.errors import ConfigError
from retinue.engine.execution.settings import Models, Runnable
from retinue.models.base import Model
from retinue.models.choice import ModelChoice


def check_tree(
    member: Runnable[Any], model: ModelChoice | None = None, models: Models | None = None, *, priced: bool = False
) -> None:
    """Raises ConfigError. `priced` says that a cost limit is in force above this member."""
    models, model = models or Models(), member.model or model
    priced = priced or member._bounds.get("cost") is not None
    for wanted in member.models_used():
        if isinstance(choice := wanted or model, Model | str | None):  # a function's model is checked when it is known
            check_model(models.get(choice, member.name), member.name, priced=priced)
    for inner in member.members:
        check_tree(inner, model, models, priced=priced)


def check_model(model: Model, owner: str, *, priced: bool) -> None:
    model.check()
    if priced and not model._has_price():
        raise ConfigError(
            f"{owner!r} is under a cost limit, but the price of {model.name!r} is not known. Give the model "
            "price=Price(input=..., output=...), or limit tokens instead."
        )


def walk(member: Runnable[Any]) -> Iterator[Runnable[Any]]:
    yield member
    for inner in member.members:
        yield from walk(inner)
