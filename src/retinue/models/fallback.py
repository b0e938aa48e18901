"""A model that tries others in turn."""

import logging

from retinue.core.errors import ConfigError, ModelError
from retinue.core.messages import ModelRequest, ModelResponse
from retinue.models.base import Deltas, Model
from retinue.models.resolve import resolve_model

_log = logging.getLogger("retinue")


class Fallback(Model):
    """Asks each model in order until one answers. Each uses up its own retries first."""

    def __init__(self, *models: Model | str) -> None:
        if len(models) < 2 or not all(isinstance(model, Model | str) for model in models):
            raise ConfigError("Fallback takes two or more models, each an object or a 'provider:model' string.")
        self.models = tuple(resolve_model(model) if isinstance(model, str) else model for model in models)
        self.name = self.models[0].name
        self.provider = self.models[0].provider

    def __repr__(self) -> str:
        return f"Fallback({', '.join(map(repr, self.models))})"

    def check(self) -> None:
        for model in self.models:
            model.check()

    def _has_price(self) -> bool:
        return all(model._has_price() for model in self.models)

    async def complete(self, request: ModelRequest, sink: Deltas | None) -> ModelResponse:
        earlier: list[str] = []
        for model, following in zip(self.models, self.models[1:], strict=False):
            try:
                return await model.complete(request, sink)
            except ModelError as error:
                _log.warning("Falling back to %s:%s. %s", following.provider, following.name, error)
                earlier.append(str(error))
            if sink is not None:
                sink.reset()
        try:
            return await self.models[-1].complete(request, sink)
        except ModelError as error:
            message = f"Every model of the Fallback failed. {' Then '.join([*earlier, str(error)])}"
            raise ModelError(message, status=error.status, kind=error.kind) from error
