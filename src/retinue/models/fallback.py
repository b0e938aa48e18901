"""A model that tries others in turn."""

import logging

from msgspec.structs import replace

from retinue.core.errors import ConfigError, ModelError
from retinue.core.messages import FailedModel, ModelRequest, ModelResponse
from retinue.models.base import Deltas, Model
from retinue.models.calling import get_reply
from retinue.models.resolve import resolve_model

_log = logging.getLogger("retinue")


class Fallback(Model):
    """Asks each model in order until one answers. Each uses up its own retries first.

    The reply names the model that answered, and lists those before it in `failed_models`.
    """

    def __init__(self, *models: Model | str) -> None:
        if len(models) < 2 or not all(isinstance(model, Model | str) for model in models):
            raise ConfigError("Fallback takes two or more models, each an object or a 'provider:model' string.")
        self.models = tuple(resolve_model(model) if isinstance(model, str) else model for model in models)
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
                failed.append(FailedModel(model.provider, model.name, error.kind, str(error), error.status))
                if following is None:
                    message = f"Every model of the Fallback failed. {' Then '.join(f.message for f in failed)}"
                    raise ModelError(message, status=error.status, kind=error.kind) from error
                _log.warning("Falling back to %s:%s. %s", following.provider, following.name, error)
            if deltas is not None:
                deltas.reset()
        return replace(response, failed_models=(*failed, *response.failed_models))
