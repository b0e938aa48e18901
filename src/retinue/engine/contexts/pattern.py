"""The `ctx` of a pattern. `retinue.PatternContext` says what each of its names means."""

import time
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, TypeVar

from retinue.core import events as e
from retinue.core.context import Callee
from retinue.core.durations import Duration, as_seconds
from retinue.core.errors import ConfigError, RunError
from retinue.core.hooks import invoke
from retinue.core.messages import Message
from retinue.core.pauses import Request
from retinue.engine.contexts.context import StepContext
from retinue.engine.contexts.conversation import RunConversation
from retinue.engine.contexts.names import StepNames
from retinue.engine.execution.settings import is_member
from retinue.engine.format import keys
from retinue.engine.steps.deltas import DeltaEvents
from retinue.engine.steps.frame import RunFrame
from retinue.engine.steps.from_code import call_member
from retinue.engine.steps.functions import decide
from retinue.engine.steps.perform import gather
from retinue.engine.steps.requests import value_or_timeout, wait_for
from retinue.engine.steps.step import Step
from retinue.tools.callables import function_name

T = TypeVar("T")
E = TypeVar("E", bound=RunError)


class RunContext(StepContext):
    __slots__ = ("_conversation", "_deltas", "_names")

    def __init__(self, step: Step) -> None:
        self._step, self._names = step, StepNames(type(step.frame.member).__name__)
        self._conversation: RunConversation | None = None
        self._deltas: DeltaEvents | None = None

    @property
    def input_message(self) -> Message:
        return self._step.frame.input_message

    async def call(self, member: Callee[Any], input: object, *, key: str | None = None, step: str | None = None) -> Any:
        if step is None:
            return await super().call(member, input, key=key)
        callee = member if is_member(member) else self._checked(member)
        return await call_member(self._step, self._names.claim(step), callee, input)

    async def ask(
        self, question: str, *, key: str | None = None, expires: Duration | None = None, step: str | None = None
    ) -> Any:
        if step is None:
            return await super().ask(question, key=key, expires=expires)
        seconds = None if expires is None else as_seconds(expires, "ctx.ask(expires=)")
        answer = await wait_for(self._step, self._names.claim(step), "question", seconds=seconds, question=question)
        return value_or_timeout(answer, question)

    async def forward(self, request: Request, *, step: str) -> e.InputAnsweredEvent:
        if not request.is_for_person:
            raise ConfigError(f"ctx.forward takes a request for a person, not a {request.kind}.")
        seconds = None if request.until is None else max(request.until - time.time(), 0)
        about: dict[str, Any] = {
            name: getattr(request, name) for name in ("tool", "arguments", "question", "approvers")
        }
        return await wait_for(self._step, self._names.claim(step), request.kind, seconds=seconds, **about)

    async def show_text(self, text: str, *, restart: bool = False) -> None:
        deltas = self._deltas = self._deltas or DeltaEvents(self._step)
        if restart:
            deltas.reset()
        if text:
            deltas.text(text)
            await deltas.drain()

    def check_limits(self) -> None:
        frame = self._step.frame
        for budget in frame.budgets:
            if limit := budget.spent("model_calls"):
                raise frame.breach(budget, limit)

    async def gather(self, jobs: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        return await gather(self._step, list(jobs))

    def contain(self, error: BaseException) -> bool:
        for segment, known in (self._step.raised or {}).items():
            if error is known or error is known.__cause__:
                return self._step.apply_on_error(segment, known) == "report"
        raise error

    async def decide(self, function: Callable[..., Any], /, *args: Any, step: str | None = None) -> Any:
        name = function_name(function)
        segment = self._step.numbered(keys.decision_identity(name, args)) if step is None else self._names.claim(step)
        return await decide(self._step, segment, name, lambda _: invoke(function, *args))

    def conversation(self) -> RunConversation:
        if self._conversation is None:
            self._conversation = RunConversation(self._step, self._names)
        return self._conversation

    def recorded(self, step: str) -> e.Event | None:
        recorded = self._step.recorded_child(step)
        record = recorded and (recorded.done or recorded.first)
        return record.event if record else None

    def failed_after(self, event: e.Event) -> bool:
        return bool(self._step.recorded and event.seq < self._step.recorded.failed_at)

    def limit(self, name: str) -> float | None:
        frame = self._step.frame
        bounds = [budget.bounds[name] for budget in frame.budgets if name in budget.bounds]
        if name not in self._step.execution.bounds and name in frame.budgets[0].bounds:  # the first is the default
            above: RunFrame | None = frame
            while above and name not in above.member._bounds:
                above = above.parent
            bounds = bounds[1:] if above else bounds  # a member's own, even None, replaces it
        return min(bounds, default=None)

    def error(self, kind: type[E], message: str) -> E:
        if not issubclass(kind, RunError):
            raise ConfigError(f"ctx.error takes RunError or a subclass of it, not {kind.__name__}.")
        return self._step.frame.error(kind, message)
