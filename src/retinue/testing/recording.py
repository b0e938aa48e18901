"""A stored run as a source of answers, and a runner's twin that works in memory."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable
from typing import Any

from retinue.core.messages import ModelRequest, ModelResponse
from retinue.engine.activity import Activity
from retinue.engine.checks import Models
from retinue.engine.host import Host
from retinue.engine.order import without_branches
from retinue.engine.past import Index, Past
from retinue.engine.runner import Runner
from retinue.engine.scope import Scope
from retinue.engine.state import current_writer
from retinue.models.base import Deltas, Model
from retinue.stores.base import Store

# A step's segments from the root down. Unlike a run's id, it is the same in every run of the same code.
Address = tuple[str, ...]
Intercept = Callable[[Activity, Callable[[], Awaitable[Any]]], Awaitable[Any]]

_CANCEL_SECONDS = 5


def address_of(activity: Activity) -> Address:
    segments: list[str] = []
    while activity.parent:
        key = activity.called_as if isinstance(activity, Scope) else activity.key
        segments.append(without_branches(key.rpartition("/")[2]))
        activity = activity.parent
    return tuple(reversed(segments))


def addresses(index: Index) -> dict[Address, Past]:
    found: dict[Address, Past] = {(): index.root}
    for address, past in (stack := list(found.items())):
        for segment, child in past.children.items():
            found[inner := (*address, without_branches(segment))] = child
            stack.append((inner, child))
    return found


async def until_cancelled() -> None:
    """For a call that was cancelled when it was recorded, and should be again."""
    await asyncio.sleep(_CANCEL_SECONDS)


class StandIn(Models, Model):
    """Takes the place of every model."""

    name = provider = "recorded"

    def __init__(self, answer: Callable[[Activity, ModelRequest], Awaitable[ModelResponse]]) -> None:
        self._answer = answer

    def get(self, model: Model | str | None, owner: str) -> Model:
        return self

    def _has_price(self) -> bool:
        return True

    async def complete(self, request: ModelRequest, sink: Deltas | None) -> ModelResponse:
        return await self._answer(current_writer.get(), request)


def twin(
    runner: Runner[Any],
    store: Store,
    models: Models | None,
    intercept: Intercept,
    guide: Callable[[Activity], Past | None] | None = None,
) -> Runner[Any]:
    """A runner with the same member and rules, and nothing else in common."""
    settings = runner._host.settings
    settings = dataclasses.replace(
        settings, models=models or settings.models, intercept=intercept, guide=guide, in_doubt="pause"
    )
    other: Runner[Any] = Runner()
    other._host = Host(runner._host.require_member(), settings, store, None)
    return other
