"""Follows a run, and gives its events as the updates of a task."""

import asyncio
import time
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import Any

from a2a import types as a2a

from retinue.a2a.extension import Progress, Spending, pack
from retinue.a2a.parts import text_part
from retinue.core import events as e
from retinue.core.usage import Usage
from retinue.engine.runner import service_of
from retinue.server.a2a.tasks import ENDED, OUTPUT, State, TaskView, needs_input
from retinue.server.answer import Answer
from retinue.server.client import Client, Run

Updates = AsyncGenerator[a2a.StreamResponse, None]

_FIRST_LOOK, _SLOWEST_LOOK = 0.05, 2.0  # seconds between looks at a paused run

# What another Retinue is told of each event. It puts these in its own stream, where `hide` does not reach them, so
# they hold no result, error or instruction.
_DETAILS: dict[type[e.Event], tuple[str, ...]] = {
    e.RunStartedEvent: (),
    e.RunCompletedEvent: (),
    e.RunFailedEvent: (),
    e.ToolCallStartedEvent: ("tool", "arguments"),
    e.ToolCallCompletedEvent: ("tool", "status"),
    e.StepStartedEvent: ("name",),
    e.InputRequestedEvent: ("request",),
    e.HandoffEvent: ("source", "target"),
    e.CustomEvent: ("name", "data"),
}


async def until_changed(client: Client, run: Run) -> None:
    """Wait for a paused run to go on. Nothing announces that to other processes, so it looks."""
    delay = _FIRST_LOOK
    while (now := await client.get(run.run_id)).status == "paused" and now.updated == run.updated:
        await asyncio.sleep(delay)
        delay = min(delay * 1.5, _SLOWEST_LOOK)


async def _follow(client: Client, run: Run, after: int) -> AsyncGenerator[e.Event | TaskView, None]:
    """The run's events, across its pauses. Each time that it stops, the run itself follows its last event."""
    while True:
        run, before = await client.get(run.run_id), after
        async with aclosing(client.follow(run.run_id, after)) as events:
            async for event in events:
                after = after if isinstance(event, e.TRANSIENT) else event.seq
                yield event
        if after > before:
            continue  # `run` may be older than those events
        if run.status in ENDED or run.status == "paused":
            yield TaskView(client, run)
        await (until_changed(client, run) if run.status == "paused" else asyncio.sleep(_FIRST_LOOK))


def _status(view: TaskView, status: a2a.TaskStatus, progress: Progress | None = None) -> a2a.StreamResponse:
    metadata = pack(progress) if progress else None
    update = a2a.TaskStatusUpdateEvent(task_id=view.id, context_id=view.context_id, status=status, metadata=metadata)
    return a2a.StreamResponse(status_update=update)


def _artifact(view: TaskView, artifact: a2a.Artifact, **flags: Any) -> a2a.StreamResponse:
    update = a2a.TaskArtifactUpdateEvent(task_id=view.id, context_id=view.context_id, artifact=artifact, **flags)
    return a2a.StreamResponse(artifact_update=update)


def _stop(view: TaskView, progress: Progress | None = None) -> list[a2a.StreamResponse]:
    """The whole output takes the place of any pieces of it."""
    output = [_artifact(view, view.artifact(), last_chunk=True)] if view.run.status == "completed" else []
    return [*output, _status(view, view.status(), progress)]


def is_settled(run: Run) -> bool:
    return run.status in ENDED or needs_input(run)


async def plain_updates(view: TaskView, history: int | None, is_over: Callable[[Run], bool]) -> Updates:
    """For any client: a line for each tool call, and the output."""
    began, client = view.run.updated if view.run.status == "paused" else time.time(), view.client
    yield a2a.StreamResponse(task=await view.task(history))
    if is_over(view.run):
        return
    runner = client.service.runner_of(view.run.member)
    answer = runner.member and Answer(runner.member, service_of(runner).settings.hooks.all)
    has_pieces = False
    async with aclosing(_follow(client, view.run, 0)) as news:
        async for item in news:
            if isinstance(item, TaskView):
                if (item.run.status, item.run.updated) != (view.run.status, view.run.updated):
                    for update in _stop(item):
                        yield update
                if is_over(item.run):
                    return
            elif answer and (text := answer.live(item)):
                yield _artifact(view, a2a.Artifact(artifact_id=OUTPUT, parts=[text_part(text)]), append=has_pieces)
                has_pieces = True
            elif item.time >= began and isinstance(item, e.RunStartedEvent | e.ToolCallStartedEvent):
                line = " > ".join(item.path) + (f": {item.tool}" if isinstance(item, e.ToolCallStartedEvent) else "")
                said = view.message(item.seq, [text_part(line)])
                yield _status(view, a2a.TaskStatus(state=State.TASK_STATE_WORKING, message=said))


async def extended_updates(view: TaskView, after: int) -> Updates:
    """For another Retinue: every event past `after`, until the run ends or needs an answer from this caller."""
    yield a2a.StreamResponse(task=await view.task(0, artifacts=False))
    working = a2a.TaskStatus(state=State.TASK_STATE_WORKING)
    async with aclosing(_follow(view.client, view.run, after)) as news:
        async for item in news:
            if isinstance(item, e.Event):
                after = after if isinstance(item, e.TRANSIENT) else item.seq
                if progress := _progress(item, after):
                    yield _status(view, working, progress)
            elif item.run.status in ENDED or item.answerable:
                for update in _stop(item, Progress(seq=after, pending=item.answerable)):
                    yield update
                return


def _progress(event: e.Event, seq: int) -> Progress | None:
    is_root = event.parent_run_id is None
    match event:
        case e.TextDeltaEvent() if is_root:
            return Progress(seq=seq, text=event.text)
        case e.TextResetEvent() if is_root:
            return Progress(seq=seq, restarts_text=True)
        case e.ModelCallStartedEvent():
            return Progress(seq=seq, event=event.type, restarts_text=is_root and event.purpose == "reply")
        case (
            e.ModelCallCompletedEvent(usage=Usage() as usage)
            | e.UsageAddedEvent(usage=usage)
            | e.CallFailedEvent(usage=Usage() as usage)
        ):
            return Progress(seq=seq, spending=_spending(usage)) if usage._charges else None
        case e.RunStartedEvent() | e.RunCompletedEvent() | e.RunFailedEvent() if is_root:
            return None  # the RemoteAgent's own run stands for it
    if (names := _DETAILS.get(type(event))) is None:
        return None
    details = {name: e.public_json(getattr(event, name)) for name in ("path", *names)}
    return Progress(seq=seq, event=event.type, details=details)


def _spending(usage: Usage) -> Spending:
    charge = usage._charges[-1]
    counts = {name: getattr(usage, name) for name in Spending.__struct_fields__ if name.endswith("_tokens")}
    return Spending(charge.provider, charge.model, cost=usage.cost, **counts)
