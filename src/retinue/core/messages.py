"""What is said to a model and what it says back, in a form that belongs to no provider."""

from collections.abc import Hashable, Iterable
from typing import Any, Literal

from msgspec import Struct
from msgspec.structs import replace

from retinue.core.files import File
from retinue.core.usage import NO_USAGE, Usage

FinishReason = Literal["stop", "length", "refusal"]


class _Memo:
    """A dict that an object gets on first use. `cached_property` would take a lock for it, in Python 3.11."""

    def __get__(self, instance: object, owner: type) -> dict[Hashable, Any]:
        memo: dict[Hashable, Any] = {} if instance is None else instance.__dict__.setdefault("_wire", {})
        return memo


class Reasoning(Struct, frozen=True, omit_defaults=True):
    """A piece of a model's reasoning. `data` is private to `provider`, and is sent back to it alone, unchanged."""

    text: str = ""
    provider: str = ""
    data: Any = None


class ToolCall(Struct, frozen=True, omit_defaults=True, gc=False):
    """A model's request to call a tool. `malformed` holds the argument text if it was not a JSON object."""

    name: str
    arguments: dict[str, Any] = {}
    id: str = ""
    malformed: str | None = None


class Message(Struct, frozen=True, omit_defaults=True, dict=True):
    """One message of a conversation.

    `author` is the member that said it. A `note` comes from the runtime, in the user's role.
    A tool message answers the call `call_id` of the tool `tool`.
    """

    role: Literal["user", "assistant", "tool"]
    text: str = ""
    author: str | None = None
    files: tuple[File, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    reasoning: tuple[Reasoning, ...] = ()
    call_id: str = ""
    tool: str = ""
    is_error: bool = False
    note: bool = False

    _wire = _Memo()  # each codec's encoding of this message, so that it is encoded once and not once per request

    def __str__(self) -> str:
        return self.text


class ToolSpec(Struct, frozen=True, dict=True):
    """A tool as a model sees it. `parameters` is the JSON Schema of an object."""

    name: str
    description: str
    parameters: dict[str, Any]

    _wire = _Memo()


class ProviderTool(Struct, frozen=True, omit_defaults=True):
    """A tool that the provider runs by itself, within one model call."""

    name: Literal["web_search", "code_execution"]
    allowed_domains: tuple[str, ...] = ()


class Citation(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A source that a reply draws on.

    It supports `text[start:end]` of that reply. `quote` is the source's own words, where the provider gives them.
    A source that is a file has a `title` and no `url`.
    """

    url: str = ""
    title: str = ""
    quote: str = ""
    start: int = 0
    end: int = 0


class ModelRequest(Struct, kw_only=True):
    """One call to a model. A `before_model` hook may edit it, for this call only.

    `tool_choice` is "auto", "none", "required" or a tool's name. `output_schema` describes a JSON object.
    `metadata` is never sent to the provider.
    """

    instructions: str = ""
    messages: list[Message] = []
    tools: tuple[ToolSpec, ...] = ()
    tool_choice: str | None = None
    output_schema: dict[str, Any] | None = None
    metadata: dict[str, Any] | None = None
    provider_tools: tuple[ProviderTool, ...] = ()


class FailedModel(Struct, frozen=True, omit_defaults=True, gc=False):
    """An attempt at a model call that failed, before a later one was answered. The details are its `ModelError`'s."""

    provider: str
    model: str
    kind: str
    message: str
    status: int | None = None


class ModelResponse(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """A model's reply.

    `provider` and `model` say who answered. Retinue fills them in if the model leaves them empty.
    `failed_models` lists, in order, each model that a `Fallback` gave up on and each attempt that was retried.
    """

    text: str = ""
    tool_calls: list[ToolCall] = []
    reasoning: list[Reasoning] = []
    usage: Usage = NO_USAGE
    finish_reason: FinishReason = "stop"
    citations: tuple[Citation, ...] = ()
    provider: str = ""
    model: str = ""
    failed_models: tuple[FailedModel, ...] = ()


def citations_for(output: object, replies: Iterable[ModelResponse]) -> list[Citation]:
    """The replies' citations, each once. Only those of a reply that is the output keep their positions."""
    found = (
        citation if reply.text == output else replace(citation, start=0, end=0)
        for reply in replies
        for citation in reply.citations
    )
    return list(dict.fromkeys(found))
