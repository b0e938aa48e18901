"""What every call of a model gets, whichever class the model is of."""

from retinue.core.messages import ModelRequest, ModelResponse
from retinue.models.base import Deltas, Model


async def get_reply(model: Model, request: ModelRequest, deltas: Deltas | None) -> ModelResponse:
    return await model.complete(request, deltas)
