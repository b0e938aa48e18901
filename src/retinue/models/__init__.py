"""The models that members run on."""

from importlib import import_module
from typing import TYPE_CHECKING

from retinue.core.prices import Price
from retinue.models.base import Model

if TYPE_CHECKING:
    from retinue.models.apis import Anthropic, Gemini, OpenAIChat, OpenAIResponses
    from retinue.models.fallback import Fallback
    from retinue.models.local import Local

__all__ = ["Anthropic", "Fallback", "Gemini", "Local", "Model", "OpenAIChat", "OpenAIResponses", "Price"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = {"Fallback": "fallback", "Local": "local"}.get(name, "apis")
        value = globals()[name] = getattr(import_module(f"{__name__}.{module}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
