"""Replies from Google's Gemini API. A stream is a series of replies in the same form as a whole one."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, to_builtins
from msgspec.json import Decoder as JsonDecoder

from retinue.core.jsonio import loads_as
from retinue.core.messages import Citation, ModelResponse
from retinue.core.usage import Usage
from retinue.models.base import Deltas
from retinue.models.codecs.base import Decoder, encode, joined, tool_call
from retinue.models.codecs.layout import Layout
from retinue.models.faults import Fault, reported, slip

_SLIPS = "MALFORMED_FUNCTION_CALL", "MALFORMED_RESPONSE", "UNEXPECTED_TOOL_CALL", "TOO_MANY_TOOL_CALLS"
_NORMAL = "STOP", "FINISH_REASON_UNSPECIFIED"


class _Call(Struct, gc=False):
    name: str = ""
    args: Any = None
    id: str | None = None


class _Part(Struct, gc=False, rename="camel", omit_defaults=True):
    text: str | None = None
    thought: bool | None = None
    thought_signature: str | None = None
    function_call: _Call | None = None
    tool_call: Any = None
    tool_response: Any = None
    executable_code: Any = None
    code_execution_result: Any = None
    inline_data: Any = None


class _Content(Struct, gc=False):
    parts: list[_Part] | None = None


class _Source(Struct, gc=False):
    uri: str = ""
    title: str = ""
    text: str = ""


class _Found(Struct, gc=False, rename="camel"):
    web: _Source | None = None
    retrieved_context: _Source | None = None
    maps: _Source | None = None


class _Segment(Struct, gc=False, rename="camel"):
    start_index: int = 0  # in bytes
    end_index: int = 0
    text: str = ""


class _Support(Struct, gc=False, rename="camel"):
    segment: _Segment | None = None
    grounding_chunk_indices: list[int] = []


class _Grounding(Struct, gc=False, rename="camel"):
    grounding_chunks: list[_Found] | None = None
    grounding_supports: list[_Support] | None = None


class _Candidate(Struct, gc=False, rename="camel"):
    index: int | None = None
    content: _Content | None = None
    finish_reason: str | None = None
    finish_message: str | None = None
    continuation_token: str | None = None
    grounding_metadata: _Grounding | None = None


class _Usage(Struct, gc=False, rename="camel"):
    prompt_token_count: int = 0
    tool_use_prompt_token_count: int = 0
    candidates_token_count: int = 0
    thoughts_token_count: int = 0
    cached_content_token_count: int = 0


class _Feedback(Struct, gc=False, rename="camel"):
    block_reason: str | None = None


class _Chunk(Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] | None = None
    usage_metadata: _Usage | None = None
    prompt_feedback: _Feedback | None = None
    model_version: str | None = None
    error: Any = None


_CHUNK = JsonDecoder(_Chunk)
_BODY: JsonDecoder[_Chunk | list[_Chunk]] = JsonDecoder(_Chunk | list[_Chunk])


class GeminiDecoder(Decoder):
    def __init__(self, tag: str, deltas: Deltas | None) -> None:
        super().__init__(tag, deltas)
        self._layout = Layout()
        self._thoughts: list[str] = []
        self._usage = _Usage()
        self._found: list[_Found] = []
        self._supports: list[_Support] = []
        self._paused = False
        self._token: str | None = None

    def event(self, data: bytes) -> None:
        self._read(loads_as(data, _CHUNK))

    def whole(self, data: bytes) -> None:
        body = loads_as(data, _BODY)
        for chunk in body if isinstance(body, list) else [body]:
            self._read(chunk)
        if isinstance(body, _Chunk) and body.candidates and body.candidates[0].content:
            self.finished = True

    def response(self) -> ModelResponse:
        self._end_text()
        usage = self._usage
        counted = Usage(
            input_tokens=usage.prompt_token_count + usage.tool_use_prompt_token_count,
            output_tokens=usage.candidates_token_count + usage.thoughts_token_count,
            cached_tokens=usage.cached_content_token_count,
            reasoning_tokens=usage.thoughts_token_count,
        )
        fields = self._layout.fields(self._tag, [joined(self._thoughts)] if self._thoughts else [])
        if self._found:
            fields["citations"] = tuple(dict.fromkeys(_citations(self._found, self._supports, fields["text"])))
        reason = "length" if self._paused else self._finish_reason
        return ModelResponse(**fields, usage=counted, finish_reason=reason, model=self._model)

    def continuation(self, first_body: bytes) -> bytes | None:
        if not (self._paused and (token := self._token)):
            return None
        self._usage, self._token = _Usage(), None
        self._paused = self.finished = self.closed = False
        return b'{"continuationToken":%b,%b' % (encode(token), first_body[1:])

    def _read(self, chunk: _Chunk) -> None:
        if chunk.error:
            raise reported(chunk.error)
        if (usage := chunk.usage_metadata) and (usage.prompt_token_count or usage.candidates_token_count):
            self._usage = usage
        self._model = chunk.model_version or self._model
        if chunk.prompt_feedback and chunk.prompt_feedback.block_reason:
            self._finish_reason, self.finished = "refusal", True
        if chunk.candidates and not (candidate := chunk.candidates[0]).index:
            for part in (candidate.content and candidate.content.parts) or ():
                self._part(part)
            if grounding := candidate.grounding_metadata:
                if grounding.grounding_chunks != self._found:  # a stream sends the new ones, or all of them again
                    self._found += grounding.grounding_chunks or ()
                self._supports += grounding.grounding_supports or ()
            self._token = candidate.continuation_token or self._token
            if candidate.finish_reason:
                self._finish(candidate.finish_reason, candidate.finish_message or "")

    def _part(self, part: _Part) -> None:
        signed = {"thoughtSignature": part.thought_signature} if part.thought_signature else None
        if call := part.function_call:
            self._end_text()
            self._layout.call(tool_call(call.name, call.args, call.id), signed)
        elif (
            part.tool_call
            or part.tool_response
            or part.executable_code
            or part.code_execution_result
            or part.inline_data
        ):
            self._end_text()
            self._layout.own(to_builtins(part))  # the work of a tool that the provider runs
        elif part.thought:
            self._thoughts.append(part.text or "")
            self._think(part.text or "")
            if signed:
                self._end_text()
                self._layout.own({"text": part.text or "", "thought": True, **signed})
        else:
            if signed:  # a signed part is never merged with its neighbours
                self._end_text()
            if part.text:
                self._say(part.text)
            if signed:
                self._end_text(signed)

    def _end_text(self, signed: dict[str, str] | None = None) -> None:
        if self._texts or signed:
            self._layout.text(joined(self._texts), signed)
            self._texts.clear()

    def _finish(self, reason: str, message: str) -> None:
        if reason in _SLIPS:
            raise slip(f"{reason} {message}")
        if reason == "MISSING_THOUGHT_SIGNATURE":
            raise reported({"message": f"{reason} {message}", "code": 400})
        if reason == "OTHER":
            raise Fault("server", f"the reply stopped early, for no given reason. {message}".strip())
        if reason == "CONTINUATION":
            self._paused = True
        elif reason == "MAX_TOKENS":
            self._finish_reason = "length"
        elif reason not in _NORMAL:  # the rest are kinds of filter
            self._finish_reason = "refusal"
        self.finished = True


def _citations(found: list[_Found], supports: list[_Support], text: str) -> Iterator[Citation]:
    sources = [item.web or item.retrieved_context or item.maps or _Source() for item in found]
    data = text.encode(errors="replace")
    for support in supports or [_Support(grounding_chunk_indices=list(range(len(sources))))]:
        segment = support.segment or _Segment(end_index=len(data))
        start, end = (len(data[:index].decode(errors="ignore")) for index in (segment.start_index, segment.end_index))
        # Positions count from the start of one part of the reply, so in a later part the words are further on.
        if segment.text and (later := text.find(segment.text, start)) >= 0:
            start, end = later, later + len(segment.text)
        for source in (sources[index] for index in support.grounding_chunk_indices if 0 <= index < len(sources)):
            yield Citation(url=source.uri, title=source.title, quote=source.text, start=start, end=end)
