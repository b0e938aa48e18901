"""One model call: the choice of model, limits, hooks, streaming, and its place in the journal."""

import os
from collections.abc import Coroutine
from functools import partial
from itertools import repeat
from operator import attrgetter
from typing import Any

from msgspec.structs import force_setattr, replace

from retinue.core import events as e
from retinue.core.calls import mended
from retinue.core.errors import ConfigError, ModelError
from retinue.core.hooks import invoke
from retinue.core.messages import Message, ModelRequest, ModelResponse
from retinue.core.patterns import BuildRequest, IsRouting, ReadPartial
from retinue.core.readonly import read_only
from retinue.core.usage import NO_USAGE, spent_by
from retinue.core.values import copy_json, to_json
from retinue.engine.execution.checks import check_model
from retinue.engine.format import keys
from retinue.engine.format.conversation import Conversation
from retinue.engine.format.instructions import LONG, with_quotes
from retinue.engine.format.offers import Offers
from retinue.engine.format.records import Record
from retinue.engine.steps.deltas import DeltaEvents, PartialOutputEvents
from retinue.engine.steps.perform import perform
from retinue.engine.steps.sizes import argument_depth
from retinue.engine.steps.step import Step
from retinue.models.base import Model
from retinue.models.calling import get_reply
from retinue.models.choice import ModelChoice

_FACTS = ("usage", "provider", "model", "failed_models")  # about the call, so a hook's replacement keeps them
_call_id_of = attrgetter("call_id")


async def choose_model(step: Step, choice: ModelChoice | None) -> Model:
    """A function is asked once in each attempt at a member's run."""
    execution, frame = step.execution, step.frame
    if isinstance(choice := choice or frame.model, Model) and not frame.has_cost_limit:
        return choice
    models, name = execution.settings.models, frame.member.name
    if choice is None or isinstance(choice, Model | str):
        model = models.get(choice, name)
        if frame.has_cost_limit:  # a pattern may call a model that `check_tree` did not know of
            check_model(model, name, priced=True)
        return model
    if (key := (frame.run_id, id(choice))) not in execution.done_once:
        if not (chosen := await invoke(choice, step.context)) or not isinstance(chosen, Model | str):
            raise ConfigError(
                f'The model= function must return a Model or "provider:model", not {type(chosen).__name__}.'
            )
        check_model(model := models.get(chosen, name), name, priced=frame.has_cost_limit)
        execution.done_once[key] = model, choice  # the function is kept, so that the id stays its own
    found: Model = execution.done_once[key][0]
    return found


class ModelCaller:
    """Makes the model calls that one conversation has for one purpose."""

    def __init__(self, conversation: Conversation, purpose: e.Purpose) -> None:
        self._conversation, self._purpose = conversation, purpose
        self._instructions: str | None = None  # of the last call
        self._ids: set[str] = set()  # of the conversation's tool calls
        self._ids_read = 0

    def call_model(
        self,
        parent: Step,
        segment: str,
        build: BuildRequest,
        choice: ModelChoice | None,
        is_routing: IsRouting | None,
        read_partial: ReadPartial | None,
    ) -> Coroutine[Any, Any, Record]:
        """Gives the record of a ModelCallCompletedEvent."""
        return perform(parent, segment, partial(self._execute, build, choice, is_routing, read_partial))

    async def _execute(
        self,
        build: BuildRequest,
        choice: ModelChoice | None,
        is_routing: IsRouting | None,
        read_partial: ReadPartial | None,
        step: Step,
    ) -> Record:
        if step.recorded:
            await step.wait_for_replay()
            if step.recorded.draft:
                step.execution.state.replay(step.recorded.writes())
                return await self._conclude(step, step.recorded.draft.event.response, is_routing)
        model = step.execution.stand_in or await choose_model(step, choice)
        response = await self._call(step, model, await build(step.context), read_partial)
        if step.frame.hooks.after_model:  # the reply is paid for, so a hook that raises must not lose it
            event = step.event(e.ModelCallCompletedEvent, step.key, response=response, purpose=self._purpose)
            step.finish(Record(event, "draft"))
        return await self._conclude(step, response, is_routing)

    async def _call(
        self, step: Step, model: Model, request: ModelRequest, read_partial: ReadPartial | None
    ) -> ModelResponse:
        frame, execution = step.frame, step.execution
        frame.reserve("model_calls")
        try:
            response = await self._before(step, request) if frame.hooks.before_model else None
            if frame.has_concurrency_limit:
                await step.take_slots()
            if execution.quota and response is None:
                from retinue.engine.steps.quota import check_spending

                await check_spending(step, execution.quota, model)
            step.raise_if_stopped()
            self._record_start(step, model, request)
            deltas = None
            if self._purpose == "reply" and (execution.reader or execution.has_followers):
                deltas = PartialOutputEvents(step, read_partial) if read_partial else DeltaEvents(step)
            if response is None:
                await execution.commit()
                response = await get_reply(model, request, deltas)
                if step.slots:
                    step.free_slots()
        except BaseException:
            for tally in frame.tallies:
                tally.model_calls -= 1
            raise
        if response.text and self._purpose == "reply" and not (deltas and deltas.has_text):
            (deltas or DeltaEvents(step)).text(response.text)
        if read_partial and isinstance(deltas, PartialOutputEvents):
            deltas.show()
        if calls := response.tool_calls:
            calls = list(map(mended, calls, repeat(argument_depth(step))))
        usage = spent_by(response.usage, frame.member.name)
        frame.spend(usage)
        execution.journal.charge(usage)
        return replace(response, usage=usage, tool_calls=calls)

    async def _before(self, step: Step, request: ModelRequest) -> ModelResponse | None:
        request.messages, request.metadata = list(request.messages), copy_json(step.execution.metadata)
        for message in request.messages:  # the conversation's own, which a hook must not change
            for call in message.tool_calls:
                if type(call.arguments) is dict:
                    force_setattr(call, "arguments", read_only(call.arguments, "arguments"))
        for hook in step.frame.hooks.before_model:
            if (response := await invoke(hook, step.context, request)) is not None:
                return replace(_as_response(response, "before_model"), usage=NO_USAGE)
        if not isinstance(request.instructions, str) or not all(isinstance(m, Message) for m in request.messages):
            raise ConfigError(
                "A before_model hook must leave `instructions` as text and `messages` as a list of Message."
            )
        return None

    def _record_start(self, step: Step, model: Model, request: ModelRequest) -> None:
        changed = request.instructions != self._instructions
        self._instructions = request.instructions
        event = step.event(
            e.ModelCallStartedEvent,
            step.key,
            model=model.name,
            provider=model.provider,
            purpose=self._purpose,
            instructions=request.instructions if changed else None,
        )
        step.started = True
        whole, known = self._conversation.shown, step.execution.done_once
        if (key := (event.path, self._purpose)) not in known:
            known[key] = Offers()
        sent = None if request.messages is whole else _slices(request.messages, whole)
        record = Record(event, sent=sent, offer=known[key].change(request))
        if event.session_id is not None and not step.execution.session.read_oldest:  # or only its end was read
            record.conversation_length = len(whole)
        session = step.execution.session
        if changed and session.state and len(request.instructions) > LONG:
            record.quoting = with_quotes(request.instructions, session.state, session.turns)
            record.event = replace(event, instructions="") if record.quoting else event
        step.execution.write(record, event, request)

    async def _conclude(self, step: Step, response: ModelResponse, is_routing: IsRouting | None) -> Record:
        paid = response
        if hooks := step.frame.hooks.after_model:
            step.key_suffix = keys.AFTER_HOOKS
            for hook in hooks:
                calls = [replace(c, arguments=read_only(c.arguments, "arguments")) for c in response.tool_calls]
                shown = replace(response, tool_calls=calls, reasoning=list(response.reasoning))
                if (replacement := await invoke(hook, step.context, shown)) is not None:
                    response = replace(
                        _as_response(replacement, "after_model"), **{f: getattr(paid, f) for f in _FACTS}
                    )
            await step.finish_children()
        if response.finish_reason != "stop":
            step.unusable_reply = response
            raise _unusable(response.model or step.frame.member.name, response)
        # Only a reply that came from a model has been billed.
        hook_kind = "after_model" if response != paid else None if paid.usage.model_calls else "before_model"
        routing: tuple[int, ...] = ()
        if response.tool_calls:
            response = self._with_unique_ids(response)
            if is_routing:
                routing = tuple(i for i, call in enumerate(response.tool_calls) if is_routing(call))
        event = step.event(
            e.ModelCallCompletedEvent,
            step.key,
            response=response,
            purpose=self._purpose,
            routing=routing,
            replaced_by=hook_kind,
        )
        return step.finish(Record(event))

    def _with_unique_ids(self, response: ModelResponse) -> ModelResponse:
        """Some servers number calls afresh in each reply, and others refuse a history in which an id comes twice."""
        messages, ids = self._conversation.messages, self._ids
        ids.update(map(_call_id_of, messages[self._ids_read :]))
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


def _unusable(model: str, response: ModelResponse) -> ModelError:
    if response.finish_reason == "length":
        message = f"{model}'s reply was cut off at its token limit. Raise the model's max_tokens, or ask for less."
        return ModelError(message, kind="truncated")
    reason = f": {response.text[:300]}" if response.text else "."
    return ModelError(f"{model} refused to answer{reason} Reword the request, or use another model.", kind="refusal")


def _slices(sent: list[Message], whole: list[Message]) -> list[tuple[int, int] | Message]:
    """What was sent, in terms of the conversation, which the journal already has."""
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
