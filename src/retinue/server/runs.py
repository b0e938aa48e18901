"""The routes for runs and sessions. An id made in Python may hold a slash, so a route with a suffix comes first."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Path, Query, Response

from retinue.core.events import TRANSIENT, public_json
from retinue.core.messages import Message, ModelResponse
from retinue.server import schemas
from retinue.server.client import Client, CurrentClient, Run
from retinue.server.gate import parse_json
from retinue.server.problems import Json, invalid
from retinue.server.sse import DESCRIPTION, EventStream, frame

router = APIRouter(prefix="/v1")

_RUN = "/runs/{run_id:path}"
_LARGEST = 2**53  # a store's integers have 64 bits
_FILTER_DEPTH = 16
_A_RUN: dict[str, Any] = {"response_model": schemas.Run, "response_description": "The run", "tags": ["Runs"]}


Owner = Annotated[str | None, schemas.text_query("Whose id it is, if it is another user's and you have one like it.")]
PageStart = Annotated[str | None, schemas.text_query("The `next` of the previous page.")]
PageSize = Annotated[int, Query(ge=1, le=500)]


async def _stored_run_id(client: CurrentClient, run_id: str, user_id: Owner = None) -> str:
    return await client.find_run(run_id, user_id)


async def _stored_session_id(client: CurrentClient, session_id: str, user_id: Owner = None) -> str:
    return await client.find_session(session_id, user_id)


RunId = Annotated[str, Depends(_stored_run_id)]
SessionId = Annotated[str, Depends(_stored_session_id)]


@router.post("/runs", status_code=202, summary="Start a run", **_A_RUN)
async def start_run(client: CurrentClient, body: schemas.NewRun) -> Json:
    """Answers as soon as the run is stored. From then on it survives a crash of the server."""
    if body.input is None:
        raise invalid("input: Give text, or JSON for a member with an input_type.")
    return Json(client.public(await client.start(**dict(body))), 202)


@router.get("/runs", summary="List runs", response_model=schemas.RunPage, tags=["Runs"])
async def list_runs(
    client: CurrentClient,
    status: schemas.Status | None = None,
    session_id: Annotated[str | None, schemas.text_query("Only this session's runs.")] = None,
    member: Annotated[str | None, schemas.text_query("Only runs of the member with this name.")] = None,
    user_id: Annotated[str | None, schemas.text_query("For an admin. Other users see only their own.")] = None,
    metadata: Annotated[
        list[str] | None,
        Query(description='`KEY=VALUE`, repeatable, or a JSON object. `n=7` is a number, and `n="7"` is text.'),
    ] = None,
    q: Annotated[str | None, schemas.text_query("Text in a run's id or input, in any letter case.")] = None,
    has_feedback: bool | None = None,
    min_score: Annotated[float | None, Query(ge=0, le=1, description="Of its feedback.")] = None,
    max_score: Annotated[float | None, Query(ge=0, le=1, description="Of its feedback.")] = None,
    before: PageStart = None,
    limit: PageSize = 50,
) -> Json:
    """Your own runs, or for an admin the tenant's, newest first."""
    found = await client.runs(
        user_id=user_id,
        session_id=session_id and await client.find_session(session_id, user_id),
        status=status,
        member=member,
        search=q,
        has_feedback=has_feedback,
        min_score=min_score,
        max_score=max_score,
        metadata=_wanted_metadata(metadata or []),
        before=await _page_start(client, before),
        limit=limit + 1,
    )
    return _page(client, found, limit)


@router.get("/inbox", summary="List what waits for you", response_model=schemas.RunPage, tags=["Runs"])
async def list_inbox(client: CurrentClient, before: PageStart = None, limit: PageSize = 50) -> Json:
    """The paused runs with a request that you may answer, whoever they belong to, newest first."""
    return _page(client, await client.inbox(await _page_start(client, before), limit + 1), limit)


def _page(client: Client, found: list[Run], limit: int) -> Json:
    runs = [client.public(run) for run in found[:limit]]
    if len(found) <= limit:
        return Json({"runs": runs, "next": None})
    # A list of several users' runs can hold one id twice, so a place in it is marked by the stored id.
    return Json({"runs": runs, "next": found[limit - 1].run_id if client.sees_others else runs[-1]["run_id"]})


async def _page_start(client: Client, before: str | None) -> str | None:
    return (before if client.sees_others else await client.run_id(before)) if before else None


def _wanted_metadata(terms: list[str]) -> dict[str, Any] | None:
    wanted: dict[str, Any] = {}
    for term in terms:
        key, equals, value = term.partition("=")
        if isinstance(whole := _json_or_text(term), dict):
            wanted.update(whole)
        elif equals:
            wanted[key] = _json_or_text(value)
        else:
            raise invalid("metadata: Write KEY=VALUE, or a JSON object.")
    return wanted or None


def _json_or_text(text: str) -> object:
    try:
        return parse_json(text, _FILTER_DEPTH)
    except ValueError:
        return text


@router.get(f"{_RUN}/events", summary="Follow a run", response_class=Response, responses=DESCRIPTION, tags=["Runs"])
async def follow_run(
    client: CurrentClient,
    run_id: RunId,
    after: Annotated[int, Query(ge=0, le=_LARGEST, description="Leave out events up to this `seq`.")] = 0,
    last_event_id: Annotated[int | None, Header(ge=0, le=_LARGEST, description="Overrides `after`.")] = None,
) -> EventStream:
    """Server-sent events: the stored ones, then live ones until the run stops. Only stored events have an `id`."""
    await client.check(run_id)

    async def frames() -> AsyncGenerator[bytes, None]:
        async with aclosing(client.follow(run_id, after if last_event_id is None else last_event_id)) as events:
            async for event in events:
                id = None if isinstance(event, TRANSIENT) else event.seq
                yield frame(client.public(event), event=event.type, id=id)

    return EventStream(frames(), client.service, lambda error: frame({"type": "error", "error": error}, event="error"))


@router.get(
    f"{_RUN}/requests/{{seq}}", summary="Read a model's prompt", response_model=schemas.ModelRequest, tags=["Runs"]
)
async def get_model_request(
    client: CurrentClient,
    run_id: RunId,
    seq: Annotated[int, Path(ge=0, le=_LARGEST, description="That of a `model_call_started` event.")],
) -> Json:
    """What a model was sent, and any reply to it that the run did not use."""
    sent = await client.request_sent(run_id, seq)
    return Json(
        {
            "instructions": sent.instructions,
            "messages": list(map(_public_message, sent.messages)),
            "erased": public_json(sent.erased),
            "tools": public_json(sent.tools) if sent.has_offer else None,
            "tool_choice": sent.tool_choice,
            "output_schema": sent.output_schema,
            "unused_reply": sent.unused_reply and _public_message(sent.unused_reply),
        }
    )


def _public_message(message: Message | ModelResponse) -> dict[str, Any]:
    return {**public_json(message), "reasoning": [{"text": item.text} for item in message.reasoning if item.text]}


@router.post(f"{_RUN}/resume", status_code=202, summary="Answer or resume", **_A_RUN)
async def resume_run(client: CurrentClient, run_id: RunId, body: schemas.Answers | None = None) -> Json:
    """Stores any answers and goes on with a paused or failed run. A part of `pending` will do, at any time."""
    run = await client.get(run_id)
    return Json(client.public(await client.resume(run, body.answers if body else {})), 202)


@router.post(f"{_RUN}/cancel", summary="Cancel a run", **_A_RUN)
async def cancel_run(client: CurrentClient, run_id: RunId) -> Json:
    """Stops the run for good, and answers once it has stopped."""
    return Json(client.public(await client.cancel(run_id)))


@router.post(f"{_RUN}/messages", status_code=202, summary="Send a message", **_A_RUN)
async def send_message(client: CurrentClient, run_id: RunId, body: schemas.NewMessage) -> Json:
    """Gives a running run a message from the user. A run that is not running answers 409."""
    await client.send(run_id, body.text)
    return Json(client.public(await client.get(run_id)), 202)


@router.get(_RUN, summary="Read a run", **_A_RUN)
async def get_run(
    client: CurrentClient,
    run_id: RunId,
    wait: Annotated[float, Query(ge=0, le=300, description="Seconds to wait for it to stop running.")] = 0,
) -> Json:
    return Json(client.public(await client.wait(run_id, wait)))


@router.delete(_RUN, status_code=204, summary="Delete a run", tags=["Runs"])
async def delete_run(client: CurrentClient, run_id: RunId) -> Response:
    """Erases the run's journal. Cancel a running run first."""
    await client.delete(run_id)
    return Response(status_code=204)


@router.get(
    "/sessions/{session_id:path}/history", summary="Read a session", response_model=schemas.History, tags=["Sessions"]
)
async def get_history(
    client: CurrentClient,
    session_id: SessionId,
    offset: Annotated[int, Query(ge=0, le=_LARGEST)] = 0,
    limit: Annotated[int | None, Query(ge=1, le=_LARGEST)] = None,
) -> Json:
    """The session's messages, oldest first."""
    messages = await client.history(session_id, offset=offset, limit=limit)
    return Json({"messages": list(map(_public_message, messages))})


@router.delete("/sessions/{session_id:path}", status_code=204, summary="Delete a session", tags=["Sessions"])
async def delete_session(client: CurrentClient, session_id: SessionId) -> Response:
    """Erases the session and all of its runs."""
    await client.delete_session(session_id)
    return Response(status_code=204)
