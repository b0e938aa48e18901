"""The models that members run on."""

from typing import TYPE_CHECKING

from retinue.core.lazy import lazy_exports
from retinue.core.messages import Citation, Reasoning
from retinue.core.prices import Price
from retinue.models.base import Deltas, Model
from retinue.models.calling import get_reply

if TYPE_CHECKING:
    from retinue.models.apis import Anthropic, Gemini, OpenAIChat, OpenAIResponses
    from retinue.models.clouds.bedrock import Bedrock
    from retinue.models.clouds.vertex import Vertex
    from retinue.models.fallback import Fallback
    from retinue.models.local import Local
else:
    __getattr__, __dir__ = lazy_exports(
        globals(),
        {
            "retinue.models.apis": "Anthropic Gemini OpenAIChat OpenAIResponses",
            "retinue.models.clouds.bedrock": "Bedrock",
            "retinue.models.clouds.vertex": "Vertex",
            "retinue.models.fallback": "Fallback",
            "retinue.models.local": "Local",
        },
    )

__all__ = [
    "Anthropic",
    "Bedrock",
    "Citation",
    "Deltas",
    "Fallback",
    "Gemini",
    "Local",
    "Model",
    "OpenAIChat",
    "OpenAIResponses",
    "Price",
    "Reasoning",
    "Vertex",
    "get_reply",
]
