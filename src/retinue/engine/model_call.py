"""One model call: limits, hooks, streaming, and its place in the journal."""

import os
import time
from collections.abc import Awaitable, Callable
from typing import Any, Literal

from msgspec.structs import force_setattr, replace

from retinue.core import events as e
from retinue.core.errors import ConfigError, ModelError
from retinue.core.hooks import invoke
from retinue.core.messages import Message, ModelRequest, ModelResponse, ToolCall
from retinue.core.readonly import read_only
from retinue.core.usage import NO_USAGE, spent_by
from retinue.core.values import copy_json, to_json
from retinue.engine.activity import perform
from retinue.engine.context import AFTER, Step
from retinue.engine.conversation import Conversation
from retinue.engine.effects import take_slots
from retinue.engine.records import Record
from retinue.engine.scope import Scope
from retinue.models.base import Model
from retinue.models.calling import get_reply

Purpose = Literal["reply", "speaker", "summary"]

# A follower that joins in mid-reply catches up from a recap, which short replies always carry and long ones at times.
RECAP_ALWAYS = 200
RECAP_SECONDS = 0.25


class _Deltas:
    """Turns a reply's pieces into events. Its cost does not depend on how deep the run is."""

    __slots__ = (
        "_journal",
        "_key",
        "_length",
        "_listeners",
        "_pieces",
        "_recapped",
        "_stamp",
        "_tree",
        "_try",
        "given",
        "has_text",
    )

    def __init__(self, step: Step) -> None:
        self._tree, self._stamp, self._key = step.tree, step.scope.stamp, step.key
        self._journal, self._listeners = step.tree.journal, step.tree.listeners
        self.given = self.has_text = False
        self._pieces: list[str] = []
        self._try = self._length = 0
        self._recapped = 0.0

    def _emit(self, kind: Any, *text: str) -> None:
        journal = self._journal
        journal.seq = seq = journal.seq + 1
        event = kind(*self._stamp, seq, time.time(), self._key, *text)
        for listener in self._listeners:
            listener(event)
        if self._tree.live:
            journal.relay(Record(event, place=self._place(event) if kind is e.TextDeltaEvent else None))

    def _place(self, event: e.TextDeltaEvent) -> tuple[int, int, str | None]:
        start, recap = self._length, None
        if start < RECAP_ALWAYS or event.time - self._recapped > RECAP_SECONDS:
            recap, self._recapped = "".join(self._pieces), event.time
            self._pieces = [recap]
        self._pieces.append(event.text)
        self._length += len(event.text)
        return self._try, start, recap

    def text(self, text: str) -> None:
        self.given = self.has_text = True
        self._emit(e.TextDeltaEvent, text)

    def reasoning(self, text: str) -> None:
        self.given = True
        self._emit(e.ReasoningDeltaEvent, text)

    def reset(self) -> None:
        if self.given:
            self.given = self.has_text = False
            self._pieces, self._length, self._try = [], 0, self._try + 1
            self._emit(e.TextResetEvent)

    async def drain(self) -> None:
        if (reader := self._tree.reader) and reader.full:
            await reader.room()


class Caller:
    """Makes one run's model calls for one purpose."""

    def __init__(
        self,
        scope: Scope,
        conversation: Conversation,
        purpose: Purpose = "reply",
        model: Model | str | None = None,
        is_routing: Callable[[ToolCall], bool] | None = None,
    ) -> None:
        self._scope, self._conversation, self._purpose = scope, conversation, purpose
        self._model, self._is_routing = scope.resolve(model), is_routing
        self._instructions: str | None = None
        self._ids: set[str] = set()
        self._ids_read = 0

    async def ask(self, segment: str, build: Callable[[Step], Awaitable[ModelRequest]]) -> e.ModelCallCompletedEvent:
        async def body(step: Step) -> Record:
            await step.gate()
            if step.past and step.past.draft:
                step.tree.state.replay(step.past.writes())
                step.started = False
                return await self._conclude(step, step.past.draft.event.response)
            response = await self._call(step, await build(step))
            if self._scope.hooks.after_model:  # it is paid for, so a hook that raises must not lose it
                event = step.event(e.ModelCallCompletedEvent, step.key, response=response, purpose=self._purpose)
                step.finish(Record(event, "draft"))
            return await self._conclude(step, response)

        event: e.ModelCallCompletedEvent = (await perform(self._scope, segment, Step, body)).event
        return event

    async def _call(self, step: Step, request: ModelRequest) -> ModelResponse:
        scope, tree, model = self._scope, step.tree, self._model
        scope.reserve("model_calls")
        try:
            response = await self._before(step, request) if scope.hooks.before_model else None
            if scope.is_rationed:
                await take_slots(step)
            step.check()
            self._announce(step, request)
            deltas = _Deltas(step) if self._purpose == "reply" else None
            if response is None:
                await tree.commit()
                response = await get_reply(model, request, deltas if tree.reader or tree.live else None)
                step.free_slots()
        except BaseException:
            for tally in scope.tallies:
                tally.model_calls -= 1
            raise
        if deltas and response.text and not deltas.has_text:
            deltas.text(response.text)
        usage = spent_by(response.usage, scope.member.name)
        scope.spend(usage)
        return replace(response, usage=usage)

    async def _before(self, step: Step, request: ModelRequest) -> ModelResponse | None:
        request.messages, request.metadata = list(request.messages), copy_json(step.metadata)
        for message in request.messages:  # the conversation's own, which a hook must not change
            for call in message.tool_calls:
                if type(call.arguments) is dict:
                    force_setattr(call, "arguments", read_only(call.arguments, "arguments"))
        for hook in self._scope.hooks.before_model:
            if (response := await invoke(hook, step, request)) is not None:
                return replace(_as_response(response, "before_model"), usage=NO_USAGE)
        if not isinstance(request.instructions, str) or not all(isinstance(m, Message) for m in request.messages):
            raise ConfigError(
                "A before_model hook must leave `instructions` as text and `messages` as a list of Message."
            )
        return None

    def _announce(self, step: Step, request: ModelRequest) -> None:
        changed = request.instructions != self._instructions
        self._instructions = request.instructions
        event = step.event(
            e.ModelCallStartedEvent,
            step.key,
            model=self._model.name,
            provider=self._model.provider,
            purpose=self._purpose,
            instructions=request.instructions if changed else None,
        )
        step.started = True
        step.write(Record(event, sent=_slices(request.messages, self._conversation.messages)), request=request)

    async def _conclude(self, step: Step, response: ModelResponse) -> Record:
        if hooks := self._scope.hooks.after_model:
            usage, step.phase = response.usage, AFTER
            for hook in hooks:
                calls = [replace(c, arguments=read_only(c.arguments, "arguments")) for c in response.tool_calls]
                shown = replace(response, tool_calls=calls, reasoning=list(response.reasoning))
                if (replacement := await invoke(hook, step, shown)) is not None:
                    response = replace(_as_response(replacement, "after_model"), usage=usage)
            await step.wrap_up()
        if response.finish_reason != "stop":
            step.unusable = response.usage
            raise _unusable(self._model, response)
        routing: tuple[int, ...] = ()
        if response.tool_calls:
            response = self._with_unique_ids(response)
            if self._is_routing:
                routing = tuple(i for i, call in enumerate(response.tool_calls) if self._is_routing(call))
        event = step.event(
            e.ModelCallCompletedEvent, step.key, response=response, purpose=self._purpose, routing=routing
        )
        return step.finish(Record(event))

    def _with_unique_ids(self, response: ModelResponse) -> ModelResponse:
        """Some servers number calls afresh in each reply, and others refuse a history in which an id comes twice."""
        messages, ids = self._conversation.messages, self._ids
        ids.update([message.call_id for message in messages[self._ids_read :]])
        self._ids_read = len(messages)
        calls = []
        for call in response.tool_calls:
            calls.append(replace(call, id=f"call_{os.urandom(12).hex()}") if not call.id or call.id in ids else call)
            ids.add(calls[-1].id)
        return replace(response, tool_calls=calls)


def _as_response(value: object, hook: str) -> ModelResponse:
    if not isinstance(value, ModelResponse):
        raise ConfigError(f"A {hook} hook returned a {type(value).__name__}. Return None or ModelResponse(text=...).")
    if not isinstance(value.text, str):
        raise ConfigError(f"A {hook} hook returned a ModelResponse whose text is a {type(value.text).__name__}.")
    return replace(value, tool_calls=[replace(call, arguments=to_json(call.arguments)) for call in value.tool_calls])


def _unusable(model: Model, response: ModelResponse) -> ModelError:
    if response.finish_reason == "length":
        message = f"{model.name}'s reply was cut off at its token limit. Raise the model's max_tokens, or ask for less."
        return ModelError(message, kind="truncated")
    reason = f": {response.text[:300]}" if response.text else "."
    return ModelError(
        f"{model.name} refused to answer{reason} Reword the request, or use another model.", kind="refusal"
    )


def _slices(sent: list[Message], whole: list[Message]) -> list[tuple[int, int] | Message] | None:
    """What was sent, in terms of the conversation, which the journal already has."""
    if sent is whole:
        return None
    from_end = {id(message): len(whole) - position for position, message in enumerate(whole)}
    parts: list[tuple[int, int] | Message] = []
    for message in sent:
        if (start := from_end.get(id(message))) is None:
            parts.append(message)
        elif parts and isinstance(last := parts[-1], tuple) and last[1] == start:
            parts[-1] = last[0], start - 1
        else:
            parts.append((start, start - 1))
    return parts
