"""Replies from Anthropic's Messages API."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder as JsonDecoder

from retinue.core.jsonio import loads_as
from retinue.core.messages import Citation, ModelResponse
from retinue.core.usage import Usage
from retinue.models.base import Deltas
from retinue.models.codecs.base import Decoder, encode, joined, tool_call
from retinue.models.codecs.layout import Layout
from retinue.models.faults import Fault, reported, slip


class _Details(Struct, gc=False):
    thinking_tokens: int | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens_details: _Details | None = None
    iterations: "list[_Usage] | None" = None
    type: str | None = None  # of an iteration


class _Message(Struct, gc=False):
    content: list[dict[str, Any]] | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None
    model: str | None = None
    container: dict[str, Any] | None = None
    error: Any = None


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    citation: dict[str, Any] | None = None
    content: Any = None
    encrypted_content: str | None = None
    container: dict[str, Any] | None = None
    stop_reason: str | None = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    incomplete: Any = None
    delta: _Delta | None = None
    content_block: dict[str, Any] | None = None
    message: _Message | None = None
    usage: _Usage | None = None
    error: Any = None


_EVENT, _MESSAGE = JsonDecoder(_Event), JsonDecoder(_Message)


class AnthropicDecoder(Decoder):
    def __init__(self, tag: str, deltas: Deltas | None) -> None:
        super().__init__(tag, deltas)
        # Each block as it started, and the pieces of its text, thinking or input.
        self._blocks: dict[int, tuple[dict[str, Any], list[str]]] = {}
        self._earlier: list[dict[str, Any]] = []  # the blocks of the turn's earlier requests
        self._usage = _Usage()
        self._paused = False
        self._container: str | None = None  # where the provider is running code for this turn

    def event(self, data: bytes) -> None:
        event = loads_as(data, _EVENT)
        kind, delta = event.type, event.delta
        if kind == "content_block_delta" and delta:
            if event.index not in self._blocks:
                self._start(event.index, {"type": "text" if delta.text is not None else "thinking"})
            block, pieces = self._blocks[event.index]
            if delta.text:
                pieces.append(delta.text)
                if self._deltas is not None:
                    self._deltas.text(delta.text)
            elif delta.thinking:
                pieces.append(delta.thinking)
                self._think(delta.thinking)
            elif delta.partial_json:
                pieces.append(delta.partial_json)
            elif delta.signature:
                block["signature"] = f"{block.get('signature') or ''}{delta.signature}"
            elif delta.citation:
                block["citations"] = [*(block.get("citations") or ()), delta.citation]
            elif block.get("type") == "compaction":  # which comes whole, in one delta
                given = {"content": delta.content, "encrypted_content": delta.encrypted_content}
                block.update({name: value for name, value in given.items() if value is not None})
        elif kind == "content_block_stop" and event.incomplete:
            self._blocks.pop(event.index, None)
        elif kind == "content_block_start" and event.content_block:
            self._start(event.index, event.content_block)
        elif kind == "message_start" and event.message:
            self._begin(event.message)
        elif kind == "message_delta":
            self._count(event.usage)
            self._stop(delta or _Delta())
        elif kind == "message_stop":
            self.closed = True
            self.finished = self.finished or bool(self._blocks)
        elif event.error or kind == "error":
            raise reported(event.error or "the stream ended in an error")

    def whole(self, data: bytes) -> None:
        message = loads_as(data, _MESSAGE)
        if message.error:
            raise reported(message.error)
        self._begin(message)
        self._stop(message)
        self.finished = message.content is not None

    def response(self) -> ModelResponse:
        layout, thoughts = Layout(), []
        for block in self._whole_blocks():
            if (kind := block.get("type")) == "text":
                sources = block.get("citations") or ()
                citations = [_citation(source, block["text"]) for source in sources]
                layout.text(block["text"], {"citations": sources} if sources else None, citations)
            elif kind == "tool_use":
                layout.call(tool_call(str(block.get("name") or ""), block.get("input"), str(block.get("id") or "")))
            else:  # thinking, a summary of the conversation, or the work of a tool that the provider runs
                thoughts += [block["thinking"]] if kind == "thinking" else []
                layout.own(block)
        # The tokens that went on summarising the conversation are counted apart from the rest.
        parts = [self._usage, *(part for part in self._usage.iterations or () if part.type == "compaction")]
        return ModelResponse(
            **layout.fields(self._tag, thoughts),
            usage=sum(map(_counted, parts[1:]), _counted(parts[0])),
            finish_reason="length" if self._paused else self._finish_reason,
            model=self._model,
        )

    def continuation(self, first_body: bytes) -> bytes | None:
        if not self._paused:
            return None
        blocks = [block for block in self._whole_blocks() if block.get("type") != "text" or block["text"].strip()]
        if blocks and blocks[-1].get("type") == "text":  # the API refuses white space at the very end
            blocks[-1] = {**blocks[-1], "text": blocks[-1]["text"].rstrip()}
        self._earlier, self._blocks, self._usage = list(self._whole_blocks()), {}, _Usage()
        self._paused = self.finished = self.closed = False
        said = b',{"role":"assistant","content":%b}' % encode(blocks) if blocks else b""
        container = b',"container":%b' % encode(self._container) if self._container else b""
        return b"%b%b]%b}" % (first_body.removesuffix(b"]}"), said, container)

    def _whole_blocks(self) -> Iterator[dict[str, Any]]:
        yield from self._earlier
        for block, pieces in self._blocks.values():
            kind, text = block.get("type"), joined(pieces)
            if kind == "thinking":
                yield {**block, "thinking": text}
            elif kind == "text":
                # `file_id` is in a reply's citations, and is refused in a request's.
                found = [source for source in block.get("citations") or () if isinstance(source, dict)]
                sources = [{name: value for name, value in source.items() if name != "file_id"} for source in found]
                yield {"type": "text", "text": text, **({"citations": sources} if sources else {})}
            elif text:
                call = tool_call("", text, "-")
                yield {**block, "input": call.malformed if call.malformed and kind == "tool_use" else call.arguments}
            else:
                yield block

    def _begin(self, message: _Message) -> None:
        self._count(message.usage)
        self._model = message.model or self._model
        for index, block in enumerate(message.content or ()):
            self._start(index, block)

    def _start(self, index: int, block: dict[str, Any]) -> None:
        kind = block.get("type")
        text = str(block.get(kind) or "") if kind in ("text", "thinking") else ""
        self._blocks[index] = block, [text]
        if text:
            (self._say if kind == "text" else self._think)(text)

    def _count(self, usage: _Usage | None) -> None:
        """A later count replaces an earlier one, field by field."""
        for name in usage.__struct_fields__ if usage else ():
            if (value := getattr(usage, name)) is not None:
                setattr(self._usage, name, value)

    def _stop(self, ending: _Message | _Delta) -> None:
        reason = ending.stop_reason
        if reason == "schema_enforcement_failed":
            raise slip("the model's output did not fit its schema")
        if reason == "server_timeout":
            raise Fault("timeout", "the provider's own time limit cut the reply off", advice="Ask for less at once.")
        if reason in ("max_tokens", "model_context_window_exceeded"):
            self._finish_reason = "length"
        elif reason == "refusal":
            self._finish_reason = "refusal"
        self._paused = self._paused or reason in ("pause_turn", "compaction")
        self._container = (ending.container or {}).get("id") or self._container
        self.finished = self.finished or reason is not None


def _counted(usage: _Usage) -> Usage:
    cached, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
    return Usage(
        input_tokens=(usage.input_tokens or 0) + cached + written,
        output_tokens=usage.output_tokens or 0,
        cached_tokens=cached,
        cache_write_tokens=written,
        reasoning_tokens=(usage.output_tokens_details or _Details()).thinking_tokens or 0,
    )


def _citation(source: dict[str, Any], text: str) -> Citation:
    return Citation(
        url=str(source.get("url") or source.get("source") or ""),
        title=str(source.get("title") or source.get("document_title") or ""),
        quote=str(source.get("cited_text") or ""),
        end=len(text),
    )
