"""Replies from the Chat Completions API. A whole reply is read as a stream of one chunk."""

from json import JSONDecoder
from typing import Any

from msgspec import Struct
from msgspec.json import Decoder as JsonDecoder

from retinue.core.jsonio import loads, loads_as
from retinue.core.messages import ModelResponse, Reasoning, ToolCall
from retinue.core.usage import NO_USAGE, Usage
from retinue.models.base import Deltas
from retinue.models.codecs.base import Decoder, joined, tool_call
from retinue.models.faults import Fault, reported, slip

_OPEN, _CLOSE = "<think>", "</think>"
_Count = float | None  # some servers write 12.0


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class _Call(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Delta(Struct, gc=False):
    content: str | list[dict[str, Any]] | None = None
    tool_calls: list[_Call] | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    reasoning_details: list[dict[str, Any]] | None = None
    refusal: str | None = None


class _Choice(Struct, gc=False):
    index: int | None = None
    delta: _Delta | None = None
    message: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Details(Struct, gc=False):
    cached_tokens: _Count = None
    cache_write_tokens: _Count = None
    reasoning_tokens: _Count = None


class _Usage(Struct, gc=False):
    prompt_tokens: _Count = None
    completion_tokens: _Count = None
    total_tokens: _Count = None
    prompt_tokens_details: _Details | None = None
    completion_tokens_details: _Details | None = None
    prompt_cache_hit_tokens: _Count = None
    num_cached_tokens: _Count = None
    cached_tokens: _Count = None


class _Groq(Struct, gc=False):
    usage: _Usage | None = None
    error: Any = None


class _Chunk(Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    x_groq: _Groq | None = None
    error: Any = None
    message: Any = None  # of an error that is not wrapped


_CHUNK = JsonDecoder(_Chunk)
_NO_DETAILS = _Details()


class _Draft(Struct):
    """A tool call whose arguments are still arriving."""

    id: str | None
    name: str
    pieces: list[str]
    parsed: Any = None
    extra_content: Any = None

    def call(self) -> ToolCall:
        call = tool_call(self.name, self.parsed or joined(self.pieces), self.id)
        if call.malformed is not None and (arguments := _restated(self.pieces)) is not None:
            return tool_call(self.name, arguments, call.id)
        return call


class ChatDecoder(Decoder):
    def __init__(self, tag: str, deltas: Deltas | None) -> None:
        super().__init__(tag, deltas)
        self._usage: _Usage | None = None
        self._drafts: list[_Draft] = []
        self._latest: dict[int | None, _Draft] = {}
        self._thoughts: list[str] = []
        self._form = ""  # where the reasoning came, so that it can go back there
        self._details: list[dict[str, Any]] = []
        self._held: str | None = ""  # text that may be part of a think tag; None once the answer has begun
        self._inline = ""  # "open" inside a think block, then "closed"

    def event(self, data: bytes, whole: bool = False) -> None:
        chunk = loads_as(data, _CHUNK)
        if error := chunk.error or (chunk.x_groq and chunk.x_groq.error):
            raise reported(error)
        if chunk.message and "error" in ((fields := loads(data)).get("object"), fields.get("type")):
            raise reported(fields)
        for choice in chunk.choices or ():
            if choice.index and not whole:
                continue
            if (delta := choice.message if whole else choice.delta) is None and not (self._texts or self._drafts):
                delta = choice.delta or choice.message
            if delta is not None:
                if delta.reasoning_content is not None or delta.reasoning or delta.reasoning_details:
                    self._reason(delta)
                if content := delta.content:
                    if self._held is None and isinstance(content, str):
                        self._texts.append(content)
                        if self._deltas is not None:
                            self._deltas.text(content)
                    else:
                        self._content(content)
                if delta.tool_calls:
                    self._calls(delta.tool_calls, whole)
                if delta.refusal:
                    self._finish_reason = "refusal"
                    self._say(delta.refusal)
            if choice.finish_reason or choice.error:
                self._finish(choice)
            if whole:
                self.finished = delta is not None or self._finish_reason != "stop"
                if choice.finish_reason == "tool_calls" and not self._drafts:  # Copilot gives each call a choice
                    for other in chunk.choices or ():
                        self._calls((other.message and other.message.tool_calls) or [], whole)
                break
        if chunk.usage is not None:
            self._usage = chunk.usage
        elif chunk.x_groq is not None:
            self._usage = chunk.x_groq.usage or self._usage

    def whole(self, data: bytes) -> None:
        self.event(data, whole=True)

    def close(self) -> None:
        self.closed = True
        self.finished = self.finished or bool(self._texts or self._held or self._drafts)

    def response(self) -> ModelResponse:
        if self._held:
            (self._thought if self._inline == "open" else self._say)(self._held)
        calls, reasoning = [], []
        if self._details:
            reasoning.append(Reasoning(joined(self._thoughts), self._tag, {"details": self._details}))
        elif self._form and (self._thoughts or self._drafts):
            reasoning.append(Reasoning(joined(self._thoughts), self._tag, {"form": self._form}))
        for draft in self._drafts:
            call = draft.call()
            if call.name or call.arguments or call.malformed:  # some servers pad a reply with an empty call
                calls.append(call)
            if draft.extra_content:  # Gemini's signature
                reasoning.append(Reasoning("", self._tag, {"call": draft.name, "extra_content": draft.extra_content}))
        return ModelResponse(
            text=joined(self._texts),
            tool_calls=calls,
            reasoning=reasoning,
            usage=self._counted(self._usage) if self._usage else NO_USAGE,
            finish_reason=self._finish_reason,
        )

    def _finish(self, choice: _Choice) -> None:
        reason = (choice.finish_reason or "").partition(":")[0]  # Gemini adds its own reason after a colon
        if choice.error or reason in ("error", "network_error", "abort"):
            raise reported(choice.error or "the provider stopped the reply with an error")
        if reason == "insufficient_system_resource":
            raise Fault("overloaded", "the provider stopped the reply for lack of capacity")
        if reason in ("function_call_filter", "repetition"):
            raise slip(f"the reply ended with {choice.finish_reason}")
        if reason in ("length", "model_length", "max_tokens", "model_context_window_exceeded"):
            self._finish_reason = "length"
        elif reason in ("content_filter", "sensitive"):
            self._finish_reason = "refusal"
        self.finished = True

    def _calls(self, calls: list[_Call], whole: bool) -> None:
        for call in calls:
            function = call.function or _Function()
            draft = None if whole else self._draft_of(call, function)
            if draft is None:
                draft = _Draft(call.id, "", [])
                self._drafts.append(draft)
            self._latest[call.index] = draft
            draft.id = draft.id or call.id
            if function.name and function.name != draft.name:
                draft.name += function.name
            if isinstance(function.arguments, str):
                draft.pieces.append(function.arguments)
            elif function.arguments is not None:
                draft.parsed = function.arguments
            draft.extra_content = call.extra_content or draft.extra_content

    def _draft_of(self, call: _Call, function: _Function) -> _Draft | None:
        """The call that a fragment continues. Some servers give every call the same index, or none, or no id."""
        draft = self._latest.get(call.index)
        if draft is None:
            if not self._drafts or function.name:
                return None
            last = self._drafts[-1]
            return last if call.index is None or (not call.id and last.call().malformed) else None
        if call.id and draft.id and call.id != draft.id:
            known = next((other for other in self._drafts if other.id == call.id), None)
            return known or (None if function.name else draft)
        if function.name and draft.name and (function.arguments or function.name != draft.name):
            text = "".join(draft.pieces)
            if draft.parsed is not None or (text.strip() and tool_call("", text, "-").malformed is None):
                again = tool_call(function.name, function.arguments, "-").arguments
                same = call.id and (call.id, function.name) == (draft.id, draft.name)
                return draft if same and draft.call().arguments in ({}, again) else None
        return draft

    def _counted(self, usage: _Usage) -> Usage:
        prompt = usage.prompt_tokens_details or _NO_DETAILS
        cached = prompt.cached_tokens or usage.prompt_cache_hit_tokens or usage.num_cached_tokens or usage.cached_tokens
        inputs, outputs = usage.prompt_tokens or 0, usage.completion_tokens or 0
        reasoning = (usage.completion_tokens_details or _NO_DETAILS).reasoning_tokens or 0
        # xAI counts reasoning beside the completion, and Google in the total alone.
        rest = (usage.total_tokens or 0) - inputs - outputs
        if rest > 0 and (rest == reasoning or self._tag.startswith("gemini/")):
            outputs, reasoning = outputs + rest, rest
        return Usage(
            input_tokens=int(inputs),
            output_tokens=int(outputs),
            cached_tokens=int(cached or 0),
            cache_write_tokens=int(prompt.cache_write_tokens or 0),
            reasoning_tokens=int(reasoning),
        )

    def _reason(self, delta: _Delta) -> None:
        text = delta.reasoning_content or (delta.reasoning if isinstance(delta.reasoning, str) else "")
        if text or not self._form:
            self._form = "reasoning" if text and not delta.reasoning_content else "reasoning_content"
        for detail in delta.reasoning_details or ():
            self._detail(detail)
        text = text or "".join(str(d.get("text") or d.get("summary") or "") for d in delta.reasoning_details or ())
        self._thought(text)

    def _detail(self, detail: dict[str, Any]) -> None:
        """OpenRouter streams a block in fragments and wants it back whole."""
        last = self._details[-1] if self._details else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(str(detail.get("type")))
        if field and all(last.get(name) == detail.get(name) for name in ("type", "index")):
            text = f"{last.get(field) or ''}{detail.get(field) or ''}"
            last.update({name: value for name, value in detail.items() if value}, **{field: text})
        else:
            self._details.append(detail)

    def _thought(self, text: str) -> None:
        if text:
            self._thoughts.append(text)
            self._think(text)

    def _content(self, content: str | list[dict[str, Any]]) -> None:
        if isinstance(content, str):
            self._split_thinking(content)
            return
        for part in content:  # Mistral's chunks
            if isinstance(thinking := part.get("thinking"), list):
                self._form = "chunk"
                self._thought("".join(str(piece.get("text", "")) for piece in thinking if isinstance(piece, dict)))
            elif isinstance(text := part.get("text"), str) and text:
                self._say(text)

    def _split_thinking(self, content: str) -> None:
        """Take a leading <think> block out of the text, wherever the deltas cut its tags."""
        text = (self._held or "") + content
        if not self._inline:
            start = text.lstrip()
            if start.startswith(_OPEN):
                self._inline, self._form, text = "open", self._form or "inline", start[len(_OPEN) :]
            elif _OPEN.startswith(start):
                self._held = text
                return
        if self._inline == "open":
            thought, closed, text = text.partition(_CLOSE)
            if not closed:
                cut = thought.rfind("<")
                cut = cut if cut >= 0 and _CLOSE.startswith(thought[cut:]) else len(thought)
                self._thought(thought[:cut])
                self._held = thought[cut:]
                return
            self._thought(thought)
            self._inline = "closed"
        self._held = ""
        if text := text.lstrip() if self._inline else text:
            self._held = None
            self._say(text)


def _restated(pieces: list[str]) -> Any:
    """The arguments, where a server sent all of them so far in each delta, or sent them twice, or beside a "{}"."""
    pieces = [piece for piece in pieces if piece]
    if len(pieces) > 1 and all(map(pieces[-1].startswith, pieces)):
        return pieces[-1]
    text = joined(pieces).strip()
    found: dict[str, Any] = {}
    while text:
        try:
            value, end = JSONDecoder().raw_decode(text)
        except (ValueError, RecursionError):
            return None
        if not isinstance(value, dict) or (found and value and value != found):
            return None
        text, found = text[end:].lstrip(), found or value
    return found if pieces else None
