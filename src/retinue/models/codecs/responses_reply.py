"""Replies from OpenAI's Responses API. Deltas go to the reader; the reply is built from the finished items."""

from typing import Any

from msgspec import Struct, convert
from msgspec.json import Decoder as JsonDecoder

from retinue.core.jsonio import loads_as
from retinue.core.messages import ModelResponse
from retinue.core.usage import Usage
from retinue.models.base import Deltas
from retinue.models.codecs.base import Decoder, annotated, joined, tool_call
from retinue.models.codecs.layout import Layout
from retinue.models.faults import reported


class _Details(Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None
    reason: str | None = None


class _Usage(Struct, gc=False):
    input_tokens: int | None = None
    output_tokens: int | None = None
    input_tokens_details: _Details | None = None
    output_tokens_details: _Details | None = None


class _Response(Struct, gc=False):
    status: str | None = None
    model: str | None = None
    output: list[dict[str, Any]] | None = None
    usage: _Usage | None = None
    incomplete_details: _Details | None = None
    error: Any = None


class _Event(Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: dict[str, Any] | None = None
    response: _Response | None = None
    error: Any = None
    code: Any = None
    message: Any = None


class _Part(Struct, gc=False):
    text: str | None = None
    refusal: str | None = None
    annotations: list[dict[str, Any]] | None = None


class _Item(Struct, gc=False):
    type: str = ""
    content: list[_Part] | None = None
    summary: list[_Part] | None = None
    name: str | None = None
    call_id: str | None = None
    arguments: Any = None


_EVENT, _RESPONSE = JsonDecoder(_Event), JsonDecoder(_Response)
_NO_DETAILS = _Details()
_ENDINGS = "response.completed", "response.incomplete", "response.failed", "response.done"
_THINKING = "response.reasoning_summary_text.delta", "response.reasoning_text.delta", "response.reasoning.delta"


class ResponsesDecoder(Decoder):
    def __init__(self, tag: str, deltas: Deltas | None) -> None:
        super().__init__(tag, deltas)
        self._done: list[dict[str, Any]] = []
        self._has_thought = False
        self._response = ModelResponse()

    def event(self, data: bytes) -> None:
        event = loads_as(data, _EVENT)
        kind = event.type
        if kind == "response.output_text.delta" or kind == "response.refusal.delta":
            if event.delta and isinstance(event.delta, str):
                self._say(event.delta)
        elif kind in _THINKING and isinstance(event.delta, str):
            self._has_thought = True
            self._think(event.delta)
        elif kind == "response.reasoning_summary_part.added" and self._has_thought:
            self._think("\n\n")
        elif kind == "response.output_item.done" and event.item:
            self._done.append(event.item)
        elif kind in _ENDINGS and event.response:
            self._finish(event.response, event.response.status or kind.removeprefix("response."))
        elif event.error or kind in ("error", "response.error", "response.failed"):
            raise reported(event.error or {"code": event.code, "message": event.message or "the response failed"})

    def whole(self, data: bytes) -> None:
        response = loads_as(data, _RESPONSE)
        if response.output is not None or response.error:
            self._finish(response, response.status or "completed")

    def response(self) -> ModelResponse:
        return self._response

    def _finish(self, response: _Response, status: str) -> None:
        if response.error or status not in ("completed", "incomplete", "done"):
            raise reported(response.error or f"the response is {status}")
        if status == "incomplete":
            filtered = (response.incomplete_details or _NO_DETAILS).reason == "content_filter"
            self._finish_reason = "refusal" if filtered else "length"
        layout, thoughts = self._laid_out(response.output or self._done)
        fields = layout.fields(self._tag, thoughts)
        if not self._has_thought:
            self._think("\n\n".join(filter(None, thoughts)))
        if fields["text"] and not self._texts:
            self._say(fields["text"])
        fields["text"] = fields["text"] or joined(self._texts)
        self._response = ModelResponse(
            **fields, usage=_usage(response.usage), finish_reason=self._finish_reason, model=response.model or ""
        )
        self.finished = self.closed = True

    def _laid_out(self, output: list[dict[str, Any]]) -> tuple[Layout, list[str]]:
        layout = Layout()
        thoughts: list[str] = []
        answered = any(map(_is_final_answer, output))
        for raw in output:
            if raw.get("type") not in ("message", "function_call", "reasoning"):
                layout.own(raw)  # the work of a tool that the provider runs
                continue
            item = convert(raw, _Item)
            # An id matters only to tie an item to the reasoning before it.
            private = {name: raw[name] for name in (("id", "phase") if thoughts else ("phase",)) if raw.get(name)}
            if item.type == "reasoning":
                thoughts.append("\n\n".join(part.text or "" for part in item.summary or item.content or ()))
                layout.own(_without_nulls(raw))
            elif item.type == "function_call":
                layout.call(tool_call(item.name or "", item.arguments, item.call_id), private)
            elif answered and raw.get("phase") == "commentary":  # said on the way to the answer, and no part of it
                layout.own(_without_nulls(raw))
            else:
                if any(part.refusal for part in item.content or ()):
                    self._finish_reason = "refusal"
                text, notes = _text_and_annotations(item.content or [])
                if notes:
                    private |= {"annotations": notes, **({"id": raw["id"]} if raw.get("id") else {})}
                layout.text(text, private, [annotated(note) for note in notes if note.get("type") != "file_path"])
        return layout, thoughts


def _text_and_annotations(parts: list[_Part]) -> tuple[str, list[dict[str, Any]]]:
    """A message's parts as one, with the annotations' positions moved to fit."""
    text, notes = "", []
    for part in parts:
        for note in part.annotations or ():
            places = (name for name in ("index", "start_index", "end_index") if isinstance(note.get(name), int))
            notes.append({**note, **{name: note[name] + len(text) for name in places}})
        text += part.text or part.refusal or ""
    return text, notes


def _is_final_answer(raw: dict[str, Any]) -> bool:
    return raw.get("phase") == "final_answer" and any(part.text for part in convert(raw, _Item).content or ())


def _without_nulls(raw: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in raw.items() if value is not None}


def _usage(usage: _Usage | None) -> Usage:
    usage = usage or _Usage()
    inputs = usage.input_tokens_details or _NO_DETAILS
    return Usage(
        input_tokens=usage.input_tokens or 0,
        output_tokens=usage.output_tokens or 0,
        cached_tokens=inputs.cached_tokens or 0,
        cache_write_tokens=inputs.cache_write_tokens or 0,
        reasoning_tokens=(usage.output_tokens_details or _NO_DETAILS).reasoning_tokens or 0,
    )
