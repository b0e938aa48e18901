"""What `replay` and `crash_test` share: finding a step in another run, and a runner's twin that works in memory."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec.structs import replace

from retinue.core.context import current_step
from retinue.core.messages import ModelRequest, ModelResponse
from retinue.engine.execution.plugins import Plugin
from retinue.engine.format.keys import without_branches
from retinue.engine.replay.index import Index, RecordedStep
from retinue.engine.runner import Runner, service_of
from retinue.engine.service.service import RunService
from retinue.engine.steps.step import Step
from retinue.models.base import Deltas, Model
from retinue.stores.base import Store

# A step's segments from the root down. Unlike a run's id, it is the same in every run of the same code.
Address = tuple[str, ...]

_CANCEL_SECONDS = 5


def address_of(step: Step) -> Address:
    segments: list[str] = []
    while step.parent:
        key = step.key or step.frame.called_as
        segments.append(without_branches(key.rpartition("/")[2]))
        step = step.parent
    return tuple(reversed(segments))


def addresses(index: Index) -> dict[Address, RecordedStep]:
    found: dict[Address, RecordedStep] = {(): index.root}
    for address, recorded in (stack := list(found.items())):
        for segment, child in recorded.children.items():
            found[inner := (*address, without_branches(segment))] = child
            stack.append((inner, child))
    return found


async def until_cancelled() -> None:
    """For a call that was cancelled when it was recorded, and should be again."""
    await asyncio.sleep(_CANCEL_SECONDS)


class StandIn(Model):
    """Takes the place of every model."""

    name = provider = "recorded"
    retries = 0  # the stored run has had them

    def __init__(self, answer: Callable[[Step, ModelRequest], Awaitable[ModelResponse]]) -> None:
        self._answer = answer

    async def complete(self, request: ModelRequest, deltas: Deltas | None) -> ModelResponse:
        return await self._answer(current_step.get(), request)


def twin(runner: Runner[Any], store: Store, plugin: Plugin) -> Runner[Any]:
    """A runner with the same member and rules, and nothing else in common."""
    service = service_of(runner)
    settings = replace(service.settings, plugins=[lambda: plugin], in_doubt="pause", quota=None)
    other: Runner[Any] = Runner()
    other._service = RunService(service.require_member(), settings, store)
    return other
