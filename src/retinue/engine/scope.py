"""A member's run. Every member, at any depth and by any entry point, runs through `Scope.execute`."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from types import MappingProxyType
from typing import Any, Literal, TypeVar

from msgspec.structs import replace

from retinue.core import events as e
from retinue.core.errors import ConfigError, LimitError, ReplayError, RunError
from retinue.core.failures import describe, failure_of
from retinue.core.fingerprint import fingerprint
from retinue.core.hooks import HookChain, invoke
from retinue.core.limits import RAISE, ErrorPolicy
from retinue.core.messages import Message, ToolSpec
from retinue.core.pauses import Request
from retinue.core.usage import Usage
from retinue.engine.activity import LEVELS_PER_TASK, Activity, caught_as, perform
from retinue.engine.budget import Budget, Tally, tree_bounds
from retinue.engine.checks import check_tree, toolsets_sharing_dependencies
from retinue.engine.context import Step
from retinue.engine.conversation import AFTER_RUN, Conversation, opening
from retinue.engine.dependencies import provide
from retinue.engine.effects import decide, frozen, restore, restored
from retinue.engine.inputs import freeze_input, read_input
from retinue.engine.member import Member
from retinue.engine.past import Past
from retinue.engine.records import Place, Record
from retinue.engine.tree import Tree
from retinue.models.base import Model

T = TypeVar("T")
E = TypeVar("E", bound=RunError)

_NO_DEPENDENCIES: Mapping[str, Any] = MappingProxyType({})
_LEVELS_PER_STACK = 4 * LEVELS_PER_TASK  # then a run gets a task of its own, or a deep tree would overflow the stack

BEFORE_RUN = "~before"
GUARDED = "~guarded"  # marks a root whose input joins the session only once its hooks have passed it


@dataclasses.dataclass(frozen=True)
class Seat:
    """An agent's place in its parent's conversation."""

    joins: Literal["shares", "hears"]
    conversation: Conversation
    routes: tuple[ToolSpec, ...] = ()
    briefing: str = ""  # added to its instructions


@dataclasses.dataclass(frozen=True)
class Contained:
    """Stands for the output of a member that failed. It has the error only if that is to be reported."""

    error: RunError | None


class Scope(Step):
    stamp: Place
    earlier: Conversation | None = None
    said: Message  # the input, as the message that opens a conversation
    pending: dict[int, Request] | None = None  # at or beneath it, once the tree has paused
    passed_on = False  # it handed the conversation on, so its output is no answer

    def __init__(
        self,
        member: Member[Any],
        seat: Seat | None,
        tree: Tree,
        above: "Scope | None",
        parent: Activity | None,
        key: str,
        past: Past | None,
    ) -> None:
        super().__init__(tree, self, parent, "", past)
        self.member, self.seat, self.above, self.called_as = member, seat, above, key
        self.tally: Tally = past.run.tally.copy() if past and past.run else Tally()
        self.tallies: tuple[Tally, ...] = (*above.tallies, self.tally) if above else (self.tally,)
        self.model: Model | str | None = member.model or (above or tree.settings).model
        hooks: HookChain = (above or tree.settings).hooks
        self.hooks: HookChain = HookChain(hooks.all + member.hooks) if member.hooks else hooks
        self.policy: ErrorPolicy = member.on_error or (above or tree).policy or RAISE
        self.policy_depth: int = len(self.tallies) if member.on_error else above.policy_depth if above else 0
        self.is_read_only: bool = member.read_only or bool(above and above.is_read_only)
        self.dependency_values: Mapping[str, Any] = above.dependency_values if above else _NO_DEPENDENCIES
        # A message sent in mid-run goes to whoever is talking with the user, and never to a delegate.
        self.reachable: bool = not above or (
            above.reachable and (not above.member._converses or bool(seat and seat.joins == "shares"))
        )
        depth = len(self.tallies)
        self.budgets: tuple[Budget, ...] = (
            above.budgets if above else (Budget("The run", tree_bounds(member._bounds, tree.bounds), self.tally, 1),)
        )
        if member._bounds:
            self.budgets += (Budget(repr(member.name), member._bounds, self.tally, depth),)
        self.own_budgets = self.budgets[len(above.budgets) if above else 0 :]
        self.is_rationed = self.is_priced = False
        for budget in self.budgets:
            self.is_rationed |= budget.slots is not None
            self.is_priced |= "cost" in budget.bounds
        self._name(tree.row.run_id)

    @property
    def scope(self) -> "Scope":  # type: ignore[override]
        return self

    def _name(self, run_id: str) -> None:
        row, above = self.tree.row, self.above
        parent, path = (above.stamp[0], above.stamp[3]) if above else (None, ())
        self.stamp = (
            run_id,
            parent,
            row.run_id,
            (*path, self.member.name),
            row.session_id,
            row.user_id,
            self.tree.metadata,
        )

    def error(self, kind: type[E], message: str) -> E:
        return kind(message, path=self.path, run_id=self.tree.row.run_id)

    def must_fail(self, error: RunError) -> bool:
        """Whether a step's failure is beyond retrying or containing here: a limit is spent, or a guardrail raised."""
        return any(budget.breach for budget in self.budgets) or (error._in_tool_hook and error.path == self.path)

    def breach(self, budget: Budget, limit: str, detail: str = "") -> Exception:
        budget.breach = budget.breach or self.error(LimitError, detail + budget.describe(limit))
        return budget.breach

    def reserve(self, counter: Literal["model_calls", "tool_calls"]) -> None:
        """Count a call before it is made, so that parallel work cannot overshoot."""
        for budget in self.budgets:
            if limit := budget.spent(counter):
                raise self.breach(budget, limit)
        for tally in self.tallies:
            if counter == "model_calls":
                tally.model_calls += 1
            else:
                tally.tool_calls += 1

    def limit(self, name: str) -> float | None:
        """The tightest such limit in force. One that a member above gives, even None, replaces the default."""
        bounds = [budget.bounds[name] for budget in self.budgets if name in budget.bounds]
        if name not in self.tree.bounds and name in self.budgets[0].bounds:
            scope: Scope | None = self
            while scope and name not in scope.member._bounds:
                scope = scope.above
            bounds = bounds[1:] if scope else bounds
        return min(bounds, default=None)

    def spend(self, usage: Usage) -> None:
        for tally in self.tallies:
            tally.add(usage, self.is_priced)

    def resolve(self, model: Model | str | None = None) -> Model:
        return self.tree.settings.models.get(model or self.model, repr(self.member.name))

    def check_callee(self, member: Member[Any]) -> None:
        """A member that a workflow calls is first seen here."""
        priced = self.is_priced
        if (key := (member, id(self.model), priced)) not in self.tree.checked:
            check_tree(member, self.model, self.tree.settings.models, priced=priced)
            self.tree.checked.add(key)

    async def run_member(
        self,
        caller: Activity,
        segment: str,
        member: Member[Any],
        input: object,
        seat: Seat | None = None,
        policy: ErrorPolicy | None = None,
    ) -> Any:
        """Run a member beneath this one, or replay it. Raises RunError."""
        past = caller.past_of(segment)
        if past and past.first and isinstance(began := past.first.event, e.RunStartedEvent):
            if (began.path[-1], began.kind) != (member.name, member.kind):
                await self.tree.halt(self.tree.mismatch(past))
            data, shape = began.input, past.first.shape
        else:
            data, shape = freeze_input(input, member)
        execute = partial(Scope.execute, data=data, shape=shape)
        make = partial(Scope, member, seat)
        run = partial(perform, caller, segment, make, execute, policy=policy or self.policy, enters=True)
        record = await run() if len(self.tallies) % _LEVELS_PER_STACK else (await caller.together([run]))[0]
        answered = record.final  # an agent that handed off has no output of its type
        return await restored(self, record.event.output, record.shape, member.output_type if answered else None)

    async def execute(self, data: Any, shape: Any) -> Record:
        tree, member, first = self.tree, self.member, self.past and self.past.first
        if first:
            self._name(first.event.run_id)
            self.write(Record(self.event(e.RunStartedEvent, self.called_as, kind=member.kind, resumed=True)))
        else:
            if self.above:
                self._name(f"{tree.row.run_id}:{tree.journal.seq + 1}")
            start = self.event(e.RunStartedEvent, self.called_as, kind=member.kind, input=data)
            self.write(Record(start, shape=shape if self.above else None, joins=self.seat.joins if self.seat else None))
        self.started = True
        if not self.above:
            tree.on_root(False)
        for budget in self.budgets:
            if len(self.tallies) - budget.depth >= budget.bounds.get("depth", len(self.tallies)):
                raise self.breach(budget, "depth")
        timed = [budget for budget in self.own_budgets if "seconds" in budget.bounds]
        output = await (self._in_time(timed, data, shape) if timed else self._work(data, shape))

        data, shape = frozen(output, f"The output of {member.name!r}")
        output = restore(data, shape, None if self.passed_on else member.output_type)
        self._before_end()
        event = self.event(e.RunCompletedEvent, self.called_as, output=data, usage=self.tally.usage())
        record = Record(event, shape=shape, final=not self.passed_on)
        return self.finish(record, None if output is data else replace(event, output=output))

    async def _in_time(self, timed: list[Budget], data: Any, shape: Any) -> Any:
        budget = min(timed, key=lambda budget: budget.bounds["seconds"])
        left = budget.bounds["seconds"] - (self.past.run.seconds if self.past and self.past.run else 0)
        if left <= 0:
            raise self.breach(budget, "seconds")
        # Marked first, so that code which swallows the cancel still stops at its next step.
        alarm = self.tree.loop.call_later(left, self.breach, budget, "seconds")
        deadline = asyncio.timeout(left)
        try:
            async with deadline:
                return await self._work(data, shape)
        except TimeoutError:
            if deadline.expired():
                raise self.breach(budget, "seconds") from None
            raise
        finally:
            alarm.cancel()

    async def _work(self, data: Any, shape: Any) -> Any:
        tree, member, hooks = self.tree, self.member, self.hooks
        if not self.above:
            await provide(self, {}, {**tree.settings.dependencies, **member.dependencies, **tree.dependencies})
            self.earlier = tree.history
        elif member.dependencies:
            own = {name: value for name, value in member.dependencies.items() if name not in tree.dependencies}
            await provide(self, self.dependency_values, own)
        input = await self._read(data, shape)
        if tree.settings.toolsets and (not self.above or member.dependencies):
            for toolset in toolsets_sharing_dependencies(member):
                await self.prepare(toolset.prepare)
        if (hooks.before_run and not self._has_begun()) or self.past_of(BEFORE_RUN):
            if not self.above and not self.past_of(GUARDED):
                self.write(Record(self.event(e.StepCompletedEvent, GUARDED, name="before_run"), "private"))
            changed = await decide(self, BEFORE_RUN, "before_run", partial(_through, hooks.before_run, input))
            if changed is not None:
                input = await self._read(*freeze_input(changed, member), replacing=True)
        output = await member._act(self, input)
        await self.wrap_up()
        if self.past and (missed := tree.expected.intersection(self.past.children.values())):
            await tree.halt(tree.mismatch(min(missed, key=lambda past: past.last_start)))
        if hooks.after_run:
            changed = await decide(self, AFTER_RUN, "after_run", partial(_through, hooks.after_run, output))
            output = output if changed is None else changed
        if self.stopped or tree.stopping or any(budget.breach for budget in self.own_budgets):
            self.check()
        return output

    async def prepare(self, work: Callable[["Scope"], Awaitable[T]]) -> T:
        """Do a toolset's set-up, which every attempt repeats, and keep what it writes to the state."""
        for segment, past in self.past.children.items() if self.past else ():
            if segment.startswith("~prepared"):
                self.tree.state.replay(past.writes())
        others, self.writes = self.writes, None
        result = await work(self)
        if self.writes:
            segment = f"~prepared{self.tree.journal.seq}"
            self.finish(Record(self.event(e.StepCompletedEvent, segment, name="prepare"), "private"))
        self.writes = others
        return result

    def _has_begun(self) -> bool:
        return bool(self.past and any(not segment.startswith("~") for segment in self.past.children))

    async def _read(self, data: Any, shape: Any, *, replacing: bool = False) -> Any:
        if self.seat and not replacing:
            self.said = self.seat.conversation.latest() or Message("user")
            return self.said.text
        *before, said = opening(data, shape)
        if self.seat:
            self.seat = dataclasses.replace(self.seat, conversation=self.seat.conversation.copy())
            self.seat.conversation.replace_latest(said)
        elif before:
            self.earlier = self.earlier.copy() if self.earlier else Conversation()
            self.earlier.messages += before
        self.said = said
        try:
            return read_input(data, shape, self.member)
        except ConfigError as error:
            if self.past and self._has_begun():
                await self.tree.halt(ReplayError(str(error)))
            raise

    async def run_or_skip(self, segment: str, member: Member[Any], input: object, seat: Seat | None = None) -> Any:
        """A member's output, or a `Contained` if it failed and `on_error` lets this run go on."""
        try:
            return await self.run_member(self, segment, member, input, seat)
        except RunError as error:
            return Contained(error if self.contain(segment, error) == "report" else None)

    def write(self, record: Record, shown: e.Event | None = None, request: Any = None) -> Record:
        if self.above or not isinstance(record.event, e.RUN_ENDINGS):
            return super().write(record, shown, request)
        self.tree.journal.add(record)
        self.tree.last_event = shown or record.event
        self.tree.observe(shown or record.event)
        return record

    def await_answer(self, seq: int, request: Request) -> None:
        self.pending = self.pending or {}
        self.pending[seq] = request
        if self.above:
            self.above.await_answer(seq, request)

    def _before_end(self) -> None:
        if not self.above:
            self.tree.on_root(True)

    def fatal_event(self, cause: BaseException) -> e.Event:
        error = self.error(RunError, describe(cause))
        error.__cause__ = cause
        return self.event(e.RunFailedEvent, self.called_as, error=failure_of(error), usage=self.tally.usage())

    def failed(self, error: RunError) -> None:
        if self.started:
            self._before_end()
            event = self.event(e.RunFailedEvent, self.called_as, error=failure_of(error), usage=self.tally.usage())
            self.write(Record(event, shape=caught_as(self.called_as, error)))

    def interrupted(self) -> None:
        tree, usage = self.tree, self.tally.usage()
        if not self.started:
            return
        self._before_end()
        event: e.Event
        if tree.stopping == "paused":
            pending = tuple(request for _, request in sorted(self.pending.items())) if self.pending else ()
            event = self.event(e.RunPausedEvent, self.called_as, pending=pending, usage=usage)
        elif tree.stopping == "failed" and tree.fatal and not self.above:
            event = self.fatal_event(tree.fatal)
        else:
            if not self.above and tree.stopping is None:  # the event loop is shutting down
                tree.stopping = "abandoned"
            reason = "interrupted" if tree.stopping == "abandoned" else "cancelled"
            event = self.event(e.RunCancelledEvent, self.called_as, reason=reason, usage=usage)
        self.write(Record(event))


async def _through(hooks: list[Any], value: Any, step: Step) -> Any:
    """Pass a value through hooks. Returns its replacement, or None if none gave one."""
    changed, before = None, None if type(value) is str else fingerprint(value)
    for hook in hooks:
        if (result := await invoke(hook, step, value)) is not None:
            value = changed = result
    # An edit in place is stored too, or a replay and the session's history would not have it.
    return value if changed is None and before and before != fingerprint(value) else changed
