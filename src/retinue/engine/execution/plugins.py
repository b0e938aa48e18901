"""The seam through which other packages take part in a run: tracing, the testing kit, forks and workers."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol

from retinue.core.events import Event, InputAnsweredEvent
from retinue.core.messages import ModelRequest
from retinue.core.pauses import Request
from retinue.engine.replay.index import RecordedStep
from retinue.models.base import Model
from retinue.stores.base import Store
from retinue.stores.keys import Key


class Plugin:
    """Each attempt makes its own, from the factories that its runner has and from those in `installed`."""

    model: Model | None = None  # stands in for every member's model
    db: Store | None = None  # is `ctx.db`, in place of the store that has the journal
    replays_only = False  # the attempt stops where its replay ends, and does nothing new

    def observe(self, event: Event, request: ModelRequest | None) -> None:
        """See an event. Unlike a subscriber, this runs at once and in the context of the event's step."""

    async def call_function(self, step: Any, call: Callable[[], Awaitable[Any]]) -> Any:
        """Stand between a step and the function of its tool or its `ctx.step`."""
        return await call()

    def answer(self, step: Any, request: Request) -> InputAnsweredEvent | None:
        """An answer to give a request at once. Its `value` is a live object."""
        return None

    def order_of(self, step: Any) -> RecordedStep | None:
        """Another run's record of this workflow, if its steps are to keep that run's order."""
        return None


installed: list[Callable[[], Plugin]] = []  # for every runner in the process


class Workers(Protocol):
    """Runs background runs on other machines."""

    async def _dispatch(self, run: Key, epoch: int, member: str, *, again: bool = False) -> None: ...
    async def _close(self) -> None: ...
