"""One tool call: its arguments, approval, hooks and result, and what a failure of it does."""

from collections.abc import Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from retinue.core import events as e
from retinue.core.calls import explain_malformed
from retinue.core.context import Context
from retinue.core.errors import ConfigError, RunError, ToolError
from retinue.core.files import File
from retinue.core.hooks import invoke
from retinue.core.limits import RAISE
from retinue.core.messages import ToolCall
from retinue.core.readonly import read_only
from retinue.core.recorded import RecordedCall
from retinue.core.values import copy_json
from retinue.engine.format import keys
from retinue.engine.format.conversation import FAILED, UNKNOWN
from retinue.engine.format.outputs import freeze_output, freeze_tool_result
from retinue.engine.format.records import Record
from retinue.engine.replay.index import RecordedStep
from retinue.engine.steps.functions import call_function, decide, resolve_unknown_outcome, restored
from retinue.engine.steps.member_run import run_member
from retinue.engine.steps.perform import perform
from retinue.engine.steps.recorded import ask_for_outcome, find_recorded, reenact
from retinue.engine.steps.requests import wait_for
from retinue.engine.steps.sizes import check_result
from retinue.engine.steps.step import Step
from retinue.tools.base import Tool


async def call_tool(
    run: Step, segment: str, call: ToolCall, tool: Tool | None, unknown: Callable[[str], str]
) -> Record:
    """The record of the call's ToolCallCompletedEvent. `unknown` words the result if there is no such tool."""
    try:
        return await perform(
            run,
            segment,
            partial(_execute, call, tool, unknown),
            policy=run.frame.policy,
            enters=bool(tool and tool.delegates),
            repeatable=bool(tool and _is_repeatable(tool)),
        )
    except RunError as error:
        reported = run.apply_on_error(segment, error) == "report"
        recorded = run.execution.journal.index().find(run.frame.run_id, segment)
        result = f"This call failed: {error}" if reported else UNKNOWN if recorded.in_doubt else FAILED
        event = run.event(
            e.ToolCallCompletedEvent,
            segment,
            call_id=call.id,
            tool=call.name,
            result=result,
            status="failed",
            changed_arguments=_changed_arguments(recorded),
        )
        return run.execution.write(Record(event))


def _is_repeatable(tool: Tool) -> bool:
    return tool.idempotent or tool.read_only or tool.delegates


def _changed_arguments(recorded: RecordedStep | None) -> dict[str, Any] | None:
    """The arguments that an approver put in place of the model's."""
    approval = recorded and recorded.children.get(keys.APPROVAL)
    arguments: dict[str, Any] | None = copy_json(approval.done.event.arguments) if approval and approval.done else None
    return arguments


async def _execute(call: ToolCall, tool: Tool | None, unknown: Callable[[str], str], step: Step) -> Record:
    execution, recorded = step.execution, step.recorded
    step.tool_name, step.label = call.name, f"the tool {call.name!r} failed with "
    asked = call.arguments
    if (changed := _changed_arguments(recorded) if recorded else None) is not None:
        call = replace(call, arguments=changed)
    if recorded and recorded.draft:  # the tool has run, and only its `after_tool` hooks are left
        execution.state.replay(recorded.writes())
        execution.replay.stop_expecting_children(recorded)
        await step.wait_for_replay()
        return await _after(step, call, tool, await restored(step, recorded.draft.event.result, recorded.draft.shape))
    if tool is None:
        if recorded:
            advice = f"If the tool was renamed, give it previous_names=[{call.name!r}]."
            problem = f"its journal has a call to the tool {call.name!r}, which it no longer has. {advice}"
            await execution.halt_on_mismatch(recorded, problem)
        return _finish(step, call, tool, unknown(call.name), "error")
    try:
        if call.malformed is not None:
            raise ToolError(explain_malformed(call.malformed))
        arguments = tool.parse(call.arguments)
    except ToolError as mistake:
        if recorded and changed is not None and not recorded.starts:  # they fit its schema, but not its validators
            execution.replay.stop_expecting_children(recorded)
        elif recorded and (recorded.starts or recorded.children):
            advice = "Keep the old parameters, or give new ones defaults, until such runs have ended."
            problem = f"its journal has a call to the tool {call.name!r} that no longer fits it ({mistake}). {advice}"
            await execution.halt_on_mismatch(recorded, problem)
        return _finish(step, call, tool, str(mistake), "error")
    if recorded and not _is_past_hooks(step, tool):
        if tool.delegates:
            execution.replay.stop_expecting_children(recorded)  # they are its hooks' steps, which will run again
        await step.wait_for_replay()
    if execution.recording and not tool.delegates:
        return await _from_recording(step, call, tool, arguments, asked)
    if (tool.requires_approval or step.recorded_child(keys.APPROVAL)) and (
        denial := await _denial(step, call, tool, arguments)
    ):
        return _finish(step, call, tool, denial, "denied")
    if (
        recorded
        and not _is_repeatable(tool)
        and (answer := await resolve_unknown_outcome(step, call.name, call.arguments, _approvers(step, tool)))
    ):
        if answer.approved is False:
            return _finish(step, call, tool, UNKNOWN, "unknown")
        return await _conclude(step, call, tool, answer.value)
    try:
        result = await _invoke(step, call, tool, arguments)
    except ToolError as mistake:
        await step.finish_children()
        return _finish(step, call, tool, str(mistake), "error")
    return await _conclude(step, call, tool, result)


async def _from_recording(
    step: Step, call: ToolCall, tool: Tool, arguments: dict[str, Any], asked: dict[str, Any]
) -> Record:
    """The tool does not run. A recorded result has been through the `after_tool` hooks, so it skips them."""
    known = find_recorded(step, call.name, asked, None, _is_repeatable(tool))
    if known and known.status == "denied":
        return _finish(step, call, tool, known.result, "denied")
    if known and known.approved:
        call = replace(call, arguments=asked if known.changed_arguments is None else known.changed_arguments)
    elif (tool.requires_approval or step.recorded_child(keys.APPROVAL)) and (
        denial := await _denial(step, call, tool, arguments)
    ):
        return _finish(step, call, tool, denial, "denied")
    try:
        result = await _before(step, call, tool)
    except ToolError as mistake:
        return _finish(step, call, tool, str(mistake), "error")
    answer = await ask_for_outcome(step, call.name, call.arguments) if result is None and known is None else None
    if not (step.recorded and step.recorded.starts):
        step.frame.reserve("tool_calls")
    _start(step, call)
    await step.finish_children()
    if answer and answer.approved is False:
        return _finish(step, call, tool, "This call was not run.", "denied")
    if result is not None or known is None:
        return await _conclude(step, call, tool, answer.value if answer else result)
    reenact(step, known)
    return _finish(step, call, tool, copy_json(known.result), known.status, known)


def _approvers(step: Step, tool: Tool) -> tuple[str, ...]:
    """Whoever had to approve a call must also approve running it again."""
    return tool.approvers if step.recorded_child(keys.APPROVAL) else ()


async def _denial(step: Step, call: ToolCall, tool: Tool, arguments: dict[str, Any]) -> str | None:
    """Ask for approval if the tool's rule wants it. Returns what to tell the model if it is refused."""
    rule = tool.requires_approval
    if callable(rule) and not step.recorded_child(keys.APPROVAL):

        async def apply_rule(ctx: Context) -> bool:
            return bool(await invoke(rule, ctx, arguments))

        if not await decide(step, keys.APPROVAL_RULE, "requires_approval", apply_rule):
            return None
    elif ruled := step.recorded_child(keys.APPROVAL_RULE):
        step.execution.state.replay(ruled.writes())
    answer = await wait_for(
        step,
        keys.APPROVAL,
        "approval",
        tool.spec.parameters,
        tool=call.name,
        arguments=copy_json(call.arguments),
        approvers=tool.approvers,
        seconds=tool.expires,
    )
    if answer.expired:
        return "This call was not run: nobody approved it in time."
    if answer.approved:
        return None
    return "This call was denied, and was not run." + (f" Reason: {answer.value}" if answer.value else "")


async def _invoke(step: Step, call: ToolCall, tool: Tool, arguments: dict[str, Any]) -> Any:
    frame = step.frame
    if not (step.recorded and step.recorded.starts):
        frame.reserve("tool_calls")
    result = await _before(step, call, tool) if frame.hooks.before_tool or step.recorded else None
    if frame.has_concurrency_limit and not tool.delegates:
        await step.take_slots()
    _start(step, call)
    if result is not None:
        return result
    if tool.member:  # `on_error` applies to the tool call, and must not apply a second time inside it
        result = await run_member(step, keys.DELEGATE, tool.member, tool.invoke(step.context, arguments), policy=RAISE)
    elif tool.delegates:
        result = await tool.invoke(step.context, arguments)
    else:
        # Durable before the tool runs: after a crash, a start with no result is how we know to ask.
        await step.execution.commit()
        result = await call_function(step, tool.invoke, (step.context, arguments), tool.timeout)
        step.free_slots()
        step.effect_unknown = True
    await step.finish_children()
    return result


def _start(step: Step, call: ToolCall) -> None:
    step.raise_if_stopped()
    step.started = True
    start = step.event(e.ToolCallStartedEvent, step.key, call_id=call.id, tool=call.name, arguments=call.arguments)
    step.execution.write(Record(start))


def _is_past_hooks(step: Step, tool: Tool) -> bool:
    """A delegation resumes where it was, so its `before_tool` hooks do not run again."""
    return bool(tool.delegates and step.recorded and (step.recorded.starts or step.recorded_child(keys.BEFORE_TOOL)))


async def _before(step: Step, call: ToolCall, tool: Tool) -> Any:
    """The result that the `before_tool` hooks give in the tool's place, or None."""
    if _is_past_hooks(step, tool):
        if not (step.recorded and (hooked := step.recorded_child(keys.BEFORE_TOOL)) and hooked.done):
            return None
        for child in step.recorded.children.values():
            if child.began <= hooked.began:
                step.execution.skip(child)
        return await restored(step, hooked.done.event.result, hooked.done.shape)
    result = None
    for hook in step.frame.hooks.before_tool:
        if (result := await _call_hook(step, hook, call)) is not None:
            break
    if tool.delegates and (step.writes or step.counts or result is not None):
        data, shape = freeze_output(result, "Its result")
        event = step.event(e.StepCompletedEvent, step.child_key(keys.BEFORE_TOOL), name="before_tool", result=data)
        step.finish(Record(event, "private", shape))
    return result


async def _call_hook(step: Step, hook: Callable[..., Any], call: ToolCall, *result: Any) -> Any:
    shown = replace(call, arguments=read_only(call.arguments, "arguments"))
    try:
        if isinstance(given := await invoke(hook, step.context, shown, *result), ToolCall):
            raise ConfigError("It returned the call. Return None to let the tool run, or a result in its place.")
        return given
    except Exception:
        step.label, step.in_tool_hook = f"a hook on the tool {call.name!r} raised ", True
        raise


async def _conclude(step: Step, call: ToolCall, tool: Tool, result: Any) -> Record:
    if not step.frame.hooks.after_tool:
        return _finish(step, call, tool, result, "ok")
    # Kept as a draft, so that a hook that raises does not make the tool run again.
    data, shape = freeze_output(result, "Its result", "public")
    try:
        check_result(step, data)
    except ToolError as refusal:
        return _finish(step, call, tool, str(refusal), "error")
    event = step.event(e.ToolCallCompletedEvent, step.key, call_id=call.id, tool=call.name, result=data)
    step.finish(Record(event, "draft", shape))
    step.effect_unknown = False
    step.raise_if_stopped()
    return await _after(step, call, tool, await restored(step, data, shape))


async def _after(step: Step, call: ToolCall, tool: Tool | None, result: Any) -> Record:
    step.key_suffix = keys.AFTER_HOOKS
    for hook in step.frame.hooks.after_tool:
        if (replacement := await _call_hook(step, hook, call, result)) is not None:
            result = replacement
    await step.finish_children()
    return _finish(step, call, tool, result, "ok")


def _finish(
    step: Step, call: ToolCall, tool: Tool | None, result: Any, status: e.ToolStatus, known: RecordedCall | None = None
) -> Record:
    files: tuple[File, ...] = ()
    shape, delegates = None, bool(tool and tool.delegates)
    if type(result) is not str:
        # Only a model reads a tool's result, but a delegate's may be passed on as the team's output.
        result, shape, files = freeze_tool_result(result, "all" if delegates else "json")
    try:
        check_result(step, result, files)
    except ToolError as refusal:
        result, shape, files, status = str(refusal), None, (), "error"
    event = step.event(
        e.ToolCallCompletedEvent,
        step.key,
        call_id=call.id,
        tool=call.name,
        result=result,
        status=status,
        files=known.files if known else files,
        changed_arguments=known.changed_arguments if known and known.approved else _changed_arguments(step.recorded),
    )
    return step.finish(Record(event, shape=shape))
