"""OpenAI's Chat Completions, with the member as the model. A reply's `content` is the output and nothing else."""

import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Annotated, Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, Header, Response
from pydantic import BaseModel, Field

from retinue.core import events
from retinue.core.jsonio import as_text
from retinue.core.messages import Message
from retinue.engine.reading.result import RunResult
from retinue.engine.runner import service_of
from retinue.member import Member
from retinue.server.answer import Answer
from retinue.server.client import Client, CurrentClient
from retinue.server.conversation import file_at, run_input
from retinue.server.problems import INTERRUPTED, Json, Problem, invalid
from retinue.server.schemas import NewId
from retinue.server.sse import DESCRIPTION, EventStream, frame

router = APIRouter(prefix="/v1", tags=["OpenAI"])

RUN_HEADER = "X-Run-Id"


class ImageUrl(BaseModel):
    url: str


class ChatFile(BaseModel):
    file_data: str = Field(description="A `data:` URL.")
    filename: str | None = None


class ChatPart(BaseModel):
    type: Literal["text", "image_url", "file", "refusal"]
    text: str = ""
    image_url: ImageUrl | None = None
    file: ChatFile | None = None


class ChatMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[ChatPart] | None = None


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class ChatRequest(BaseModel):
    """Other fields, such as `temperature` and `tools`, are ignored: the member's definition decides those."""

    model: str | None = Field(None, description="The member's name. If the server has one member, any name will do.")
    messages: list[ChatMessage] = Field(min_length=1, examples=[[{"role": "user", "content": "Where is order 7?"}]])
    stream: bool | None = None
    stream_options: StreamOptions | None = None
    metadata: dict[str, Any] | None = None
    n: Literal[1] | None = None


def _message(message: ChatMessage) -> Message:
    parts = [ChatPart(type="text", text=message.content)] if isinstance(message.content, str) else message.content or []
    images = [file_at(part.image_url.url, "image/*") for part in parts if part.image_url]
    documents = [file_at(part.file.file_data, "application/pdf", part.file.filename) for part in parts if part.file]
    # Instructions come from the server, so a client's system message has no more standing than the user's.
    role: Literal["assistant", "user"] = "assistant" if message.role == "assistant" else "user"
    return Message(role, "\n".join(part.text for part in parts if part.text), files=(*images, *documents))


def _model(member: Member[Any]) -> dict[str, Any]:
    return {"id": member.name, "object": "model", "created": 0, "owned_by": "retinue"}


@router.get("/models", summary="List models")
async def list_models(client: CurrentClient) -> Json:
    """The members, by their names."""
    return Json({"object": "list", "data": list(map(_model, client.service.members.values()))})


@router.get("/models/{model:path}", summary="Read a model")
async def get_model(client: CurrentClient, model: str) -> Json:
    if model not in client.service.members:
        raise Problem(404, "not_found", f"There is no model {model!r}. See /v1/models.")
    return Json(_model(client.service.members[model]))


@router.post("/chat/completions", summary="Complete a chat", responses=DESCRIPTION)
async def complete_chat(
    client: CurrentClient,
    body: ChatRequest,
    x_session_id: Annotated[NewId | None, Header(description="Keep the history on the server.")] = None,
    idempotency_key: Annotated[NewId | None, Header(description="The run's id. It makes a retry safe.")] = None,
) -> Response:
    """Runs the member. A lone question comes back as the reply; another pause is a 409, and a failure a 424."""
    if body.messages[-1].role != "user":
        raise invalid("messages: The last one must be the user's.")
    messages = [_message(message) for message in body.messages if message.role != "tool"]
    input = await run_input(client, messages, x_session_id)
    member = body.model if len(client.service.members) > 1 else None
    run = await client.start(
        input, member=member, session_id=x_session_id, run_id=idempotency_key, metadata=body.metadata
    )
    id = client.public(run)["run_id"]
    head = {"id": f"chatcmpl-{id}", "created": int(time.time()), "model": run.member}
    # OpenAI's clients retry a 409 or a 5xx unless told not to, and that would start the work again.
    headers = {RUN_HEADER: quote(id), "X-Should-Retry": "false"}
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        chunks = _chunks(client, run, head, with_usage)
        return EventStream(chunks, client.service, lambda error: frame({"error": error}), headers=headers)
    result = await client.wait(run.run_id)
    message = {"role": "assistant", "content": _reply(client, result, headers), "refusal": None}
    choice = {"index": 0, "message": message, "finish_reason": "stop", "logprobs": None}
    completion = {**head, "object": "chat.completion", "choices": [choice], "usage": _usage(result)}
    return Json({**completion, "retinue": _summary(client, result)}, headers=headers)


def _summary(client: Client, result: RunResult[Any]) -> dict[str, Any]:
    run = client.public(result)
    return {name: run[name] for name in ("run_id", "status", "pending")}


def _reply(client: Client, result: RunResult[Any], headers: dict[str, str] | None = None) -> str:
    if result.status == "completed":
        return as_text(result.to_dict()["output"])
    asked = [request for request in result.pending if request.is_for_person]
    if [request.kind for request in asked] == ["question"]:
        return asked[0].question or ""
    summary = _summary(client, result)
    id, pending = summary["run_id"], summary["pending"]
    if result.status == "paused" and not asked:
        waits = " and ".join(request.describe_wait() for request in result.pending)
        message = f"The run is waiting for {waits}. It goes on by itself: read GET /v1/runs/{id} later."
        raise Problem(409, "run_paused", message, headers=headers, run_id=id, pending=pending)
    if result.status == "paused":
        waits = ", ".join(f"{request.kind} ({request.tool or request.question})" for request in asked)
        message = f"The run is waiting for a person: {waits}. Answer in the inspector, or POST /v1/runs/{id}/resume."
        raise Problem(409, "run_paused", message, headers=headers, run_id=id, pending=pending)
    if result.status not in ("failed", "cancelled"):
        raise Problem(503, "run_interrupted", INTERRUPTED, headers=headers, run_id=id)
    message = str(result.error or "The run was cancelled.")
    raise Problem(424, f"run_{result.status}", message, headers=headers, run_id=id)


def _usage(result: RunResult[Any]) -> dict[str, Any]:
    usage = result.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


async def _chunks(
    client: Client, run: RunResult[Any], head: dict[str, Any], with_usage: bool
) -> AsyncGenerator[bytes, None]:
    head = {**head, "object": "chat.completion.chunk"}

    def chunk(delta: dict[str, str], finish: str | None = None, **more: Any) -> bytes:
        return frame({**head, "choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **more})

    yield chunk({"role": "assistant", "content": ""})
    runner = client.service.runner_of(run.member)
    answer = Answer(runner.member, service_of(runner).settings.hooks.all)
    async with aclosing(client.follow(run.run_id)) as followed:
        async for event in followed:
            if text := answer.live(event):
                yield chunk({"content": text})
            elif line := _progress(event):
                yield chunk({"reasoning_content": f"{line}\n"})
    result = await client.get(run.run_id)
    for text in answer.rest(_reply(client, result)):
        yield chunk({"content": text})
    yield chunk({}, "stop", retinue=_summary(client, result))
    if with_usage:
        yield frame({**head, "choices": [], "usage": _usage(result)})
    yield b"data: [DONE]\n\n"


def _progress(event: events.Event) -> str | None:
    if isinstance(event, events.RunStartedEvent) and event.parent_run_id:
        return " > ".join(event.path)
    if isinstance(event, events.ToolCallStartedEvent) and not event.tool.startswith("ask_"):
        return f"{' > '.join(event.path)}: {event.tool}"
    return None
