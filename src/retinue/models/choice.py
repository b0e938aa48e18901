"""What `model=` takes."""

from collections.abc import Awaitable, Callable

from retinue.core.context import Context
from retinue.core.errors import ConfigError
from retinue.core.hooks import can_take
from retinue.models.base import Model

ModelChoice = Model | str | Callable[[Context], Model | str | Awaitable[Model | str]]


def as_model_choice(model: ModelChoice | None, owner: str) -> ModelChoice | None:
    if model is None or isinstance(model, Model | str) or (not isinstance(model, type) and can_take(model, 1)):
        return model
    raise ConfigError(
        f'{owner}: model= takes "provider:model", an object from retinue.models or a function of ctx, not {model!r}.'
    )
