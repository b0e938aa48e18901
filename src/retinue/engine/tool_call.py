"""One tool call: its arguments, approval, hooks and result, and what a failure of it does."""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from retinue.core import events as e
from retinue.core.errors import ConfigError, RunError, ToolError
from retinue.core.files import File
from retinue.core.hooks import invoke
from retinue.core.messages import ToolCall
from retinue.core.readonly import read_only
from retinue.core.values import copy_json
from retinue.engine.activity import perform
from retinue.engine.context import AFTER, Step
from retinue.engine.conversation import FAILED, UNKNOWN
from retinue.engine.effects import call_function, decide, frozen, restored, settle_doubt, take_slots
from retinue.engine.records import Record
from retinue.engine.requests import ask_person
from retinue.engine.scope import Scope
from retinue.tools.base import Tool

APPROVAL = "~approval"
_HOOKED = "~hooked"
_RULE = "~rule"


async def call_tool(
    scope: Scope, segment: str, call: ToolCall, tool: Tool | None, unknown: Callable[[str], str]
) -> Record:
    """The record of the call's ToolCallCompletedEvent. `unknown` words the reply if there is no such tool."""
    body = partial(_ToolStep.run, call=call, tool=tool, unknown=unknown)
    try:
        return await perform(
            scope,
            segment,
            _ToolStep,
            body,
            policy=scope.policy,
            enters=bool(tool and tool.delegates),
            repeatable=bool(tool and _is_repeatable(tool)),
        )
    except RunError as error:
        reported = scope.contain(segment, error) == "report"
        past = scope.tree.journal.index().find(scope.run_id, segment)
        result = f"This call failed: {error}" if reported else UNKNOWN if past.in_doubt else FAILED
        event = scope.event(
            e.ToolCallCompletedEvent, segment, call_id=call.id, tool=call.name, result=result, status="failed"
        )
        return scope.write(Record(event))


def _is_repeatable(tool: Tool) -> bool:
    return tool.idempotent or tool.read_only or tool.delegates


class _ToolStep(Step):
    _asked: ToolCall
    _delegates: bool

    async def run(self, call: ToolCall, tool: Tool | None, unknown: Callable[[str], str]) -> Record:
        self._asked, self.tool_name, past = call, call.name, self.past
        self.label, self._delegates = f"the tool {call.name!r} failed with ", bool(tool and tool.delegates)
        if past and past.draft:
            self.tree.state.replay(past.writes())
            if self._delegates:
                self.tree.excuse(past)
            await self.gate()
            return await self._after(await restored(self, past.draft.event.result, past.draft.shape))
        if tool is None:
            if past:
                await self.tree.halt(self.tree.mismatch(past))
            return self._result(unknown(call.name), "error")
        try:
            if call.malformed is not None:
                raise ToolError("The arguments were not a JSON object. Send the call again.")
            arguments = tool.parse(call.arguments)
        except ToolError as slip:
            if past and (past.starts or past.children):
                await self.tree.halt(self.tree.mismatch(past))
            return self._result(str(slip), "error")
        if not self._is_past_hooks():
            if past and tool.delegates:
                self.tree.excuse(past)  # its hooks will run again, and come to their own steps
            await self.gate()
        if (tool.requires_approval or self.past_of(APPROVAL)) and (denial := await self._denial(tool, arguments)):
            return self._result(denial, "denied")
        if past and not _is_repeatable(tool) and (answer := await settle_doubt(self, call.name, call.arguments)):
            return self._result(UNKNOWN, "unknown") if answer.approved is False else await self._done(answer.value)
        try:
            result = await self._invoke(tool, arguments)
        except ToolError as slip:
            await self.wrap_up()
            return self._result(str(slip), "error")
        return await self._done(result)

    async def _denial(self, tool: Tool, arguments: dict[str, Any]) -> str | None:
        rule = tool.requires_approval
        if callable(rule) and not self.past_of(APPROVAL):

            async def apply_rule(step: Step) -> bool:
                return bool(await invoke(rule, step, arguments))

            if not await decide(self, _RULE, "requires_approval", apply_rule):
                return None
        elif ruled := self.past_of(_RULE):
            self.tree.state.replay(ruled.writes())
        answer = await ask_person(
            self, APPROVAL, "approval", tool=self._asked.name, arguments=copy_json(self._asked.arguments)
        )
        if answer.approved:
            return None
        return "This call was denied, and was not run." + (f" Reason: {answer.value}" if answer.value else "")

    async def _invoke(self, tool: Tool, arguments: dict[str, Any]) -> Any:
        scope, call, resumed = self.scope, self._asked, bool(self.past and self.past.starts)
        if not resumed:
            scope.reserve("tool_calls")
        result = await self._before() if scope.hooks.before_tool or self.past else None
        if scope.is_rationed and not tool.delegates:
            await take_slots(self)
        self.check()
        self.started = True
        start = self.event(e.ToolCallStartedEvent, self.key, call_id=call.id, tool=call.name, arguments=call.arguments)
        self.write(Record(start))
        if result is not None:
            return result
        if not tool.delegates:
            # Durable before the tool runs: after a crash, a start with no result is how we know to ask.
            await self.tree.commit()
        result = await call_function(self, tool.invoke, (self, arguments), tool.timeout, is_effect=not tool.delegates)
        self.free_slots()
        self.effect_unknown = not tool.delegates  # it has run, so a failure from here on must not simply run it again
        await self.wrap_up()
        return result

    def _is_past_hooks(self) -> bool:
        """A delegation resumes where it was, so its `before_tool` hooks do not run again."""
        return bool(self._delegates and self.past and (self.past.starts or self.past_of(_HOOKED)))

    async def _before(self) -> Any:
        """What the `before_tool` hooks give in the tool's place, or None."""
        if self._is_past_hooks():
            if not (self.past and (hooked := self.past_of(_HOOKED)) and hooked.done):
                return None
            for step in self.past.children.values():
                if step.began <= hooked.began:
                    self.tree.skip(step)
            return await restored(self, hooked.done.event.result, hooked.done.shape)
        result = None
        for hook in self.scope.hooks.before_tool:
            if (result := await self._hook(hook)) is not None:
                break
        if self._delegates and (self.writes or self._counts or result is not None):
            data, shape = frozen(result, "Its result")
            event = self.event(e.StepCompletedEvent, self.inner(_HOOKED), name="before_tool", result=data)
            self.finish(Record(event, "private", shape))
        return result

    async def _hook(self, hook: Callable[..., Any], *result: Any) -> Any:
        shown = replace(self._asked, arguments=read_only(self._asked.arguments, "arguments"))
        try:
            if isinstance(given := await invoke(hook, self, shown, *result), ToolCall):
                raise ConfigError("It returned the call. Return None to let the tool run, or a result in its place.")
            return given
        except Exception:
            self.label, self.in_tool_hook = f"a hook on the tool {shown.name!r} raised ", True
            raise

    async def _done(self, result: Any) -> Record:
        if not self.scope.hooks.after_tool:
            return self._result(result, "ok")
        data, shape = frozen(result, "Its result", "public")
        event = self.event(
            e.ToolCallCompletedEvent, self.key, call_id=self._asked.id, tool=self._asked.name, result=data
        )
        self.finish(Record(event, "draft", shape))
        self.effect_unknown = False
        self.check()
        return await self._after(await restored(self, data, shape))

    async def _after(self, result: Any) -> Record:
        self.phase = AFTER
        for hook in self.scope.hooks.after_tool:
            if (replacement := await self._hook(hook, result)) is not None:
                result = replacement
        await self.wrap_up()
        return self._result(result, "ok")

    def _result(self, result: Any, status: e.ToolStatus) -> Record:
        files: tuple[File, ...] = ()
        shape = None
        if type(result) is not str:
            parts = result if isinstance(result, list | tuple) else [result]
            if files := tuple(part for part in parts if isinstance(part, File)):
                rest = [part for part in parts if not isinstance(part, File)]
                result = "\n".join(rest) if all(isinstance(part, str) for part in rest) else rest
            # Only a model reads a tool's result, but a delegate's may be passed on as the team's output.
            result, shape = frozen(result, "Its result", "all" if self._delegates else "json")
        call = self._asked
        event = self.event(
            e.ToolCallCompletedEvent,
            self.key,
            call_id=call.id,
            tool=call.name,
            result=result,
            status=status,
            files=files,
        )
        return self.finish(Record(event, shape=shape))
