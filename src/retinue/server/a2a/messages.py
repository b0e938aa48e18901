"""What a message does: it starts a run, answers one that is paused, or joins one that is going."""

import re
import uuid
from contextlib import suppress
from typing import Any

from a2a import types as a2a
from google.protobuf.json_format import MessageToDict
from pydantic import TypeAdapter, ValidationError

from retinue.a2a.extension import Order, unpack
from retinue.a2a.parts import JSON, joined, value_of
from retinue.core.errors import BusyError
from retinue.core.files import File, viewable_type
from retinue.core.jsonio import as_text
from retinue.core.pauses import Request
from retinue.server.a2a.card import member_of
from retinue.server.a2a.tasks import ENDED, TaskView
from retinue.server.client import Client, Run
from retinue.server.schemas import NewId
from retinue.textfiles.decoding import encoding_of

_NEW_ID: TypeAdapter[str] = TypeAdapter(NewId)
_YES = re.compile(r"(?i)(y|yes|ok|approved?|true)[.!]?")
_NO = re.compile(r"(?is)(?:n|no|deny|denied|false)(?:[.!]?|\s*[,:.]\s*(.+))")


async def deliver(client: Client, member: str | None, request: a2a.SendMessageRequest, position: int) -> Run:
    """The run that the message went to. `position` is the `seq` up to which the sender has followed it."""
    message = request.message
    if request.configuration.HasField("task_push_notification_config"):
        raise a2a.PushNotificationNotSupportedError
    try:
        order, values = unpack(request.metadata, Order), [_read(part) for part in message.parts]
        labels = order.metadata if order else {**MessageToDict(message.metadata), **MessageToDict(request.metadata)}
    except (ValueError, RecursionError) as error:
        raise a2a.InvalidParamsError(f"The message cannot be read: {error}.") from None
    if not message.task_id:
        return await client.start(
            _input(values),
            member=member_of(client.service, member).name,
            session_id=_new_id("contextId", message.context_id or str(uuid.uuid4())),
            run_id=_new_id("run_id", order.run_id) if order and order.run_id else None,
            metadata=labels or None,
        )
    view = TaskView(client, await client.get(await client.find_run(message.task_id)))
    if message.context_id not in ("", view.context_id):
        raise a2a.InvalidParamsError(f"The task {view.id!r} is not in the context {message.context_id!r:.80}.")
    return await (_obey(view, order, position) if order else _reply(view, values))


def _new_id(name: str, id: str) -> str:
    try:
        return _NEW_ID.validate_python(id)
    except ValidationError as error:
        raise a2a.InvalidParamsError(f"{name}: {error.errors()[0]['msg'].removeprefix('Value error, ')}.") from None


def _read(part: a2a.Part) -> Any:
    """A link is left for the model's provider to fetch. The server itself fetches nothing."""
    value = value_of(part)
    if not isinstance(value, File):
        return value
    media_type = value.media_type.partition(";")[0].strip().lower()
    if value.data is None:
        if re.fullmatch(r"image/.+|application/pdf", media_type) and part.url.startswith(("https://", "http://")):
            return value
    elif viewable := viewable_type(value.data):
        return File(media_type=viewable, data=value.data, name=value.name)
    elif (media_type.startswith("text/") or media_type == JSON) and (encoding := encoding_of(value.data)):
        return value.data.decode(encoding, errors="replace")
    raise a2a.ContentTypeNotSupportedError(
        f"A file must be text, an image or a PDF, and a link must be to an image or a PDF. This is {media_type!r:.60}."
    )


def _input(values: list[Any]) -> object:
    files = [value for value in values if isinstance(value, File)]
    if len(values) == 1 and not files and values[0] not in (None, ""):
        return values[0]
    text = "\n".join(as_text(value) for value in values if value is not None and not isinstance(value, File))
    if not (text or files):
        raise a2a.InvalidParamsError("The message is empty.")
    return [text, *files] if files else text


async def _obey(view: TaskView, order: Order, position: int) -> Run:
    """The sender may have sent this before, and then the run has moved on."""
    client, run = view.client, view.run
    if run.status == "failed":  # any resume would try its failed call again
        events = await client.events(run.run_id) if order.retry else []
        if not events or events[-1].seq > position:
            return run
    elif run.status == "cancelled" or not order.answers:
        return run
    with suppress(BusyError):
        return await client.resume(run, order.answers or {})
    return await client.get(run.run_id)


async def _reply(view: TaskView, values: list[Any]) -> Run:
    client, run = view.client, view.run
    if run.status in ENDED:
        raise a2a.UnsupportedOperationError(f"The task {view.id!r} is {run.status}. Send a message with no taskId.")
    if any(isinstance(value, File) for value in values):
        raise a2a.ContentTypeNotSupportedError("A message to a task that has begun cannot carry files.")
    match reply := joined(values, "\n"):
        case {"answers": dict(answers), **rest} if answers and not rest:
            return await client.resume(run, answers)
    if view.answerable:
        request = view.answerable[0]
        return await client.resume(run, {request.id: _answer(request, reply)})
    if run.pending:
        raise a2a.UnsupportedOperationError(f"The task {view.id!r} is not waiting for anything that you may answer.")
    await client.send(run.run_id, as_text(reply))
    return run


def _answer(request: Request, reply: Any) -> Any:
    """Only a plain yes approves. "Yes, but half" does not."""
    if request.kind == "question" or not isinstance(reply, str):
        return reply
    if _YES.fullmatch(reply.strip()):
        return True
    if refusal := _NO.fullmatch(reply.strip()):
        return {"deny": refusal[1]} if refusal[1] and request.kind == "approval" else False
    raise a2a.InvalidParamsError(f'The task is waiting for "yes" or "no" about a call to {request.tool}.')
