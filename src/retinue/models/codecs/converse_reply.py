"""Replies from Amazon Bedrock's Converse API."""

from typing import Any

from msgspec import Struct, to_builtins
from msgspec.json import Decoder as JsonDecoder

from retinue.core.jsonio import loads_as
from retinue.core.messages import Citation, ModelResponse
from retinue.core.usage import Usage
from retinue.models.base import Deltas
from retinue.models.codecs.base import Decoder, joined, tool_call
from retinue.models.codecs.layout import Layout
from retinue.models.faults import slip


class _Text(Struct, gc=False):
    text: str = ""
    signature: str = ""


class _Reasoning(Struct, gc=False, rename="camel"):
    reasoning_text: _Text | None = None  # in a whole reply. A stream has its fields here.
    text: str = ""
    signature: str = ""
    redacted_content: bytes = b""


class _Use(Struct, gc=False, rename="camel", omit_defaults=True):
    tool_use_id: str = ""
    name: str = ""
    input: Any = None
    type: str | None = None


class _Web(Struct, gc=False):
    url: str = ""


class _Location(Struct, gc=False):
    web: _Web | None = None


class _Source(Struct, gc=False, rename="camel"):
    title: str = ""
    source: str = ""
    source_content: list[_Text] = []
    location: _Location | None = None


class _Cited(Struct, gc=False):
    content: list[_Text] = []
    citations: list[_Source] = []


class _Part(Struct, gc=False, rename="camel"):
    """A whole block, or the start or a piece of one."""

    text: str | None = None
    reasoning_content: _Reasoning | None = None
    tool_use: _Use | None = None
    tool_result: dict[str, Any] | list[Any] | None = None
    citation: _Source | None = None
    citations_content: _Cited | None = None


class _Usage(Struct, gc=False, rename="camel"):
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_input_tokens: int | None = None
    cache_write_input_tokens: int | None = None


class _Message(Struct, gc=False):
    content: list[_Part] = []


class _Output(Struct, gc=False):
    message: _Message


class _Body(Struct, gc=False, rename="camel"):
    """A whole reply, or the inside of an event."""

    output: _Output | None = None
    content_block_index: int = 0
    start: _Part | None = None
    delta: _Part | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None


class _Block(Struct):
    texts: list[str] = []
    thoughts: list[str] = []
    inputs: list[str] = []
    signature: str = ""
    redacted: bytes = b""
    use: _Use | None = None
    result: dict[str, Any] | None = None
    sources: list[_Source] = []


_BODY = JsonDecoder(_Body)


class ConverseDecoder(Decoder):
    def __init__(self, tag: str, deltas: Deltas | None) -> None:
        super().__init__(tag, deltas)
        self.binary = deltas is not None
        self._blocks: dict[int, _Block] = {}
        self._usage = _Usage()

    def event(self, data: bytes) -> None:
        body = loads_as(data, _BODY)
        if part := body.delta or body.start:
            self._add(body.content_block_index, part, whole=False)
        self._end(body)

    def whole(self, data: bytes) -> None:
        body = loads_as(data, _BODY)
        for index, part in enumerate(body.output.message.content if body.output else ()):
            self._add(index, part, whole=True)
        self._end(body)

    def response(self) -> ModelResponse:
        layout, thoughts = Layout(), []
        answered = {block.result.get("toolUseId") for block in self._blocks.values() if block.result}
        for block in self._blocks.values():
            if thought := joined(block.thoughts):
                thoughts.append(thought)
            if block.signature:  # a model that does not sign its reasoning refuses to be sent it
                layout.own({"reasoningContent": {"reasoningText": {"text": thought, "signature": block.signature}}})
            elif block.redacted:
                layout.own({"reasoningContent": {"redactedContent": to_builtins(block.redacted)}})
            if block.texts or block.sources:
                text = joined(block.texts)
                layout.text(text, citations=[_citation(source, text) for source in block.sources])
            if use := block.use:
                call = tool_call(use.name, joined(block.inputs) or use.input, use.tool_use_id)
                if use.type == "server_tool_use" or use.tool_use_id in answered:  # the provider has run it
                    layout.own({"toolUse": {**to_builtins(use), "input": call.arguments}})
                else:
                    layout.call(call)
            if block.result:
                layout.own({"toolResult": block.result})
        usage = self._usage
        cached, written = usage.cache_read_input_tokens or 0, usage.cache_write_input_tokens or 0
        counted = Usage(
            input_tokens=usage.input_tokens + cached + written,
            output_tokens=usage.output_tokens,
            cached_tokens=cached,
            cache_write_tokens=written,
        )
        return ModelResponse(**layout.fields(self._tag, thoughts), usage=counted, finish_reason=self._finish_reason)

    def _add(self, index: int, part: _Part, *, whole: bool) -> None:
        if (block := self._blocks.get(index)) is None:
            block = self._blocks[index] = _Block()
        cited = part.citations_content
        if text := "".join(piece.text for piece in cited.content) if cited else part.text:
            block.texts.append(text)
            if self._deltas is not None:
                self._deltas.text(text)
        if cited or part.citation:
            block.sources += cited.citations if cited else [part.citation or _Source()]
        if reasoning := part.reasoning_content:
            thought = reasoning.reasoning_text or reasoning
            block.thoughts.append(thought.text)
            block.signature += thought.signature
            block.redacted += reasoning.redacted_content
            self._think(thought.text)
        if use := part.tool_use:
            block.use = block.use or use
            if not whole and isinstance(use.input, str):
                block.inputs.append(use.input)
        if isinstance(part.tool_result, dict):
            block.result = {"content": [], **part.tool_result}
        elif part.tool_result and block.result:
            block.result["content"] += part.tool_result

    def _end(self, body: _Body) -> None:
        self._usage = body.usage or self._usage
        if (reason := body.stop_reason) is None:
            return
        if reason.startswith("malformed"):
            raise slip(f"the reply ended with {reason}")
        if reason in ("max_tokens", "model_context_window_exceeded"):
            self._finish_reason = "length"
        elif reason in ("guardrail_intervened", "content_filtered", "refusal"):
            self._finish_reason = "refusal"
        self.finished = True


def _citation(source: _Source, text: str) -> Citation:
    web = source.location and source.location.web
    quote = "".join(piece.text for piece in source.source_content)
    return Citation(url=web.url if web else source.source, title=source.title, quote=quote, end=len(text))
