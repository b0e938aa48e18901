"""The `ctx` of tools, hooks and workflows. `retinue.Context` says what each of its names means."""

import asyncio
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from msgspec.structs import replace

from retinue.core.context import Callee, current_step
from retinue.core.durations import Duration, as_seconds
from retinue.core.errors import ConfigError, RunError
from retinue.core.events import CustomEvent, UsageAddedEvent
from retinue.core.jsonio import dumps
from retinue.core.limits import is_number
from retinue.core.messages import Message, ModelRequest, ModelResponse
from retinue.core.objects import Unstorable
from retinue.core.pauses import RequestKind
from retinue.core.prices import Price
from retinue.core.usage import Usage, billed, spent_by
from retinue.core.values import to_json
from retinue.engine.execution.checks import check_tree
from retinue.engine.execution.settings import Runnable, is_member, names_of
from retinue.engine.format import keys
from retinue.engine.format.conversation import Conversation
from retinue.engine.format.records import Record
from retinue.engine.options import as_signal_name
from retinue.engine.steps.from_code import call_member, map_member, next_segment, note_raised, take_steps
from retinue.engine.steps.functions import run_function
from retinue.engine.steps.model_call import ModelCaller
from retinue.engine.steps.requests import value_or_timeout, wait_for
from retinue.engine.steps.step import Step
from retinue.engine.tasks import call_from_thread
from retinue.models.choice import as_model_choice
from retinue.stores.keys import key_of
from retinue.tools.callables import function_name, unbound


class StepContext:
    __slots__ = ("_step",)

    def __init__(self, step: Step) -> None:
        self._step = step

    def __repr__(self) -> str:
        return f"Context(path={self.path!r}, run_id={self.run_id!r})"

    @property
    def run_id(self) -> str:
        return self._step.frame.run_id

    @property
    def root_run_id(self) -> str:
        return self._step.execution.row.run_id

    @property
    def path(self) -> tuple[str, ...]:
        return self._step.frame.path

    @property
    def session_id(self) -> str | None:
        return self._step.execution.row.session_id

    @property
    def user_id(self) -> str | None:
        return self._step.execution.row.user_id

    @property
    def tenant(self) -> str | None:
        return self._step.execution.row.tenant

    @property
    def metadata(self) -> dict[str, Any] | None:
        return self._step.execution.metadata

    @property
    def dependencies(self) -> Any:
        return self._step.frame.dependencies

    @property
    def state(self) -> dict[str, Any]:
        return self._area("state")

    @property
    def scratch(self) -> dict[str, Any]:
        return self._area("scratch")

    def _area(self, name: str) -> dict[str, Any]:
        state = self._step.execution.state
        if current_step.get() is None:
            state.note_thread(self._step)
        area: dict[str, Any] = dict.__getitem__(state.root, name)
        return area

    @property
    def db(self) -> Any:
        execution = self._step.execution
        return next((plugin.db for plugin in execution.plugins if plugin.db), execution.environment.store)

    @property
    def history(self) -> tuple[Message, ...]:
        frame, read_oldest = self._step.frame, self._step.execution.session.read_oldest
        oldest = read_oldest() if read_oldest and not frame.parent else ()
        return (*oldest, *frame.earlier.messages) if frame.earlier else ()

    @property
    def usage(self) -> Usage:
        return self._step.frame.tallies[0].usage()

    @property
    def read_only(self) -> bool:
        return self._step.frame.read_only

    @property
    def idempotency_key(self) -> str:
        created = self._step.execution.row.created  # the id of a deleted run may be used again
        run = key_of(self.run_id, self.tenant)
        from hashlib import blake2b

        return blake2b(dumps([run, created, self._step.key]), digest_size=16).hexdigest()

    @property
    def resumed(self) -> bool:
        recorded = self._step.recorded
        return bool(recorded and (recorded.starts or recorded.run))

    def _parent(self) -> Step:
        """The step beneath which a new one goes."""
        if asyncio._get_running_loop() is not self._step.execution.loop:
            raise ConfigError(
                "ctx.call, map, step, ask, sleep and receive can be awaited only in an async tool or workflow."
            )
        return self._step.innermost()

    def _checked(self, member: object) -> Runnable[Any]:
        """A member that a workflow calls may be seen here for the first time."""
        if not is_member(member):
            raise ConfigError(f"ctx.call takes a member, not {member!r}. For a function, use ctx.step.")
        execution, frame = self._step.execution, self._step.frame
        key = id(member), id(frame.model), frame.has_cost_limit
        if key not in execution.done_once and not execution.stand_in:
            check_tree(member, frame.model, execution.settings.models, priced=frame.has_cost_limit)
            execution.done_once[key] = member  # kept, so that the id stays its own
        return member

    async def call(self, member: Callee[Any], input: object, *, key: str | None = None) -> Any:
        parent, callee = self._parent(), self._checked(member)
        segment = _call_segment(parent, callee, key, input)
        return await take_steps(parent, [segment], partial(call_member, parent, segment, callee, input))

    async def map(self, member: Callee[Any], inputs: Iterable[object], *, concurrency: int | None = None) -> list[Any]:
        if concurrency is not None and not is_number(concurrency, least=1):
            raise ConfigError(f"ctx.map(concurrency={concurrency!r}): give a whole number of at least 1.")
        parent, callee, inputs = self._parent(), self._checked(member), list(inputs)
        segments = [_call_segment(parent, callee, None, input) for input in inputs]
        work = partial(map_member, parent, segments, callee, inputs, concurrency)
        return await take_steps(parent, segments, work) if inputs else []

    async def step(
        self, function: Callable[..., Any], /, *args: Any, key: str | None = None, idempotent: bool = False
    ) -> Any:
        if not callable(function):
            raise ConfigError(f"ctx.step takes a function and its arguments, not {function!r}.")
        parent = self._parent()
        segment = next_segment(parent, keys.step_identity(function_name(function), key, *unbound(function, args)[1:]))
        try:
            return await take_steps(
                parent, [segment], partial(run_function, parent, segment, function, args, idempotent)
            )
        except RunError as error:
            note_raised(parent, segment, error)
            if type(error) is not RunError or not isinstance(error.__cause__, Exception) or error.path != self.path:
                raise
            cause = error.__cause__
        raise cause  # as a call of the function itself would

    async def ask(self, question: str, *, key: str | None = None, expires: Duration | None = None) -> Any:
        if not isinstance(question, str):
            raise ConfigError(f"ctx.ask takes text, not a {type(question).__name__}.")
        seconds = None if expires is None else as_seconds(expires, "ctx.ask(expires=)")
        return await self._wait(keys.question_identity(question, key), "question", seconds, question=question)

    async def sleep(self, duration: Duration) -> None:
        await self._wait(keys.timer_identity(), "timer", as_seconds(duration, "ctx.sleep"))

    async def receive(self, name: str, timeout: Duration | None = None) -> Any:
        seconds = None if timeout is None else as_seconds(timeout, "ctx.receive(timeout=)")
        return await self._wait(keys.signal_identity(as_signal_name(name)), "signal", seconds, name=name)

    async def _wait(self, identity: str, kind: RequestKind, seconds: float | None, **about: str) -> Any:
        parent = self._parent()
        segment = next_segment(parent, identity)
        waiting = partial(wait_for, parent, segment, kind, None, seconds=seconds, tool=parent.tool_name, **about)
        return value_or_timeout(await take_steps(parent, [segment], waiting), *about.values())

    async def call_model(self, request: ModelRequest, *, model: Any = None, key: str | None = None) -> ModelResponse:
        if not isinstance(request, ModelRequest):
            raise ConfigError(f"ctx.call_model takes a ModelRequest, not a {type(request).__name__}.")
        parent, choice = self._parent(), as_model_choice(model, "ctx.call_model")
        said = request.instructions, [message.text for message in request.messages]
        segment = next_segment(parent, keys.step_identity("call_model", key, said, None))

        async def build(_: object) -> ModelRequest:
            return replace(request)  # a copy, as hooks may edit it

        calling = partial(ModelCaller(Conversation(), "other").call_model, parent, segment, build, choice, None, None)
        try:
            reply: ModelResponse = (await take_steps(parent, [segment], calling)).event.response
            return reply
        except RunError as error:
            note_raised(parent, segment, error)
            raise

    def add_usage(self, usage: Usage, *, provider: str = "", model: str = "", price: Price | None = None) -> None:
        if not isinstance(usage, Usage) or not (isinstance(provider, str) and isinstance(model, str)):
            raise ConfigError("ctx.add_usage takes Usage(input_tokens=...), and a provider's and a model's names.")
        self._on_loop(_add_usage, usage if usage._charges else billed(usage, provider, model, price))

    def emit(self, name: str, data: object = None) -> None:
        try:
            data = to_json(data)
        except Unstorable as error:
            raise TypeError(f"The data of ctx.emit({name!r}) cannot be stored: {error}.") from None
        self._on_loop(_emit, str(name), data)

    def _on_loop(self, function: Callable[..., None], *args: object) -> None:
        """Call a function of the running step on the run's event loop, from there or from a tool's thread."""
        if asyncio._get_running_loop() is (loop := self._step.execution.loop):
            function(self._step.innermost(), *args)
        else:
            call_from_thread(loop, function, self._step.innermost(), *args)


def _run_is_going(step: Step) -> bool:
    while step.key and step.parent:
        step = step.parent
    return not (step.stopped or step.execution.stopping)


def _add_usage(step: Step, usage: Usage) -> None:
    if _run_is_going(step):
        step.frame.spend(usage := spent_by(usage, step.frame.member.name))
        step.execution.journal.charge(usage)
        step.execution.write(Record(step.event(UsageAddedEvent, step.child_key(keys.USAGE), usage=usage)))


def _call_segment(parent: Step, member: Runnable[Any], key: str | None, input: object) -> str:
    return next_segment(parent, *[keys.call_identity(name, key, input) for name in names_of(member)])


def _emit(step: Step, name: str, data: object) -> None:
    if _run_is_going(step):
        step.emit_once(step.numbered(keys.event_identity(name) + step.key_suffix), CustomEvent, name=name, data=data)
