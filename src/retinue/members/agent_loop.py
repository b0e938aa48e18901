"""The one model-and-tools loop: ask the model, run what it calls, and go round until it answers."""

import re
from functools import partial
from typing import TYPE_CHECKING, Any

from retinue.core.errors import ConfigError, StuckError, suggestion
from retinue.core.events import ModelCallCompletedEvent
from retinue.core.messages import ModelRequest, ToolCall
from retinue.core.values import thaw_as
from retinue.engine.context import Step
from retinue.engine.conversation import call_segment, note
from retinue.engine.effects import restored
from retinue.engine.model_call import Caller
from retinue.engine.records import Record
from retinue.engine.scope import Scope
from retinue.engine.tool_call import call_tool
from retinue.members.history import Window
from retinue.members.outputs import read_output
from retinue.members.talk import opening_conversation, say, take_messages
from retinue.tools.base import Tool

if TYPE_CHECKING:
    from retinue.members.agent import Agent

TRANSFER = "transfer_to_"
FINISH = "finish"
CHOICES = ("auto", "none", "required")

_GO_ON: Any = object()
_WRITTEN_CALL = re.compile(
    r'<tool_call>|^\s*(?:```\w*\s*)?\{\s*"name"\s*:\s*"([\w-]+)"\s*,\s*"(?:arguments|parameters)"', re.M
)


class _Slip(Exception):
    """Something for the model to correct. `correction` is what to tell it, unless tool results already have."""

    def __init__(self, problem: str, correction: str | None = None) -> None:
        self.problem, self.correction = problem, correction


class AgentLoop:
    def __init__(self, agent: "Agent[Any]", ctx: Scope, tools: dict[str, Tool]) -> None:
        self.agent, self.ctx, self.all_tools = agent, ctx, tools
        self.tools = {n: t for n, t in tools.items() if t.read_only or t.delegates} if ctx.is_read_only else tools
        self.routes = {spec.name: spec for spec in ctx.seat.routes} if ctx.seat else {}
        self.specs = (*[tool.spec for tool in self.tools.values()], *self.routes.values())
        self.conversation = opening_conversation(ctx)
        self.window = Window(agent.history, ctx, self.conversation) if agent.history else None
        self.caller = Caller(ctx, self.conversation, is_routing=self._is_routing if ctx.seat else None)
        self.turn = 0
        self.has_called = self.has_nudged = False
        self.last_round: object = None
        self.repeats = 0
        self.misfits = 0  # answers in a row that did not fit the output type

    async def run(self) -> Any:
        ctx, conversation, slips = self.ctx, self.conversation, 0
        await take_messages(ctx, conversation, 0, "m0")
        while True:
            if self.window:
                await self.window.condense(self.turn)
            reply = await self.caller.ask(f"m{self.turn}", self._request)
            conversation.apply(reply)
            try:
                output, slips = await self._act_on(reply), 0
            except _Slip as slip:
                output, slips = _GO_ON, slips + 1
                if slips > self.agent.corrections and not self._is_being_retried():
                    raise ctx.error(StuckError, f"It made no progress in {slips} replies: {slip.problem}") from None
                if slip.correction:
                    say(ctx, conversation, f"~note{self.turn}", note(slip.correction))
            if ctx.passed_on:
                return output
            if output is not _GO_ON:
                self.misfits = 0
            self.turn += 1
            if not await take_messages(ctx, conversation, self.turn, f"m{self.turn}") and output is not _GO_ON:
                return output

    def _is_being_retried(self) -> bool:
        """A retry or a resume of a run that got stuck here gives the model one more go."""
        past, reply = self.ctx.past, self.ctx.past_of(f"m{self.turn}")
        return bool(past and reply and reply.done and reply.done.event.seq < past.failed_at)

    async def _request(self, step: Step) -> ModelRequest:
        agent, seat = self.agent, self.ctx.seat
        instructions = await agent._instructions.render(step)
        if seat and seat.briefing:
            instructions = f"{instructions}\n\n{seat.briefing}".lstrip()
        # Many providers enforce a schema only when there are no tools, so they go once a correction has not helped.
        offered = self.misfits < 2
        return ModelRequest(
            instructions=instructions,
            messages=self.window.messages() if self.window else self.conversation.messages,
            tools=self.specs if offered else (),
            tool_choice=self._tool_choice() if offered else None,
            output_schema=agent._schema.schema if agent._schema else None,
        )

    def _tool_choice(self) -> str | None:
        choice = self.agent.tool_choice
        if choice is None or not self.specs or (self.has_called and choice != "none"):
            return None
        if choice in CHOICES or choice in self.tools:
            return choice
        if choice in self.all_tools:
            return None  # it is withheld here, and a provider refuses to force a tool that it is not offered
        raise ConfigError(f"tool_choice={choice!r} is not one of its tools.{suggestion(choice, self.tools)}")

    def _is_routing(self, call: ToolCall) -> bool:
        return call.name in self.routes or (
            bool(self.routes) and call.name.startswith(TRANSFER) and call.name not in self.tools
        )

    async def _act_on(self, reply: ModelCallCompletedEvent) -> Any:
        response = reply.response
        if not response.tool_calls:
            return self._answer(response.text)
        self.misfits = 0
        calls = [(i, call) for i, call in enumerate(response.tool_calls) if i not in reply.routing]
        records = await self._call_tools(reply.step, calls)
        if reply.routing:
            return self._route(response.tool_calls[reply.routing[0]], response.text)
        results = [record.event for record in records]
        self._watch_for_repeats([(c.name, c.arguments, r.result) for (_, c), r in zip(calls, results, strict=True)])
        # Even a call that was refused counts, or a model that must call a tool could never say that it failed.
        self.has_called = self.has_called or any(call.name in self.tools for _, call in calls)
        if all(result.status == "error" for result in results):
            raise _Slip(f"its last call, to {results[-1].tool}, got: {results[-1].result}")
        if len(results) == 1 and results[0].tool in self.agent._verbatim and results[0].status == "ok":
            return await self._verbatim(records[0])
        return _GO_ON

    async def _call_tools(self, reply: str, calls: list[tuple[int, ToolCall]]) -> list[Record]:
        """Calls run at once, except that a sequential one waits for those before it and holds up those after."""
        batches: list[list[Any]] = [[]]
        for position, call in calls:
            tool = self.tools.get(call.name)
            job = partial(call_tool, self.ctx, call_segment(reply, position), call, tool, self._unknown_tool)
            if tool and tool.sequential:
                batches += [[job], []]
            else:
                batches[-1].append(job)
        records: list[Record] = []
        for batch in batches:
            records += await self.ctx.together(batch)
        for record in records:
            self.conversation.apply(record.event)
        return records

    def _unknown_tool(self, name: str) -> str:
        if name in self.all_tools:
            return f"{name} was not run, and cannot be: you are read-only."
        return f"There is no tool {name!r}.{suggestion(name, [spec.name for spec in self.specs])}"

    def _watch_for_repeats(self, this_round: list[tuple[str, Any, Any]]) -> None:
        self.repeats = self.repeats + 1 if this_round == self.last_round else 1
        self.last_round = this_round
        if (
            self.repeats > 1
            and self.repeats > (self.ctx.limit("repeats") or self.repeats)
            and not self._is_being_retried()
        ):
            raise self.ctx.error(
                StuckError,
                f"It called {this_round[0][0]} {self.repeats} times in a row with the same arguments and result. "
                "If that is meant, as in polling, raise Limits(repeats=...).",
            )

    def _route(self, call: ToolCall, text: str) -> Any:
        if call.name not in self.routes:
            targets = ", ".join(name.removeprefix(TRANSFER) for name in self.routes if name != FINISH) or "nobody"
            wanted = call.name.removeprefix(TRANSFER)
            # By name, as whoever holds the conversation next will read this too.
            correction = f"{self.agent.name}, you cannot hand off to {wanted}. You can reach: {targets}."
            raise _Slip(f"it tried to hand off to {wanted!r}", correction)
        if call.name != FINISH:
            self.ctx.passed_on = True
            return text
        answer = call.arguments.get("answer")
        if not isinstance(answer, str) or not answer.strip():
            raise _Slip("it called finish with no answer", "finish needs your whole answer, as text, in `answer`.")
        return self._answer(answer)

    def _answer(self, text: str) -> Any:
        agent = self.agent
        if not text.strip():
            raise _Slip("they were empty", "Your reply was empty. Answer, or call a tool.")
        written = self.specs and not self.has_nudged and agent.corrections and _WRITTEN_CALL.search(text)
        if written and written[1] in (None, *self.tools, *self.routes):
            self.has_nudged = True
            raise _Slip(
                "it wrote a tool call as text", "You wrote a tool call as text, so it did not run. Call the tool."
            )
        if agent._schema is None:
            return text
        try:
            return read_output(text, agent.output_type, agent._schema)
        except ValueError as error:
            self.misfits += 1
            correction = f"Your reply does not fit the schema: {error}. Reply with only the corrected JSON."
            raise _Slip(f"its output does not fit its type ({error})", correction) from None

    async def _verbatim(self, record: Record) -> Any:
        if self.agent.output_type is None:
            return await restored(self.ctx, record.event.result, record.shape)
        try:
            return thaw_as(record.event.result, record.shape, self.agent.output_type)
        except ValueError:
            return _GO_ON  # the leader puts it in the right form
