"""A model that tries others in turn."""

import logging
from typing import Any

from msgspec.structs import replace

from retinue.core.context import Context
from retinue.core.errors import ConfigError, ModelError
from retinue.core.hooks import invoke
from retinue.core.messages import FailedModel, ModelRequest, ModelResponse
from retinue.models.base import Deltas, Model
from retinue.models.calling import failure, get_reply
from retinue.models.choice import ModelChoice, as_model_choice
from retinue.models.resolve import resolve_model

_log = logging.getLogger("retinue")


class Fallback(Model):
    """Asks each model in order until one answers. Each uses up its own retries first.

    The reply names the model that answered, and lists those before it in `failed_models`. If any of the models is a
    function of `ctx`, the result is such a function too, which `model=` takes like any other.
    """

    def __new__(cls, *models: ModelChoice) -> Any:
        if all(isinstance(model, Model | str) for model in models):
            return super().__new__(cls)
        choices = _checked(models)

        async def choose(ctx: Context) -> Model:
            return cls(*[await _chosen(choice, ctx) for choice in choices])

        return choose

    def __init__(self, *models: ModelChoice) -> None:
        self.models = tuple(model for model in _checked(models) if isinstance(model, Model))
        self.wrapped = self.models
        # If the first model lacks these, `check` says so under that model's own class.
        self.name = str(getattr(self.models[0], "name", ""))
        self.provider = str(getattr(self.models[0], "provider", ""))

    def __repr__(self) -> str:
        return f"Fallback({', '.join(map(repr, self.models))})"

    async def complete(self, request: ModelRequest, deltas: Deltas | None) -> ModelResponse:
        failed: list[FailedModel] = []
        for model, following in zip(self.models, [*self.models[1:], None], strict=True):
            try:
                response = await get_reply(model, request, deltas)
                break
            except ModelError as error:
                failed.append(failure(model, error))
                if following is None:
                    message = f"Every model of the Fallback failed. {' Then '.join(f.message for f in failed)}"
                    raise ModelError(message, status=error.status, kind=error.kind) from error
                _log.warning("Falling back to %s:%s. %s", following.provider, following.name, error)
            if deltas is not None:
                deltas.reset()
        return replace(response, failed_models=(*failed, *response.failed_models))


def _checked(models: tuple[ModelChoice, ...]) -> list[ModelChoice]:
    if len(models) < 2 or not all(as_model_choice(model, "Fallback") is not None for model in models):
        raise ConfigError("Fallback takes two or more models: objects, 'provider:model' strings or functions of ctx.")
    return [resolve_model(model) if isinstance(model, str) else model for model in models]


async def _chosen(choice: ModelChoice, ctx: Context) -> Model | str:
    model = choice if isinstance(choice, Model | str) else await invoke(choice, ctx)
    if not isinstance(model, Model | str):
        raise ConfigError(
            f'A function in a Fallback must return a Model or "provider:model", not {type(model).__name__}.'
        )
    return model
