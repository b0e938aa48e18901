"""The step that waits for a person."""

import os
from typing import Any

from msgspec.structs import replace

from retinue.core.events import InputAnsweredEvent, InputRequestedEvent
from retinue.core.pauses import Request, RequestKind
from retinue.core.values import thaw
from retinue.engine.format.records import Record
from retinue.engine.steps.frame import RunFrame
from retinue.engine.steps.perform import perform
from retinue.engine.steps.step import Step


async def ask_person(
    parent: Step, segment: str, kind: RequestKind, parameters: dict[str, Any] | None = None, **about: Any
) -> InputAnsweredEvent:
    """The answer, if the journal has one. If not, this never returns: the run pauses, and a resume comes by again."""

    async def wait(step: Step) -> Record:
        execution = step.execution
        if step.recorded and step.recorded.first:
            asked = step.recorded.first.event
        else:
            request = Request(id=f"req_{os.urandom(6).hex()}", kind=kind, path=step.frame.path, **about)
            asked = execution.write(
                Record(step.event(InputRequestedEvent, step.key, request=request), parameters=parameters)
            ).event
        frame: RunFrame | None = step.frame
        while frame:
            frame.requests, frame = frame.requests | {asked.seq}, frame.parent
        step.waiting, execution.pending[asked.seq] = True, asked.request
        execution.watch()
        try:
            never: Record = await execution.loop.create_future()
            return never
        finally:
            if execution.stopping != "paused":
                execution.pending.pop(asked.seq, None)
                execution.unwatch()

    record = await perform(parent, segment, wait)
    answer: InputAnsweredEvent = replace(record.event, value=thaw(record.event.value, record.shape))
    return answer
