"""The bodies of the run API. Requests are checked against these; replies are only described by them."""

import re
from typing import Annotated, Any, Literal

from fastapi import Query
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

Status = Literal["queued", "running", "interrupted", "paused", "completed", "failed", "cancelled"]


def _usable_id(text: str) -> str:
    if text.startswith("~") or re.search(r"[\x00-\x1f\x7f/\ud800-\udfff]", text) or text in (".", ".."):
        raise ValueError("An id is part of a URL: it has no / or control character, and is not ., .. or ~anything")
    return text


NewId = Annotated[str, Field(min_length=1, max_length=200), AfterValidator(_usable_id)]


def text_query(description: str) -> Any:
    return Query(description=description, pattern=r"^[^\x00]*$")


class _Closed(BaseModel):
    model_config = ConfigDict(extra="forbid")


class NewRun(_Closed):
    input: Any = Field(description="Text, or JSON for a member with an `input_type`.", examples=["Where is order 7?"])
    member: str | None = Field(None, description="The member to run. Needed if the server has several.")
    session_id: NewId | None = Field(None, description="The conversation to begin or continue.")
    metadata: dict[str, Any] | None = Field(None, description="Labels, to filter by. No model sees them.")
    run_id: NewId | None = Field(None, description="Makes a retry safe: the same id gives the same run.")
    supersede: bool = Field(False, strict=True, description="Close the session's paused run, if there is one.")
    reply: bool = Field(True, strict=True, description="If false, it is refused and never taken to answer a question.")


class Answers(_Closed):
    answers: dict[str, Any] = Field(
        default_factory=dict,
        description='By request id. An approval takes `true`, `false`, `{"deny": "why"}`, or '
        '`{"arguments": {...}}` to approve a changed call. A question takes the '
        'reply. A call in doubt takes `true` (run it again), `false` (leave it unknown) or `{"outcome": result}`.',
    )


class NewMessage(_Closed):
    text: str = Field(min_length=1, description="It joins the conversation before the next model call.")


class Usage(BaseModel):
    model_calls: int
    tool_calls: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int = Field(description="Input tokens that were read from the provider's cache.")
    cache_write_tokens: int = Field(description="Input tokens that were written to it.")
    reasoning_tokens: int
    total_tokens: int
    cost: float | None = Field(description="US dollars, or null if a model has no known price.")
    known_cost: float = Field(description="The cost of the calls whose price is known.")


class PendingRequest(BaseModel):
    id: str
    kind: Literal["approval", "question", "in_doubt", "timer", "signal"]
    path: list[str] = Field(description="Member names, from the root to the one that asks.")
    tool: str | None
    arguments: dict[str, Any] | None
    question: str | None
    name: str | None = Field(description="Of the signal.")
    until: float | None = Field(description="When a timer ends, or the request expires, in seconds since the epoch.")
    approvers: list[str] = Field(description="The roles that may answer. With none, the run's user or an admin may.")
    may_answer: bool = Field(description="Whether you may.")


class Cause(BaseModel):
    type: str
    detail: str
    frames: list[str] = Field(description="Such as `ledger.py:12 in post`. The last is where it was raised.")


class Failure(BaseModel):
    path: list[str] = Field(description="Member names, from the root to the one that failed.")
    message: str
    type: str = Field(description="The class of the exception.")
    module: str = Field(description="The module of that class.")
    detail: str = Field(description="The exception's own text.")
    status: int | None = Field(description="The provider's HTTP status, if a model call failed.")
    kind: str | None = Field(description="What went wrong, if a model call failed.")
    causes: list[Cause] = Field(description="The exception, then the one that it was raised from, and so on.")


class Citation(BaseModel):
    url: str
    title: str
    quote: str = Field(description="The source's own words, where the provider gives them.")
    start: int = Field(description="With `end`, the part of the output that the source supports. Both may be 0.")
    end: int


class Run(BaseModel):
    run_id: str
    status: Status
    member: str
    input: Any
    output: Any = Field(description="Null until the run has completed.")
    state: dict[str, Any] = Field(description="`ctx.state`, as it was when the run last stopped.")
    usage: Usage
    citations: list[Citation] = Field(description="The sources that the run's models drew on.")
    pending: list[PendingRequest] = Field(description="What a paused run is waiting for.")
    error: Failure | None
    errors: list[Failure] = Field(description="Failures that were contained.")
    session_id: str | None
    user_id: str | None
    tenant: str | None
    closed: bool = Field(description="Whether it can never be resumed.")
    forked_from: str | None
    trial: str | None = Field(description="The evaluation that it is a trial of.")
    feedback: dict[str, Any] | None = Field(description="Its `score`, `comment`, `by` and `time`.")
    metadata: dict[str, Any] | None
    created: float = Field(description="Seconds since the epoch.")
    updated: float


class RunPage(BaseModel):
    runs: list[Run]
    next: str | None = Field(description="Pass it as `before` for the next page. Null on the last.")


class Message(BaseModel):
    role: Literal["user", "assistant", "tool"]
    text: str
    author: str | None = Field(description="The member that said it.")
    files: list[dict[str, Any]]
    tool_calls: list[dict[str, Any]]
    reasoning: list[dict[str, Any]] = Field(description="The readable parts, each with its `text`.")
    call_id: str = Field(description="The call that a tool message answers.")
    tool: str = Field(description="The tool of that call.")
    is_error: bool = Field(description="Whether a tool message reports an error.")
    note: bool = Field(description="Whether the runtime wrote it, in the user's role.")


class History(BaseModel):
    messages: list[Message]


class Erased(BaseModel):
    position: int = Field(description="They came before the message with this index.")
    count: int | None = Field(description="Null if an older journal cannot tell how many there were, if any.")


class ModelRequest(BaseModel):
    instructions: str
    messages: list[Message]
    erased: Erased | None = Field(description="Messages that were sent, but that went with a deleted turn.")
    tools: list[dict[str, Any]] | None = Field(description="Null if an older journal did not keep them.")
    tool_choice: str | None
    output_schema: dict[str, Any] | None
    unused_reply: dict[str, Any] | None = Field(description="For admins: one cut off, or replaced by a hook.")


class ErrorDetail(BaseModel):
    code: str = Field(description="A fixed word, such as `not_found`, `busy` or `too_many_runs`.")
    message: str = Field(description="The cause, for a person.")


class Error(BaseModel):
    error: ErrorDetail
