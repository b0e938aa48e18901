"""The contract of a model. Subclass `Model` to run agents on anything that can answer a request."""

import inspect
from collections.abc import Sequence
from typing import Protocol

from retinue.core.errors import ConfigError
from retinue.core.messages import ModelRequest, ModelResponse
from retinue.core.prices import Price, listed_cost


class Deltas(Protocol):
    """Takes the pieces of a reply as they arrive, and shows them to whoever is reading the run's stream."""

    def text(self, text: str) -> None:
        """Show the next piece of the answer."""

    def reasoning(self, text: str) -> None:
        """Show the next piece of the model's reasoning."""

    def reset(self) -> None:
        """Tell readers to drop the pieces so far, because the reply is starting over. A retry does this for you."""

    async def drain(self) -> None:
        """Wait for a slow reader to catch up. Call it after each read from the network."""


class Model:
    """A language model. A subclass sets `provider` and `name`, and writes `complete`.

    Retinue does the rest for every model: it counts the calls, works out their cost, applies limits, retries passing
    failures and stores the replies. One object serves any number of runs, threads and event loops at once, so keep
    nothing about a single call on it.
    """

    provider: str
    """Who serves the model, such as "openai"."""
    name: str
    """What the provider calls the model."""
    price: Price | None = None
    """What its tokens cost. With None, `provider` and `name` are looked up in the table of listed prices."""
    retries: int = 2
    """How many more times `complete` is called after a passing failure."""
    wrapped: Sequence["Model"] = ()
    """The models that this one calls with `get_reply`. They are checked with it, and a cost limit uses their prices."""

    async def complete(self, request: ModelRequest, deltas: Deltas | None) -> ModelResponse:
        """Make one attempt at answering `request`, and return the whole reply with the tokens that it used.

        `deltas` is None unless someone is reading the stream. Giving it pieces is optional.

        Raise `ModelError` if the attempt fails: its `kind` decides whether there is another. Return a reply that was
        cut short or refused, with that `finish_reason`, so that it is paid for and hooks see it.
        """
        raise _no_complete(self)

    def check(self) -> None:
        """Raise `ConfigError` if a call could not work, as with a missing key. Runs call this before they start.

        An override should be quick, and should call `super().check()`.
        """
        owner = type(self).__name__
        for attribute, example in ("provider", "acme"), ("name", "large"):
            if not isinstance(getattr(self, attribute, None), str):
                raise ConfigError(f"The model class {owner} must set `{attribute}` to text, such as {example!r}.")
        if type(self).complete is Model.complete:
            raise _no_complete(self)
        if inspect.isasyncgenfunction(self.complete):
            raise ConfigError(f"{owner}.complete must not yield. Give pieces to `deltas`, and return a ModelResponse.")
        if not isinstance(self.price, Price | None):
            raise ConfigError(f"{owner}.price must be Price(input=..., output=...) or None.")
        if type(self.retries) is not int or self.retries < 0:
            raise ConfigError(f"{owner}.retries must be a whole number, 0 or more.")
        if not isinstance(self.wrapped, Sequence) or not all(isinstance(model, Model) for model in self.wrapped):
            raise ConfigError(f"{owner}.wrapped must be a list of Model objects.")
        for model in self.wrapped:
            model.check()

    def _has_price(self) -> bool:
        if self.price is not None:
            return True
        if self.wrapped:
            return all(model._has_price() for model in self.wrapped)
        return listed_cost(self.provider, self.name, 1, 1, 0, 0) is not None


def _no_complete(model: Model) -> ConfigError:
    return ConfigError(
        f"The model class {type(model).__name__} must define `async def complete(self, request, deltas)`, which "
        "returns a ModelResponse."
    )
