"""What the engine needs from a model."""

from abc import ABC, abstractmethod
from typing import Protocol

from retinue.core.messages import ModelRequest, ModelResponse
from retinue.core.prices import Price, listed_cost


class Deltas(Protocol):
    """Takes a reply's pieces as they arrive."""

    def text(self, text: str) -> None: ...

    def reasoning(self, text: str) -> None: ...

    def reset(self) -> None:
        """The reply is starting over. Does nothing if no piece has been given since the last reset."""

    async def drain(self) -> None:
        """Wait for a slow reader. Call it after each read from the network."""


class Model(ABC):
    """A language model. One object serves any number of runs, threads and event loops."""

    name: str
    provider: str
    price: Price | None = None

    def check(self) -> None:  # noqa: B027
        """Raise ConfigError if a call could not work, as with a missing key. Does no I/O to speak of."""

    def _has_price(self) -> bool:
        return self.price is not None or listed_cost(self.provider, self.name, 1, 1, 0, 0) is not None

    @abstractmethod
    async def complete(self, request: ModelRequest, sink: Deltas | None) -> ModelResponse:
        """Make one call, streaming on the wire if there is a `sink`. Raises ModelError.

        The reply's usage has been through `billed`. A reply that was cut short or refused is returned, with its
        `finish_reason`; the engine turns that into an error once the hooks have seen it.
        """
