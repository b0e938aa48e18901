"""The step that waits: for a person, for a time, or for a signal.

While other steps are working, a timer or a signal ends its wait by itself. Once every step is waiting the run pauses,
and none of them returns. A later attempt comes by again, and finds an answer or goes on waiting.
"""

import asyncio
import contextlib
import os
import time
from typing import Any

from msgspec.structs import replace

from retinue.core.errors import StoreError
from retinue.core.events import InputAnsweredEvent, InputRequestedEvent
from retinue.core.jsonio import loads
from retinue.core.pauses import Request, RequestKind
from retinue.core.values import freeze, thaw
from retinue.engine.format.records import Record
from retinue.engine.steps.frame import RunFrame
from retinue.engine.steps.perform import perform
from retinue.engine.steps.step import Step


async def wait_for(
    parent: Step,
    segment: str,
    kind: RequestKind,
    parameters: dict[str, Any] | None = None,
    *,
    seconds: float | None = None,
    **about: Any,
) -> InputAnsweredEvent:
    """The answer to a request. `seconds` is how long it may wait, from when it was first made."""

    async def body(step: Step) -> Record:
        if step.recorded and step.recorded.first:
            asked = step.recorded.first.event
        else:
            until = None if seconds is None else time.time() + seconds
            request = Request(id=f"req_{os.urandom(6).hex()}", kind=kind, path=step.frame.path, until=until, **about)
            asked = step.event(InputRequestedEvent, step.key, request=request)
            step.execution.write(Record(asked, parameters=parameters))
        return step.finish(await _until_answered(step, asked))

    record = await perform(parent, segment, body)
    answer: InputAnsweredEvent = replace(record.event, value=thaw(record.event.value, record.shape))
    return answer


def value_or_timeout(answer: InputAnsweredEvent, awaited: str = "") -> Any:
    if answer.expired:
        raise TimeoutError(f"Nothing came in time for {awaited!r:.80}.")
    return answer.value


async def _until_answered(step: Step, asked: InputRequestedEvent) -> Record:
    execution, request = step.execution, asked.request
    for plugin in execution.plugins:
        if (given := plugin.answer(step, request)) is not None:
            await step.wait_for_replay()
            value, shape = freeze(given.value)
            return Record(
                _answer(step, request, approved=given.approved, value=value, expired=given.expired), shape=shape
            )
    while request.is_for_person:  # their answers, and expiry, reach the journal between attempts: see answers.py
        await _wait(step, asked, asyncio.Event(), None)
    await step.wait_for_replay()
    signals = execution.signals
    while True:
        news, now = signals.news, time.time()
        try:
            signal = request.name and await signals.find(request.name, request.until)
        except StoreError as error:
            await execution.halt(error)
        if signal:
            await signals.arrivals.in_turn(signal.time)
            if not signals.receive(signal):
                continue
            value, shape = loads(signal.data)
            return Record(_answer(step, request, value=value), shape=shape, signal=(signal.number, signal.time))
        if request.until is not None and now >= request.until:
            await signals.arrivals.in_turn(request.until)
            return Record(_answer(step, request, expired=request.kind == "signal"))
        await _wait(step, asked, news, request.until and request.until - now)


def _answer(step: Step, request: Request, **fields: Any) -> InputAnsweredEvent:
    return step.event(InputAnsweredEvent, step.key, request_id=request.id, **fields)


async def _wait(step: Step, asked: InputRequestedEvent, news: asyncio.Event, seconds: float | None) -> None:
    """Be one of the run's pending requests, until there is news or the time is up."""
    execution = step.execution
    frame: RunFrame | None = step.frame
    while frame:
        frame.requests, frame = frame.requests | {asked.seq}, frame.parent
    step.waiting, execution.pending[asked.seq] = True, asked.request
    execution.watch()
    try:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await news.wait()
    finally:
        if execution.stopping != "paused":
            step.waiting = False
            execution.pending.pop(asked.seq, None)
            execution.unwatch()
    if step.stopped or execution.stopping:
        raise asyncio.CancelledError
