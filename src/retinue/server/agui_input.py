"""What an AG-UI client sends, and its messages in Retinue's form.

A client sends its whole transcript each time. So an attachment that cannot be used is never an error, which would
come back with every later message. The model reads a line in its place, and can tell the user.
"""

import base64
import re
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from retinue.core.files import File, viewable_type
from retinue.core.jsonio import as_text
from retinue.core.messages import Message
from retinue.server.schemas import NewId
from retinue.textfiles.decoding import encoding_of

_DATA_URL = re.compile(r"data:([^;,]{0,200})[^,]{0,200};base64,")
_VIEWABLE = re.compile(r"image/(png|jpe?g|gif|webp|\*)|application/pdf")
_TEXT = re.compile(r"text/.+|.+[/+](json|xml|yaml)")
_UNLABELLED = {"image": "image/*", "document": "application/pdf"}


class _Wire(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, extra="allow")


class AgUiSource(_Wire):
    type: str = ""
    value: str = ""
    mime_type: str | None = None


class AgUiPart(_Wire):
    type: str
    text: str = ""
    source: AgUiSource | None = None


class AgUiMessage(_Wire):
    id: str
    role: str
    content: str | list[AgUiPart] | dict[str, Any] | None = None
    subagent_run_id: str | None = None
    tool_call_id: str | None = None
    error: str | None = None


class ResumeEntry(_Wire):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: Any = None


class RunAgentInput(_Wire):
    """`forwardedProps` is ignored."""

    thread_id: NewId = Field(description="The session.")
    run_id: NewId = Field(description="The id of a new run. Sending it again replays that run.")
    messages: list[AgUiMessage] = Field(examples=[[{"id": "m1", "role": "user", "content": "Where is order 7?"}]])
    tools: list[dict[str, Any]] | None = Field(None, description="The client's own: name, description, parameters.")
    context: list[dict[str, Any]] | None = Field(None, description="For the model: description, value.")
    state: Any = Field(None, description="The client's copy. Only the keys that the server allows are read.")
    resume: list[ResumeEntry] | None = Field(None, description="Answers to the interrupts of the thread's last run.")


def read_message(message: AgUiMessage) -> Message:
    role: Literal["assistant", "user"] = "assistant" if message.role == "assistant" else "user"
    if not isinstance(message.content, list):
        return Message(role, as_text(message.content or ""))
    parts = [part.text if part.type == "text" else _attachment(part) for part in message.content]
    text = "\n".join(part for part in parts if isinstance(part, str) and part)
    return Message(role, text, files=tuple(part for part in parts if isinstance(part, File)))


def _attachment(part: AgUiPart) -> File | str:
    source = part.source or AgUiSource()
    inline = _DATA_URL.match(source.value) if source.type == "url" else None
    label = (inline and inline[1]) or source.mime_type or _UNLABELLED.get(part.type, part.type)
    media_type = label.partition(";")[0].strip().lower()[:100]
    if inline or source.type == "data":
        return _from_data(source.value[inline.end() if inline else 0 :], media_type)
    if source.type != "url" or not source.value.startswith(("https://", "http://")):
        return _left_out(media_type, "it was given neither as data nor as an http(s) URL")
    if not _VIEWABLE.fullmatch(media_type):
        return _left_out(media_type, "only an image or a PDF can be read from a URL")
    return File(media_type=media_type, url=source.value)  # the provider fetches it; the server fetches nothing


def _from_data(encoded: str, media_type: str) -> File | str:
    try:
        data = base64.b64decode("".join(encoded.split()), validate=True)
    except ValueError:
        return _left_out(media_type, "its data is not base64")
    if real_type := viewable_type(data):
        return File(media_type=real_type, data=data)
    if _TEXT.fullmatch(media_type) and (encoding := encoding_of(data)):
        return f"[An attached {media_type} file:]\n{data.decode(encoding, 'replace')}"
    return _left_out(media_type, "it is not text, a PNG, JPEG, GIF or WebP image, or a PDF")


def _left_out(media_type: str, reason: str) -> str:
    return f"[An attachment ({media_type}) was left out, because {reason}.]"
