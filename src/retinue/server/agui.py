"""AG-UI 1.0. A thread is a session, and a pause is an interrupt that the client's next run answers."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from fastapi import APIRouter, Response

from retinue.core.events import Event, RunPausedEvent
from retinue.core.pauses import Request
from retinue.engine.reading.result import RunResult
from retinue.server.agui_events import Translator
from retinue.server.agui_input import ResumeEntry, RunAgentInput, read_message
from retinue.server.client import Client, CurrentClient
from retinue.server.conversation import run_input
from retinue.server.problems import invalid
from retinue.server.sse import DESCRIPTION, EventStream, frame

router = APIRouter(tags=["AG-UI"])

_RECENT_RUNS = 5


@router.post("/ag-ui", summary="Run over AG-UI", response_class=Response, responses=DESCRIPTION)
async def run_ag_ui(client: CurrentClient, body: RunAgentInput, member: str | None = None) -> EventStream:
    """Starts a run with the last user message, or resumes the thread's run, and streams AG-UI events."""
    session_id = await client.session_id(body.thread_id)
    recent = await client.runs(user_id=client.user_id, session_id=session_id, limit=_RECENT_RUNS)
    run_id, seen = await (_resume(client, body, recent) if body.resume else _start(client, body, member))
    transcript = [message.model_dump(by_alias=True, exclude_unset=True) for message in body.messages]
    translator = Translator(body.thread_id, body.run_id, transcript, seen)
    # An error leaves a client's interrupts open, so cancelling them must end in something else.
    failed = any(run.run_id == run_id and run.status == "failed" for run in recent)
    given_up = failed and any(entry.status == "cancelled" for entry in body.resume or ())

    async def frames() -> AsyncGenerator[bytes, None]:
        yield frame(translator.start())
        if given_up:
            yield frame(translator.give_up())
            return
        async with aclosing(client.follow(run_id, seen[-1].seq if seen else 0)) as events:
            async for event in events:
                if translated := translator.translate(event):
                    yield b"".join(map(frame, translated))
        result = await client.get(run_id)
        yield b"".join(map(frame, translator.finish(result, had_state=any(run.state for run in recent))))

    return EventStream(frames(), client.service, lambda error: frame({"type": "RUN_ERROR", **error}))


async def _start(client: Client, body: RunAgentInput, member: str | None) -> tuple[str, list[Event]]:
    """The run to follow, and those of its events that the client has had already."""
    said = [m for m in body.messages if m.role in ("user", "assistant") and not m.subagent_run_id]
    if not said or said[-1].role != "user":
        raise invalid("messages: The last one must be the user's, unless `resume` answers an interrupt.")
    input = await run_input(client, list(map(read_message, said)), body.thread_id)
    run = await client.start(input, member=member, session_id=body.thread_id, run_id=body.run_id)
    # A message that answered the thread's question points to that run, and to the event at which it was waiting.
    if (seq := await client.answered_at(body.run_id)) is None:
        return run.run_id, []
    stored = await client.events(run.run_id)
    return run.run_id, [event for event in stored if event.seq <= seq]


async def _resume(client: Client, body: RunAgentInput, recent: list[RunResult[Any]]) -> tuple[str, list[Event]]:
    entries = {entry.interrupt_id: entry for entry in body.resume or ()}
    # Not only a paused run: the client may be sending its answers again, having lost the stream.
    for run in recent:
        stored = await client.events(run.run_id)
        for position, event in reversed(list(enumerate(stored, 1))):
            if not isinstance(event, RunPausedEvent) or event.parent_run_id:
                continue
            asked = {request.id: request for request in event.pending}
            if entries.keys() <= asked.keys():
                await _settle(client, run, [(asked[id], entry) for id, entry in entries.items()])
                return run.run_id, stored[:position]
    raise invalid(f"resume: This thread has no interrupts {', '.join(map(repr, entries))}.")


async def _settle(client: Client, run: RunResult[Any], entries: list[tuple[Request, ResumeEntry]]) -> None:
    """A client must address its interrupts until a run finishes, so it can always cancel one that is no longer open."""
    dropped = [request for request, entry in entries if entry.status == "cancelled"]
    if any(request.kind == "question" for request in dropped):
        await client.cancel(run.run_id)
    elif run.status in ("paused", "interrupted", "completed"):  # to resume a failed run would repeat its failed call
        settled = {request.id for request in dropped} - {request.id for request in run.pending}
        answers = {request.id: _answer(request, entry) for request, entry in entries if request.id not in settled}
        await client.resume(run, answers)


def _answer(request: Request, entry: ResumeEntry) -> Any:
    if entry.status == "cancelled":
        return False
    match request.kind, entry.payload:
        case "question", reply:
            return reply
        case "approval", {"approved": False, "reason": str(reason)}:
            return {"deny": reason}
        case _, {"approved": bool(approved), **rest} if rest.keys() <= {"reason"}:
            return approved
        case (_, bool()) | ("in_doubt", {"outcome": _}):
            return entry.payload
    raise invalid(f'resume: The payload for {request.id!r} must be {{"approved": true or false, "reason": "..."}}.')
