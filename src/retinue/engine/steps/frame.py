"""What is in force during one member's run: its model, hooks, error policy, budgets and dependencies."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal, TypeVar

from msgspec import Struct

from retinue.core.errors import LimitError, RunError
from retinue.core.hooks import HookChain
from retinue.core.limits import RAISE, ErrorPolicy
from retinue.core.messages import Message, ToolSpec
from retinue.core.usage import Usage
from retinue.engine.budget import Bounds, Budget, Tally, tree_bounds
from retinue.engine.execution.execution import Execution
from retinue.engine.execution.settings import Runnable
from retinue.engine.format.conversation import Conversation
from retinue.engine.format.records import Place
from retinue.engine.replay.index import RecordedStep
from retinue.models.choice import ModelChoice

E = TypeVar("E", bound=RunError)

_NO_DEPENDENCIES: Mapping[str, Any] = MappingProxyType({})
_NO_MESSAGE = Message("user")


class Join(Struct, frozen=True):
    """How a member takes part in its parent's conversation: it "shares" all of it, or "hears" what was said aloud."""

    how: Literal["shares", "hears"]
    conversation: Conversation
    routes: tuple[ToolSpec, ...] = ()  # tools that pass the conversation on
    briefing: str = ""  # added to its instructions


class RunFrame:
    earlier: Conversation | None = None  # the messages before its input
    input_message = _NO_MESSAGE
    passed_on = False  # it handed the conversation on, so its output is no answer
    forwards_messages = False  # it keeps no conversation, so a message sent in mid-run is for the member it calls
    requests: frozenset[int] = frozenset()  # the seqs of the requests that were made at or beneath it

    def __init__(
        self,
        execution: Execution,
        member: Runnable[Any],
        parent: "RunFrame | None",
        join: Join | None,
        called_as: str,
        recorded: RecordedStep | None,
    ) -> None:
        settings, row = execution.settings, execution.row
        self.member, self.parent, self.join, self.called_as = member, parent, join, called_as
        # A run keeps the name that it began under, even if its member has been renamed since.
        name = recorded.first.event.path[-1] if recorded and recorded.first else member.name
        self.path: tuple[str, ...] = (*parent.path, name) if parent else (name,)
        self.run_id: str = row.run_id  # a child's own is made from the seq of its start
        self.place: Place = (
            self.run_id,
            parent.run_id if parent else None,
            row.run_id,
            self.path,
            row.session_id,
            row.user_id,
            execution.metadata,
            row.tenant,
        )
        depth = len(self.path)
        self.model: ModelChoice | None = member.model or (parent or settings).model
        self.policy: ErrorPolicy = member.on_error or (parent or execution).policy or RAISE
        self.policy_depth: int = depth if member.on_error else parent.policy_depth if parent else 0
        self.read_only: bool = member.read_only or bool(parent and parent.read_only)
        self.dependencies: Mapping[str, Any] = parent.dependencies if parent else _NO_DEPENDENCIES
        # A message sent in mid-run goes to whoever is talking with the user, and never to a delegate.
        self.takes_messages: bool = not parent or (
            parent.takes_messages and (parent.forwards_messages or bool(join and join.how == "shares"))
        )

        above = parent.hooks_for_children if parent else settings.hooks
        self.hooks_for_children: HookChain = HookChain(above.all + member.hooks) if member.hooks else above
        self.hooks = self.hooks_for_children
        if member.toolsets and (own := tuple(hooks for toolset in member.toolsets for hooks in toolset.hooks)):
            self.hooks = HookChain(self.hooks.all + own)

        self.tally: Tally = recorded.run.tally.copy() if recorded and recorded.run else Tally()
        self.tallies: tuple[Tally, ...] = (*parent.tallies, self.tally) if parent else (self.tally,)
        self.own_budgets: tuple[Budget, ...] = ()
        if not parent:
            self.own_budgets = (Budget("The run", tree_bounds(member._bounds, execution.bounds), self.tally, depth),)
        if member._bounds:
            self.own_budgets += (Budget(repr(member.name), member._bounds, self.tally, depth),)
        self.budgets: tuple[Budget, ...] = parent.budgets + self.own_budgets if parent else self.own_budgets
        self.size_layers: tuple[Bounds, ...] = parent.size_layers if parent else (execution.bounds,)  # see `size_limit`
        if member._bounds:
            self.size_layers += (member._bounds,)
        self.has_concurrency_limit = self.has_cost_limit = False
        for budget in self.budgets:
            self.has_concurrency_limit |= budget.slots is not None
            self.has_cost_limit |= "cost" in budget.bounds

    def set_run_id(self, run_id: str) -> None:
        self.run_id, self.place = run_id, (run_id, *self.place[1:])

    def error(self, kind: type[E], message: str) -> E:
        return kind(message, path=self.path, run_id=self.place[2])

    def must_fail(self, error: RunError) -> bool:
        """Whether a failure can be neither retried nor contained here: a limit is spent, or a guardrail raised."""
        return any(budget.breach for budget in self.budgets) or (error._in_tool_hook and error.path == self.path)

    def breach(self, budget: Budget, limit: str) -> Exception:
        """Mark a budget as spent, and return the error to raise."""
        budget.breach = budget.breach or self.error(LimitError, budget.describe(limit))
        return budget.breach

    def reserve(self, counter: Literal["model_calls", "tool_calls"]) -> None:
        """Count a call before it is made, so that parallel work cannot overshoot a limit."""
        for budget in self.budgets:
            if limit := budget.spent(counter):
                raise self.breach(budget, limit)
        for tally in self.tallies:
            if counter == "model_calls":
                tally.model_calls += 1
            else:
                tally.tool_calls += 1

    def spend(self, usage: Usage) -> None:
        for tally in self.tallies:
            tally.add(usage, self.has_cost_limit)
