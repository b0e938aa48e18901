"""Finds the pause that an AG-UI request answers, and resumes its run.

An approval or a question is answered in `resume`, and a call to one of the client's own tools by a tool message.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from retinue.core.errors import BusyError, ForbiddenError
from retinue.core.events import Event, RunPausedEvent
from retinue.core.pauses import Request
from retinue.server.agui_events import tool_call_ids
from retinue.server.agui_input import AgUiMessage, ResumeEntry, RunAgentInput, read_message
from retinue.server.agui_interrupts import read_payload
from retinue.server.client import Client, Run
from retinue.server.problems import invalid
from retinue.tools.frontend import is_frontend_call

_NO_RESULT = {"error": "The user went on without this call's result. It may or may not have run."}


@dataclass
class Pause:
    """A pause of `run`, with what the request says to it. `seen` are the events up to it, which the client has had."""

    run: Run
    seen: list[Event]
    entries: list[tuple[Request, ResumeEntry]]
    results: dict[str, Any]  # of the client's tools, by request id

    @property
    def is_given_up(self) -> bool:
        """An error leaves a client's interrupts open, so cancelling them must end in something else."""
        return self.run.status == "failed" and any(entry.status == "cancelled" for _, entry in self.entries)

    def close_open_calls(self) -> None:
        self.results = {request.id: _NO_RESULT for request in self.run.pending} | self.results

    async def resume(self, client: Client, options: dict[str, Any]) -> None:
        """A client must address its interrupts until a run finishes, so it can always cancel one that is not open."""
        run, answers = self.run, dict(self.results)
        still_open = {request.id for request in run.pending}
        for request, entry in self.entries:
            is_theirs = request.is_for_person and (not client.caller or client.caller.may_answer(request, run.user_id))
            if entry.status == "resolved":
                if is_theirs:
                    answers[request.id] = read_payload(request, entry.payload)
                elif entry.payload is not None:
                    raise ForbiddenError(
                        f"resume: {request.id!r} is not yours to answer. Send no payload to look again."
                    )
            elif request.id in still_open and (request.kind == "question" or not is_theirs):
                await client.cancel(run.run_id)
                return
            elif request.id in still_open:
                answers[request.id] = False
        if answers and run.status not in ("failed", "cancelled"):  # to resume a failed run would repeat its failed call
            with suppress(BusyError):  # it has these answers already, and is working on them
                await client.resume(run, answers, **options)


async def find_pause(client: Client, body: RunAgentInput, runs: list[Run]) -> Pause | None:
    """The latest that the request answers. Its run need not be paused now: the client may have lost the stream."""
    entries = {entry.interrupt_id: entry for entry in body.resume or ()}
    messages = {message.tool_call_id: message for message in body.messages if message.role == "tool"}
    for run in runs:
        stored = await client.events(run.run_id)
        calls = tool_call_ids(stored) if messages else {}
        for position, event in reversed(list(enumerate(stored, 1))):
            if not isinstance(event, RunPausedEvent) or event.parent_run_id:
                continue
            asked = {request.id: request for request in event.pending}
            results = {
                id: _result(messages[calls[id]])
                for id, request in asked.items()
                if is_frontend_call(request) and id in calls and calls[id] in messages
            }
            if entries.keys() <= asked.keys() and (entries or results):
                return Pause(run, stored[:position], [(asked[id], entry) for id, entry in entries.items()], results)
    if entries:
        raise invalid(f"resume: This thread has no interrupts {', '.join(map(repr, entries))}.")
    return None


def _result(message: AgUiMessage) -> Any:
    content = read_message(message)
    if message.error:
        return {"error": f"{message.error}\n{content.text}".strip()}
    return [content.text, *content.files] if content.files else content.text
