"""Replies from the Chat Completions API. A whole reply is read as a stream of one chunk."""

from typing import Any, Literal

from msgspec import Struct
from msgspec.json import Decoder as JsonDecoder

from retinue.core.jsonio import loads, loads_as
from retinue.core.messages import Citation, ModelResponse, Reasoning
from retinue.core.usage import NO_USAGE, Usage
from retinue.models.base import Deltas
from retinue.models.codecs.base import Decoder, annotated, joined
from retinue.models.codecs.chat_calls import Calls, Fragment
from retinue.models.codecs.think_tags import Habit, LeadingBlock, ThinkingFirst, split_unopened
from retinue.models.faults import Fault, reported, slip

# Whose model it is. Only one with open weights can be behind a server that leaves its think tags half in the text.
Maker = Literal["google", "closed", "open"]

_CUT = "length", "model_length", "max_tokens", "model_context_window_exceeded", "pause_turn", "continuation"
_FILTERED = (
    "content_filter",
    "sensitive",
    "refusal",
    "safety",
    "recitation",
    "prohibited_content",
    "guardrail_intervened",
)
_BROKEN = "error", "network_error", "abort", "cancelled", "timeout", "server_timeout", "other"
_Count = float | None  # some servers write 12.0


class _Delta(Struct, gc=False):
    content: str | list[dict[str, Any]] | None = None
    tool_calls: list[Fragment] | None = None
    reasoning_content: str | None = None
    reasoning: Any = None
    reasoning_details: list[dict[str, Any]] | None = None
    refusal: str | None = None
    annotations: Any = None
    extra_content: Any = None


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
    model: Any = None
    usage: _Usage | None = None
    x_groq: _Groq | None = None
    error: Any = None
    message: Any = None  # of an error that is not wrapped


_CHUNK = JsonDecoder(_Chunk)
_NO_DETAILS = _Details()


class ChatDecoder(Decoder):
    # Most replies leave these alone, so the defaults are kept on the class.
    _signature: Any = None  # Gemini's, of a reply's text
    _form = ""  # where the reasoning came, so that it can go back there
    _tags: LeadingBlock | None = None  # made for a text that may begin with a tag

    def __init__(self, tag: str, deltas: Deltas | None, maker: Maker, habit: Habit) -> None:
        self._reader, self._maker, self._habit = deltas, maker, habit
        self._guess = ThinkingFirst(deltas) if deltas is not None and habit.thinks_unopened else None
        super().__init__(tag, self._guess or deltas)
        self._usage: _Usage | None = None
        self._calls = Calls()
        self._drafts = self._calls.drafts
        self._citations: list[Citation] = []
        self._thoughts: list[str] = []
        self._details: list[dict[str, Any]] = []
        self._answering = False  # past any block of reasoning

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
                    if self._answering and isinstance(content, str):
                        self._texts.append(content)
                        if self._deltas is not None:
                            self._deltas.text(content)
                    else:
                        self._content(content)
                if delta.tool_calls:
                    self._calls.add(delta.tool_calls, whole)
                if delta.refusal or delta.annotations or delta.extra_content:
                    self._rarer_fields(delta)
            if choice.finish_reason in ("stop", "tool_calls") and not choice.error:
                self.finished = True
            elif choice.finish_reason or choice.error:
                self._finish(choice)
            if whole:
                self.finished = delta is not None or self._finish_reason != "stop"
                if choice.finish_reason == "tool_calls" and not self._drafts:  # Copilot gives each call a choice
                    for other in chunk.choices or ():
                        self._calls.add((other.message and other.message.tool_calls) or [], whole)
                break
        self._model = chunk.model or self._model
        if chunk.usage is not None:
            self._usage = chunk.usage
        elif chunk.x_groq is not None:
            self._usage = chunk.x_groq.usage or self._usage

    def whole(self, data: bytes) -> None:
        self.event(data, whole=True)

    def close(self) -> None:
        self.closed = True
        self.finished = self.finished or bool(self._texts or self._drafts or (self._tags and self._tags.held))

    def response(self) -> ModelResponse:
        text = self._answer()
        calls, reasoning = [], []
        if self._details:
            reasoning.append(Reasoning(joined(self._thoughts), self._tag, {"details": self._details}))
        elif self._form and (self._thoughts or self._drafts):
            reasoning.append(Reasoning(joined(self._thoughts), self._tag, {"form": self._form}))
        elif self._thoughts:
            reasoning.append(Reasoning(joined(self._thoughts), self._tag))
        if self._signature:
            reasoning.append(Reasoning("", self._tag, {"extra_content": self._signature}))
        for draft in self._drafts:
            call = draft.call()
            if call.name or call.arguments or call.malformed:  # some servers pad a reply with an empty call
                calls.append(call)
            if draft.extra_content:  # Gemini's signature
                reasoning.append(Reasoning("", self._tag, {"call": draft.name, "extra_content": draft.extra_content}))
        return ModelResponse(
            text=text,
            tool_calls=calls,
            reasoning=reasoning,
            usage=self._counted(self._usage) if self._usage else NO_USAGE,
            finish_reason=self._finish_reason,
            citations=tuple(self._citations),
            model=self._model if isinstance(self._model, str) else "",
        )

    def _rarer_fields(self, delta: _Delta) -> None:
        if delta.refusal:
            self._finish_reason = "refusal"
            self._say(delta.refusal)
        for note in delta.annotations if isinstance(delta.annotations, list) else ():
            if isinstance(note, dict) and isinstance(source := note.get("url_citation"), dict):
                self._citations.append(annotated(source))
        if "thought_signature" in str(delta.extra_content):
            self._signature = delta.extra_content

    def _finish(self, choice: _Choice) -> None:
        reason = (choice.finish_reason or "").partition(":")[0].lower()  # Gemini adds its own reason after a colon
        if choice.error or reason in _BROKEN:
            raise reported(choice.error or f"the provider stopped the reply early ({reason})")
        if reason == "insufficient_system_resource":
            raise Fault("overloaded", "the provider stopped the reply for lack of capacity")
        if reason in ("function_call_filter", "malformed_function_call", "repetition"):
            raise slip(f"the reply ended with {choice.finish_reason}")
        if reason in _CUT:
            self._finish_reason = "length"
        elif reason in _FILTERED:
            self._finish_reason = "refusal"
        self.finished = True

    def _counted(self, usage: _Usage) -> Usage:
        prompt = usage.prompt_tokens_details or _NO_DETAILS
        cached = prompt.cached_tokens or usage.prompt_cache_hit_tokens or usage.num_cached_tokens or usage.cached_tokens
        inputs, outputs = usage.prompt_tokens or 0, usage.completion_tokens or 0
        reasoning = (usage.completion_tokens_details or _NO_DETAILS).reasoning_tokens or 0
        # xAI counts reasoning beside the completion, and Google in the total alone.
        rest = (usage.total_tokens or 0) - inputs - outputs
        if rest > 0 and (rest == reasoning or self._maker == "google"):
            outputs, reasoning = outputs + rest, rest
        return Usage(
            input_tokens=int(inputs) if inputs > 0 else 0,
            output_tokens=int(outputs) if outputs > 0 else 0,  # some servers write -1 for a count that they lack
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
        if isinstance(content, str) and content[0].isalnum() and self._tags is None:
            self._say(content)  # the usual start, which cannot be a tag
            self._answering = True
            return
        if isinstance(content, str):
            self._tags = self._tags or LeadingBlock("thought" if self._maker == "google" else "think")
            self._take(*self._tags.feed(content))
            return
        for part in content:  # Mistral's chunks
            if isinstance(thinking := part.get("thinking"), list):
                self._form = "chunk"
                self._thought("".join(str(piece.get("text", "")) for piece in thinking if isinstance(piece, dict)))
            elif isinstance(text := part.get("text"), str) and text:
                self._say(text)

    def _take(self, thought: str, text: str) -> None:
        # Gemini wants its signatures back, and not its thoughts.
        if self._tags and self._tags.opened and self._maker != "google":
            self._form = self._form or "inline"
        self._thought(thought)
        if text:
            self._say(text)
            self._answering = True

    def _answer(self) -> str:
        """The text, without any reasoning that only its closing tag gives away."""
        if (tags := self._tags) and tags.held:
            self._take(*tags.finish())
        text = joined(self._texts)
        suspect = "</think>" in text and self._maker == "open" and not (self._thoughts or (tags and tags.opened))
        parts = split_unopened(text) if suspect else None
        self._habit.thinks_unopened = parts is not None
        if parts:
            self._form, self._thoughts, text = "inline", [parts[0]], parts[1]
        misled = joined(self._guess.shown) != text if self._guess else parts is not None
        if misled and self._reader is not None:
            self._reader.reset()
            for show, whole in (self._reader.reasoning, joined(self._thoughts)), (self._reader.text, text):
                if whole:
                    show(whole)
        return text
