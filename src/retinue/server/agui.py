"""AG-UI 1.0. A thread is a session, and the client's next request answers a pause."""

from collections.abc import AsyncGenerator, Collection
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from fastapi import APIRouter, Request, Response

from retinue.core.errors import ConfigError, NotFoundError
from retinue.core.events import Event
from retinue.server.agui_answers import find_pause
from retinue.server.agui_events import Translator
from retinue.server.agui_input import RunAgentInput, read_message
from retinue.server.agui_state import SharedState
from retinue.server.client import Client, CurrentClient, Run
from retinue.server.conversation import run_input
from retinue.server.problems import invalid
from retinue.server.sse import DESCRIPTION, EventStream, frame
from retinue.tools.frontend import is_frontend_call

router = APIRouter(tags=["AG-UI"])

_RECENT_RUNS = 5


@dataclass(frozen=True)
class Allowed:
    """What a client may bring to a run."""

    state: Collection[str]
    tools: bool
    context: bool

    def __post_init__(self) -> None:
        if isinstance(self.state, str) or not all(isinstance(key, str) for key in self.state):
            raise ConfigError('client_state takes a list of keys, as in client_state=["draft"].')

    def options(self, body: RunAgentInput) -> dict[str, Any]:
        """For starting or resuming a run. A client sends back the whole state, so other keys are no error."""
        state = body.state if isinstance(body.state, dict) else {}
        frontend = {"tools": body.tools if self.tools else None, "context": body.context if self.context else None}
        return {"state": {key: state[key] for key in self.state if key in state}, "frontend": frontend}


@router.post("/ag-ui", summary="Run over AG-UI", response_class=Response, responses=DESCRIPTION)
async def run_ag_ui(
    request: Request, client: CurrentClient, body: RunAgentInput, member: str | None = None
) -> EventStream:
    """Starts a run with the last user message, or resumes the thread's run, and streams AG-UI events."""
    session_id = await client.session_id(body.thread_id)
    recent = await client.runs(user_id=client.user_id, session_id=session_id, limit=_RECENT_RUNS)
    turn = _Turn(client, body, member, request.app.state.ag_ui.options(body), recent)
    await turn.begin()
    return EventStream(turn.frames(), client.service, lambda error: frame({"type": "RUN_ERROR", **error}))


class _Turn:
    """One request, and the run that it starts or resumes."""

    def __init__(
        self, client: Client, body: RunAgentInput, member: str | None, options: dict[str, Any], recent: list[Run]
    ) -> None:
        self._client, self._body, self._member, self._options, self._recent = client, body, member, options, recent
        self._run_id = ""
        self._seen: list[Event] = []  # the run's events that the client has had already
        self._is_given_up = False
        self._next_input: object = None  # a new message that came with the results which the run was waiting for

    async def begin(self) -> None:
        body = self._body
        roles = [message.role for message in body.messages if message.role in ("user", "assistant", "tool")]
        is_new_message = not body.resume and roles[-1:] == ["user"]
        waiting = [run for run in self._recent if run.pending and all(map(is_frontend_call, run.pending))]
        if waiting and await self._is_sent_again():
            waiting = []
        pause = await find_pause(self._client, body, waiting if is_new_message else self._recent)
        if pause is None:
            return await self._start(await self._input(), supersede=bool(waiting) and is_new_message)
        if is_new_message:
            self._next_input = await self._input()
            pause.close_open_calls()
        await pause.resume(self._client, self._options)
        self._run_id, self._seen, self._is_given_up = pause.run.run_id, pause.seen, pause.is_given_up

    async def _is_sent_again(self) -> bool:
        try:
            return bool(await self._client.check(await self._client.run_id(self._body.run_id)))
        except NotFoundError:
            return False

    async def _input(self) -> object:
        said = [m for m in self._body.messages if m.role in ("user", "assistant") and not m.subagent_run_id]
        if not said or said[-1].role != "user":
            raise invalid(
                "messages: The last one must be the user's, or the result of a tool call that the thread is waiting "
                "for, unless `resume` answers an interrupt."
            )
        return await run_input(self._client, list(map(read_message, said)), self._body.thread_id)

    async def _start(self, input: object, *, supersede: bool) -> None:
        client, body = self._client, self._body
        ids = {"session_id": body.thread_id, "run_id": body.run_id}
        run = await client.start(input, member=self._member, supersede=supersede, **ids, **self._options)
        self._run_id, self._seen = run.run_id, []
        # A message that answered the thread's question points to that run, and to the event at which it was waiting.
        if (seq := await client.answered_at(body.run_id)) is not None:
            self._seen = [event for event in await client.events(run.run_id) if event.seq <= seq]

    async def frames(self) -> AsyncGenerator[bytes, None]:
        body = self._body
        transcript = [message.model_dump(by_alias=True, exclude_unset=True) for message in body.messages]
        state = SharedState(body.state, (key for run in self._recent for key in run.state))
        translator = Translator(body.thread_id, body.run_id, transcript, self._seen, state)
        yield frame(translator.start())
        if self._is_given_up:
            yield frame(translator.give_up())
            return
        while True:
            async with aclosing(self._client.follow(self._run_id, self._seen[-1].seq if self._seen else 0)) as events:
                async for event in events:
                    if translated := translator.translate(event):
                        yield b"".join(map(frame, translated))
            if self._next_input is None:
                break
            self._options["state"] = {}  # it has been written, and the run may have changed it since
            await self._start(self._next_input, supersede=True)
            self._next_input = None
        yield b"".join(map(frame, translator.finish(await self._client.get(self._run_id))))
