"""Replies from Anthropic's Messages API."""

from typing import Any

from msgspec import Struct
from msgspec.json import Decoder as JsonDecoder

from retinue.core.jsonio import loads_as
from retinue.core.messages import ModelResponse
from retinue.core.usage import Usage
from retinue.models.base import Deltas
from retinue.models.codecs.base import Decoder, joined, tool_call
from retinue.models.codecs.layout import Layout
from retinue.models.faults import reported, slip


class _Details(Struct, gc=False):
    thinking_tokens: int | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens_details: _Details | None = None


class _Message(Struct, gc=False):
    content: list[dict[str, Any]] | None = None
    stop_reason: str | None = None
    usage: _Usage | None = None
    error: Any = None


class _Delta(Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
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
        self._usage = _Usage()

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
        elif kind == "content_block_start" and event.content_block:
            self._start(event.index, event.content_block)
        elif kind == "message_start" and event.message:
            self._begin(event.message)
        elif kind == "message_delta":
            self._count(event.usage)
            self._stop(delta.stop_reason if delta else None)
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
        self._stop(message.stop_reason)
        self.finished = message.content is not None

    def response(self) -> ModelResponse:
        layout, thoughts = Layout(), []
        for block, pieces in self._blocks.values():
            kind, text = block.get("type"), joined(pieces)
            if kind == "text":
                layout.text(text)
            elif kind == "tool_use":
                layout.call(
                    tool_call(str(block.get("name") or ""), text or block.get("input"), str(block.get("id") or ""))
                )
            elif kind == "thinking":
                thoughts.append(text)
                layout.own({**block, "thinking": text})
            else:  # redacted thinking, or the work of a tool that the provider runs
                layout.own({**block, "input": tool_call("", text, "-").arguments} if text else block)
        usage = self._usage
        cached, written = usage.cache_read_input_tokens or 0, usage.cache_creation_input_tokens or 0
        counted = Usage(
            input_tokens=(usage.input_tokens or 0) + cached + written,
            output_tokens=usage.output_tokens or 0,
            cached_tokens=cached,
            cache_write_tokens=written,
            reasoning_tokens=(usage.output_tokens_details or _Details()).thinking_tokens or 0,
        )
        return ModelResponse(**layout.fields(self._tag, thoughts), usage=counted, finish_reason=self._finish_reason)

    def _begin(self, message: _Message) -> None:
        self._count(message.usage)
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

    def _stop(self, reason: str | None) -> None:
        if reason == "schema_enforcement_failed":
            raise slip("the model's output did not fit its schema")
        if reason in ("max_tokens", "model_context_window_exceeded", "pause_turn"):
            self._finish_reason = "length"
        elif reason == "refusal":
            self._finish_reason = "refusal"
        self.finished = self.finished or reason is not None
