"""A member's run. Every member, at any depth and by any entry point, runs through `execute_run`."""

import asyncio
from collections.abc import Iterator
from functools import partial
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from retinue.core import events as e
from retinue.core.context import Context
from retinue.core.errors import ConfigError, ReplayError
from retinue.core.fingerprint import fingerprint
from retinue.core.hooks import invoke
from retinue.core.limits import ErrorPolicy
from retinue.core.messages import Message
from retinue.engine.budget import Budget
from retinue.engine.execution.settings import Runnable, names_of
from retinue.engine.format import keys
from retinue.engine.format.conversation import Conversation, opening
from retinue.engine.format.given import coming_after
from retinue.engine.format.inputs import freeze_input, read_input
from retinue.engine.format.outputs import freeze_output, restore_output, validated_shape
from retinue.engine.format.records import Record
from retinue.engine.steps.cancelling import after_stop, has_on_cancel
from retinue.engine.steps.dependencies import close_dependencies, provide_dependencies
from retinue.engine.steps.frame import Join, RunFrame
from retinue.engine.steps.functions import decide, restored
from retinue.engine.steps.perform import LEVELS_PER_TASK, gather, perform, run_ending
from retinue.engine.steps.step import Step
from retinue.tools.toolset import Toolset

_LEVELS_PER_STACK = 4 * LEVELS_PER_TASK  # for members that call each other with no `gather` in between
_breach_of = attrgetter("breach")


async def run_member(
    parent: Step,
    segment: str,
    member: Runnable[Any],
    input: object,
    *,
    join: Join | None = None,
    policy: ErrorPolicy | None = None,
    catchable: bool = False,
) -> Any:
    """Run a member beneath a step, or replay it, and return its output. Raises RunError."""
    execution, recorded = parent.execution, parent.recorded_child(segment)
    if recorded and recorded.first and isinstance(began := recorded.first.event, e.RunStartedEvent):
        if began.path[-1] not in names_of(member) or began.kind != member.kind:
            await execution.halt_on_mismatch(recorded)
        data, shape = began.input, recorded.first.shape
    else:
        data, shape = freeze_input(input, member)
    running = perform(
        parent,
        segment,
        partial(execute_run, data=data, shape=shape),
        policy=policy or parent.frame.policy,
        enters=True,
        catchable=catchable,
        make_frame=partial(RunFrame, execution, member, parent.frame, join),
    )
    record = await running if len(parent.frame.path) % _LEVELS_PER_STACK else (await gather(parent, [running]))[0]
    answered = record.final  # an agent that handed off has no output of its type
    return await restored(parent, record.event.output, record.shape, member.output_type if answered else None)


async def execute_run(step: Step, data: Any, shape: Any) -> Record:
    """The body of a run's step. `data` and `shape` are its input, as it is stored."""
    frame, member = step.frame, step.frame.member
    _record_start(step, data, shape)
    depth = len(frame.path)
    for budget in frame.budgets:
        if depth - budget.depth >= budget.bounds.get("depth", depth):
            raise frame.breach(budget, "depth")
    if step.execution.settings.quota and not step.parent:
        from retinue.engine.steps.quota import admit

        await admit(step)
    timed = [budget for budget in frame.own_budgets if "seconds" in budget.bounds]
    try:
        output = await (_act_in_time(step, timed, data, shape) if timed else _act(step, data, shape))
        data, shape = freeze_output(output, f"The output of {member.name!r}")
        # A workflow's return value has yet to be read as its declared type. Any other output came from a model.
        if shape is None and member.output_type is not None and member.kind != "workflow":
            shape = validated_shape(data, member.output_type)
    except BaseException:
        if not step.parent and step.execution.generators:
            await step.cancel_children()
            await close_dependencies(step.execution, is_failing=True)
        raise
    if not step.parent and step.execution.generators:
        await close_dependencies(step.execution, is_failing=False)
        step.raise_if_stopped()
    output = restore_output(data, shape, None if frame.passed_on else member.output_type)
    event = run_ending(step, e.RunCompletedEvent, output=data)
    record = Record(event, shape=shape, final=not frame.passed_on)
    return step.finish(record, None if output is data else replace(event, output=output))


def _record_start(step: Step, data: Any, shape: Any) -> None:
    execution, frame = step.execution, step.frame
    if first := step.recorded and step.recorded.first:
        frame.set_run_id(first.event.run_id)
        record = Record(step.event(e.RunStartedEvent, frame.called_as, kind=frame.member.kind, resumed=True))
    else:
        if step.parent:
            frame.set_run_id(f"{execution.row.run_id}:{execution.journal.seq + 1}")
        start = step.event(e.RunStartedEvent, frame.called_as, kind=frame.member.kind, input=data)
        record = Record(start, shape=shape if step.parent else None, joins=frame.join.how if frame.join else None)
    execution.write(record)
    step.started = True
    if not step.parent:
        execution.on_root(False)


async def _act_in_time(step: Step, timed: list[Budget], data: Any, shape: Any) -> Any:
    frame, budget = step.frame, min(timed, key=lambda budget: budget.bounds["seconds"])
    left = budget.bounds["seconds"] - (step.recorded.run.seconds if step.recorded and step.recorded.run else 0)
    if left <= 0:
        raise frame.breach(budget, "seconds")
    # The budget is marked too, so that code which swallows the cancel still stops at its next step.
    alarm = step.execution.loop.call_later(left, frame.breach, budget, "seconds")
    deadline = asyncio.timeout(left)
    try:
        async with deadline:
            return await _act(step, data, shape)
    except TimeoutError:
        if deadline.expired():
            raise frame.breach(budget, "seconds") from None
        raise
    finally:
        alarm.cancel()


async def _act(step: Step, data: Any, shape: Any) -> Any:
    """Set the run up, and call the member's own code between its hooks."""
    execution, frame, member = step.execution, step.frame, step.frame.member
    if not step.parent:
        frame.earlier = execution.session.conversation
        if execution.given:
            _write_given(step)
        own = {**execution.settings.dependencies, **member.dependencies, **execution.dependencies}
    else:
        own = {name: value for name, value in member.dependencies.items() if name not in execution.dependencies}
    if own:
        await provide_dependencies(step, own)
    input = await _read_input(step, data, shape)
    if member.toolsets or (member.members and (own or not step.parent)):
        await _prepare_toolsets(step)
    if (frame.hooks.before_run and not _has_begun(step)) or step.recorded_child(keys.BEFORE_RUN):
        if not step.parent and not step.recorded_child(keys.GUARDED):
            execution.write(Record(step.event(e.StepCompletedEvent, keys.GUARDED, name="before_run"), "private"))
        changed = await decide(step, keys.BEFORE_RUN, "before_run", partial(_through, frame.hooks.before_run, input))
        if changed is not None:
            input = await _read_input(step, *freeze_input(changed, member), replacing=True)

    frame.forwards_messages = True
    try:
        output = await member.act(execution.environment.make_pattern_context(step), input)
    except BaseException as error:
        if has_on_cancel(member):
            await after_stop(step, error)
        raise
    await step.finish_children()
    if step.recorded and (missed := execution.replay.first_missed(step.recorded)):
        await execution.halt_on_mismatch(missed)

    if frame.hooks.after_run:
        changed = await decide(step, keys.AFTER_RUN, "after_run", partial(_through, frame.hooks.after_run, output))
        output = output if changed is None else changed
    if step.stopped or execution.stopping or any(map(_breach_of, frame.own_budgets)):
        step.raise_if_stopped()
    return output


def _write_given(root: Step) -> None:
    """The caller's writes are journaled like a step's, so that they last however the run ends."""
    execution = root.execution
    record = (recorded := root.recorded_child(keys.GIVEN)) and recorded.done
    if not record:
        event = root.event(e.StepCompletedEvent, keys.GIVEN, name="given")
        record = execution.write(Record(event, "private", writes=coming_after((), execution.given)))
    execution.state.replay(record.writes or ())


async def _prepare_toolsets(step: Step) -> None:
    """Every attempt prepares them again. What they write to the state is journaled at once, so later ones see it."""
    execution, dependencies = step.execution, step.frame.dependencies
    for segment, recorded in step.recorded.children.items() if step.recorded else ():
        if segment.startswith(keys.PREPARED):
            execution.state.replay(recorded.writes())
    for toolset in _toolsets_sharing_dependencies(step.frame.member):
        if (key := (id(toolset), id(dependencies))) in execution.done_once:
            continue
        await execution.environment.toolsets.open(toolset)
        others, step.writes = step.writes, None
        await toolset.prepare(step.context)
        if step.writes:
            segment = f"{keys.PREPARED}{execution.journal.seq}"
            step.finish(Record(step.event(e.StepCompletedEvent, segment, name="prepare"), "private"))
        step.writes, execution.done_once[key] = others, (toolset, dependencies)  # kept, so that the ids stay theirs


def _toolsets_sharing_dependencies(member: Runnable[Any]) -> Iterator[Toolset]:
    """The toolsets at or beneath a member, down to any member that has dependencies of its own."""
    yield from member.toolsets
    for inner in member.members:
        if not inner.dependencies:
            yield from _toolsets_sharing_dependencies(inner)


def _has_begun(step: Step) -> bool:
    """Whether an earlier attempt got past the hooks, to the member's own steps."""
    return bool(step.recorded and any(not segment.startswith(keys.OPTIONAL) for segment in step.recorded.children))


async def _read_input(step: Step, data: Any, shape: Any, *, replacing: bool = False) -> Any:
    """The input as the member takes it. The frame gets it as a message. `replacing` is for one that a hook gave."""
    frame = step.frame
    if frame.join and not replacing:
        frame.input_message = frame.join.conversation.latest() or Message("user")
        return frame.input_message.text
    *before, frame.input_message = opening(data, shape)
    if frame.join:
        frame.join = replace(frame.join, conversation=frame.join.conversation.copy())
        frame.join.conversation.replace_latest(frame.input_message)
    elif before:
        frame.earlier = frame.earlier.copy() if frame.earlier else Conversation()
        frame.earlier.messages += before
    try:
        return read_input(data, shape, frame.member)
    except ConfigError as error:
        if _has_begun(step):
            await step.execution.halt(ReplayError(str(error)))
        raise


async def _through(hooks: list[Any], value: Any, ctx: Context) -> Any:
    """Pass a value through hooks. Returns its replacement, or None if none gave one."""
    changed, before = None, None if type(value) is str else fingerprint(value)
    for hook in hooks:
        if (result := await invoke(hook, ctx, value)) is not None:
            value = changed = result
    # An edit in place is stored too, or a replay and the session's history would not have it.
    return value if changed is None and before and before != fingerprint(value) else changed
