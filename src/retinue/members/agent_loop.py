"""An agent's loop: ask the model, run the tools that it calls, and go round until it answers."""

import re
from typing import Any

from msgspec import Struct

from retinue.core.context import Context, current_context
from retinue.core.errors import ConfigError, StuckError, suggestion
from retinue.core.events import ModelCallCompletedEvent, ToolCallCompletedEvent
from retinue.core.messages import ModelRequest, ToolCall
from retinue.core.patterns import FINISH, PatternContext, ReadPartial
from retinue.members.history import History
from retinue.members.instructions import Instructions
from retinue.members.outputs import read_output
from retinue.members.toolbox import Toolbox, by_name, instructions_of, tools_of
from retinue.members.window import Window
from retinue.tools.base import Tool
from retinue.tools.frontend import FrontendTools
from retinue.tools.schema import ObjectSchema
from retinue.tools.toolset import Toolset

TRANSFER = "transfer_to_"
CHOICES = ("auto", "none", "required")

_GO_ON: Any = object()
_WRITTEN_CALL = r'(?m)<tool_call>|^\s*(?:```\w*\s*)?\{\s*"name"\s*:\s*"([\w-]+)"\s*,\s*"(?:arguments|parameters)"'


class Rules(Struct, frozen=True, kw_only=True):
    """An agent's arguments, checked. `verbatim` names the tools whose result can be the agent's answer."""

    name: str
    instructions: Instructions
    toolbox: Toolbox  # of its own tools
    toolsets: tuple[Toolset, ...]
    tool_choice: str | None
    output_type: Any
    output_schema: ObjectSchema | None
    history: History | None
    corrections: int
    read_partial: ReadPartial | None
    verbatim: frozenset[str]


class _Mistake(Exception):
    """Something for the model to correct. `correction` is what to tell it, unless tool results already have."""

    def __init__(self, problem: str, correction: str | None = None) -> None:
        self.problem, self.correction = problem, correction


class AgentLoop:
    def __init__(self, rules: Rules, ctx: PatternContext) -> None:
        self.rules, self.ctx = rules, ctx
        self.conversation = conversation = ctx.conversation()
        routes, read_only = conversation.routes, ctx.read_only
        self.routes = tuple(spec.name for spec in routes) if routes else ()
        self.toolsets = rules.toolsets
        if conversation.has_frontend and not any(isinstance(toolset, FrontendTools) for toolset in self.toolsets):
            self.toolsets += (FrontendTools(),)
        self.toolbox = Toolbox(rules.toolbox.all, routes, read_only) if routes or read_only else rules.toolbox
        self.window = Window(rules.history, ctx)
        self.has_called = self.has_nudged = self.has_passed_on = False
        self.last_round: object = None
        self.repeats = 0
        self.misfits = 0  # answers in a row that did not fit the output type

    async def run(self) -> Any:
        ctx, conversation, turn, mistakes = self.ctx, self.conversation, 0, 0
        await conversation.take_messages()
        while True:
            if self.toolsets:
                await self._choose_tools()
            await self.window.prepare(turn)
            reply = await conversation.call_model(
                self._request,
                is_routing=self._is_routing if self.routes else None,
                read_partial=self.rules.read_partial,
                on_overflow=self.window.shrink,
            )
            if ctx.resumed:
                self._offer_reader()  # a replayed call has built no request
            try:
                output, mistakes = await self._act_on(reply), 0
            except _Mistake as mistake:
                output, mistakes = _GO_ON, mistakes + 1
                # A retry or a resume of a run that got stuck here gives the model one more go.
                if mistakes > self.rules.corrections and not ctx.failed_after(reply):
                    message = f"It made no progress in {mistakes} replies: {mistake.problem}"
                    raise ctx.error(StuckError, message) from None
                if mistake.correction:
                    conversation.say(mistake.correction, step=f"~note{turn}")
            if self.has_passed_on:
                return output
            if output is not _GO_ON:
                self.misfits = 0
            turn += 1
            if not await conversation.take_messages() and output is not _GO_ON:
                return output

    async def _choose_tools(self) -> None:
        rules, ctx = self.rules, current_context() or self.ctx
        found: list[Tool] = []
        from_frontend: list[Tool] = []
        for toolset in self.toolsets:
            (from_frontend if isinstance(toolset, FrontendTools) else found).extend(await tools_of(toolset, ctx))
        tools = by_name(rules.name, [*rules.toolbox.all.values(), *found])
        # The user's application must not take the place of anything that is the agent's own.
        tools |= {tool.name: tool for tool in from_frontend if tool.name not in tools and tool.name not in self.routes}
        self.toolbox = Toolbox(tools, self.conversation.routes, ctx.read_only)

    def _offer_reader(self) -> None:
        if reader := self.window.reader():
            self.toolbox = self.toolbox.with_reader(reader)

    async def _request(self, ctx: Context) -> ModelRequest:
        rules = self.rules
        self._offer_reader()
        instructions = await rules.instructions.render(ctx)
        if self.toolsets or self.conversation.briefing:
            added = [await instructions_of(toolset, ctx) for toolset in self.toolsets]
            instructions = "\n\n".join(filter(None, [instructions, *added, self.conversation.briefing]))
        # Many providers enforce a schema only when there are no tools, so they go once a correction has not helped.
        offered = self.misfits < 2
        return ModelRequest(
            instructions=instructions,
            messages=self.window.messages(),
            tools=self.toolbox.specs if offered else (),
            tool_choice=self._tool_choice() if offered and rules.tool_choice else None,
            output_schema=rules.output_schema.schema if rules.output_schema else None,
        )

    def _tool_choice(self) -> str | None:
        choice = self.rules.tool_choice
        if choice is None or not self.toolbox.specs or (self.has_called and choice != "none"):
            return None
        if choice in CHOICES or choice in self.toolbox.offered:
            return choice
        if choice in self.toolbox.all:
            return None  # it is withheld here, and a provider refuses to force a tool that it is not offered
        raise ConfigError(f"tool_choice={choice!r} is not one of its tools.{suggestion(choice, self.toolbox.offered)}")

    def _is_routing(self, call: ToolCall) -> bool:
        return call.name in self.routes or (call.name.startswith(TRANSFER) and call.name not in self.toolbox.offered)

    async def _act_on(self, reply: ModelCallCompletedEvent) -> Any:
        response = reply.response
        if not response.tool_calls:
            return self._answer(response.text)
        self.misfits = 0
        results = await self.conversation.call_tools(reply, self.toolbox.offered, self.toolbox.explain_missing)
        if reply.routing:
            return self._route(response.tool_calls[reply.routing[0]], response.text)
        calls = response.tool_calls
        self._watch_for_repeats(reply, [(c.name, c.arguments, r.result) for c, r in zip(calls, results, strict=True)])
        # Even a call that was refused counts, or a model that must call a tool could never say that it failed.
        self.has_called = self.has_called or any(call.name in self.toolbox.offered for call in calls)
        if results[0].status == "error" and all(result.status == "error" for result in results):
            raise _Mistake(f"its last call, to {results[-1].tool}, got: {results[-1].result}")
        if len(results) == 1 and results[0].tool in self.rules.verbatim and results[0].status == "ok":
            return await self._verbatim(results[0])
        return _GO_ON

    def _watch_for_repeats(self, reply: ModelCallCompletedEvent, this_round: list[tuple[str, Any, Any]]) -> None:
        self.repeats = self.repeats + 1 if this_round == self.last_round else 1
        self.last_round = this_round
        if (
            self.repeats > 1
            and self.repeats > (self.ctx.limit("repeats") or self.repeats)
            and not self.ctx.failed_after(reply)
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
            correction = f"{self.rules.name}, you cannot hand off to {wanted}. You can reach: {targets}."
            raise _Mistake(f"it tried to hand off to {wanted!r}", correction)
        if call.name != FINISH:
            self.conversation.pass_on()
            self.has_passed_on = True
            return text
        answer = call.arguments.get("answer")
        if not isinstance(answer, str) or not answer.strip():
            raise _Mistake("it called finish with no answer", "finish needs your whole answer, as text, in `answer`.")
        return self._answer(answer)

    def _answer(self, text: str) -> Any:
        rules = self.rules
        if not text.strip():
            raise _Mistake("they were empty", "Your reply was empty. Answer, or call a tool.")
        may_nudge = self.toolbox.specs and not self.has_nudged and rules.corrections
        written = may_nudge and ("{" in text or "<" in text) and re.search(_WRITTEN_CALL, text)
        if written and written[1] in (None, *self.toolbox.offered, *self.routes):
            self.has_nudged = True
            raise _Mistake(
                "it wrote a tool call as text", "You wrote a tool call as text, so it did not run. Call the tool."
            )
        if rules.output_schema is None:
            return text
        try:
            return read_output(text, rules.output_type, rules.output_schema)
        except ValueError as error:
            self.misfits += 1
            correction = f"Your reply does not fit the schema: {error}. Reply with only the corrected JSON."
            raise _Mistake(f"its output does not fit its type ({error})", correction) from None

    async def _verbatim(self, result: ToolCallCompletedEvent) -> Any:
        try:
            return await self.conversation.value_of(result, self.rules.output_type)
        except ValueError:
            return _GO_ON  # the leader puts it in the right form
