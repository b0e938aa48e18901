"""The conversation that a pattern holds. `core.patterns.SharedConversation` says what each of its names means."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from retinue.core import events as e
from retinue.core.context import Callee
from retinue.core.errors import ConfigError, RunError, is_overflow
from retinue.core.jsonio import as_text
from retinue.core.messages import Message, ToolCall, ToolSpec
from retinue.core.patterns import FINISH, BuildRequest, IsRouting, ReadPartial
from retinue.core.shortening import Summary
from retinue.core.values import thaw_as, to_json
from retinue.engine.contexts.names import StepNames
from retinue.engine.execution.settings import is_member, names_of
from retinue.engine.format import keys
from retinue.engine.format.conversation import Conversation
from retinue.engine.format.given import has_frontend
from retinue.engine.format.records import KINDS_WITH_CONVERSATION, Record
from retinue.engine.replay.index import RecordedStep
from retinue.engine.steps.frame import Join
from retinue.engine.steps.from_code import call_member
from retinue.engine.steps.functions import restored
from retinue.engine.steps.model_call import ModelCaller
from retinue.engine.steps.perform import gather
from retinue.engine.steps.step import Step
from retinue.engine.steps.tool_call import call_tool
from retinue.tools.base import Tool

E = TypeVar("E", bound=e.Event)

_RECORDABLE = (e.MessageEvent, e.HandoffEvent, e.HistoryCondensedEvent, e.HistoryShortenedEvent)


class RunConversation:
    """Every addition is journaled, so a replay and the session's history build the same conversation."""

    __slots__ = ("_callers", "_counts", "_log", "_names", "_results", "_step")

    def __init__(self, step: Step, names: StepNames) -> None:
        frame = step.frame
        self._step, self._names = step, names
        if frame.join:
            self._log = frame.join.conversation.copy()
        else:
            self._log = frame.earlier.copy() if frame.earlier else Conversation()
            self._log.add(frame.input_message)
        self._callers: dict[e.Purpose, ModelCaller] = {}
        self._counts: dict[str, int] = {}
        self._results: list[Record] = []  # of the last reply's tool calls
        frame.forwards_messages = False
        is_known = step.parent or frame.member.kind in KINDS_WITH_CONVERSATION or step.recorded_child(keys.CONVERSATION)
        if not is_known:
            step.execution.write(
                Record(step.event(e.StepCompletedEvent, keys.CONVERSATION, name="converse"), "private")
            )

    def _count(self, what: str) -> int:
        count = self._counts[what] = self._counts.get(what, -1) + 1
        return count

    def _name(self, given: str | None, prefix: str) -> str:
        return self._names.claim(f"{prefix}{self._count(prefix)}" if given is None else given)

    @property
    def messages(self) -> list[Message]:
        return self._log.messages

    @property
    def shown(self) -> list[Message]:
        return self._log.shown

    @property
    def summary(self) -> Summary | None:
        return self._log.summary

    @property
    def tokens(self) -> int:
        return self._log.tokens

    @property
    def route(self) -> ToolCall | None:
        return self._log.route

    @property
    def routes(self) -> tuple[ToolSpec, ...]:
        return join.routes if (join := self._step.frame.join) else ()

    @property
    def briefing(self) -> str:
        return join.briefing if (join := self._step.frame.join) else ""

    @property
    def has_frontend(self) -> bool:
        frame, given = self._step.frame, self._step.execution.given
        while given and frame.join and frame.parent:
            frame = frame.parent
        return frame.parent is None and bool(given) and has_frontend(given)

    @property
    def last_holder(self) -> str | None:
        holders = {} if self._step.parent else self._step.execution.session.holders
        return next((holders[name] for name in names_of(self._step.frame.member) if name in holders), None)

    def transcript(self, last: int = 0) -> str:
        return self._log.as_text(last)

    def say(self, message: Message | str, *, step: str | None = None) -> None:
        if isinstance(message, str):
            message = Message("user", message, note=True)
        if not isinstance(message, Message) or message.role == "tool" or message.tool_calls:
            raise ConfigError("say takes text, or a Message that is neither a tool call nor a tool's result.")
        self.record(e.MessageEvent, step=step, message=message)

    def record(self, kind: type[E], /, *, step: str | None = None, **fields: Any) -> E:
        if kind not in _RECORDABLE:
            raise ConfigError(f"record takes one of {', '.join(k.__name__ for k in _RECORDABLE)}. Or use ctx.emit.")
        self._log.apply(event := self._step.emit_once(self._name(step, "~event"), kind, **fields))
        return event

    async def take_messages(self) -> bool:
        step, turn, count = self._step, self._count("take_messages"), 0
        inbox = step.execution.inbox
        if not (step.recorded or inbox):
            return False
        while (recorded := step.recorded_child(keys.taken_message(turn, count))) and recorded.done:
            self._log.apply(
                step.emit_once(recorded.segment, e.MessageEvent)
            )  # a replay takes them where they first came
            count += 1
        if not (inbox and step.frame.takes_messages):
            return count > 0
        if following := self._next_recorded_step():
            if following.done or following.draft or following.run:
                return count > 0  # they come too late for that step
            step.execution.replay.visit(following)
        await step.wait_for_replay()
        while inbox:
            id, text = inbox.pop(0)
            segment, count = keys.taken_message(turn, count), count + 1
            self._log.apply(step.emit_once(segment, e.MessageEvent, shape=id, message=Message("user", text)))
        return count > 0

    def _next_recorded_step(self) -> RecordedStep | None:
        for segment, child in self._step.recorded.children.items() if self._step.recorded else ():
            is_message = child.done and isinstance(child.done.event, e.MessageEvent)
            if child.began > self._step.replayed_until and not (is_message or segment.startswith(keys.OPTIONAL)):
                return child
        return None

    async def give_turn(
        self,
        member: Callee[Any],
        *,
        briefing: str = "",
        shared: bool = False,
        routes: Sequence[ToolSpec] = (),
        step: str | None = None,
    ) -> Any:
        if not is_member(member):
            raise ConfigError(f"give_turn takes a member, not {member!r}.")
        if routes and not shared:
            raise ConfigError("give_turn takes routes= only with shared=True.")
        run, log, segment, join = self._step, self._log, self._name(step, "turn"), None
        if member.joins_conversations:
            seen = log if shared else log.heard_by(member.name)
            join = Join("shares" if shared else "hears", seen, tuple(routes), briefing)
        log.route, shared = None, shared and join is not None
        try:
            output = await call_member(run, segment, member, None if join else log.as_text(), join)
        finally:
            if shared and (child := run.execution.journal.index().runs[run.frame.run_id].node.children.get(segment)):
                log.absorb(child.run.records if child.run else ())
        is_said = shared and not self.route and log.messages[-1].role == "assistant"
        if not (is_said or (self.route and self.route.name != FINISH)):
            self.say(Message("assistant", as_text(to_json(output)), member.name), step=keys.said(segment))
        return output

    def pass_on(self) -> None:
        self._step.frame.passed_on = True

    async def call_model(
        self,
        build: BuildRequest,
        *,
        purpose: e.Purpose = "reply",
        model: Any = None,
        is_routing: IsRouting | None = None,
        on_overflow: Callable[[], Awaitable[bool]] | None = None,
        read_partial: ReadPartial | None = None,
        step: str | None = None,
    ) -> e.ModelCallCompletedEvent:
        if purpose not in self._callers:
            self._callers[purpose] = ModelCaller(self._log, purpose)
        segment = self._name(step, keys.REPLY if purpose == "reply" else purpose)
        parent = self._step.innermost()  # the call may be part of a decision
        while True:
            try:
                done = await self._callers[purpose].call_model(parent, segment, build, model, is_routing, read_partial)
            except RunError as error:
                if not (on_overflow and is_overflow(error) and await on_overflow()):
                    raise
                if parent.recorded:  # or the stored failure would be raised again
                    parent.execution.journal.index().find(parent.frame.run_id, parent.child_key(segment)).reopen()
            else:
                reply: e.ModelCallCompletedEvent = done.event
                self._log.apply(reply)
                return reply

    async def call_tools(
        self, reply: e.ModelCallCompletedEvent, tools: Mapping[str, Tool], unknown: Callable[[str], str] | None = None
    ) -> list[e.ToolCallCompletedEvent]:
        unknown = unknown or "There is no tool {!r}.".format
        batches: list[list[Any]] = [[]]
        for position, call in enumerate(reply.response.tool_calls):
            if position not in reply.routing:
                tool = tools.get(call.name) or next((t for t in tools.values() if call.name in t.previous_names), None)
                job = partial(call_tool, self._step, keys.tool_call(reply.step, position), call, tool, unknown)
                if tool and tool.sequential:
                    batches += [[job], []]
                else:
                    batches[-1].append(job)
        self._results = []
        for batch in batches:
            self._results += await gather(self._step, [job() for job in batch])
        for record in self._results:
            self._log.apply(record.event)
        return [record.event for record in self._results]

    async def value_of(self, result: e.ToolCallCompletedEvent, as_type: Any = None) -> Any:
        shape = next((record.shape for record in self._results if record.event is result), None)
        return thaw_as(result.result, shape, as_type) if as_type else await restored(self._step, result.result, shape)
