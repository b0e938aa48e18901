"""The `ctx` that users' code gets: an activity, with the calls of the Context protocol."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from retinue.core.errors import ConfigError, RunError
from retinue.core.events import CustomEvent
from retinue.core.fingerprint import fingerprint
from retinue.core.jsonio import dumps
from retinue.core.limits import is_number
from retinue.core.messages import Message
from retinue.core.objects import Unstorable
from retinue.core.usage import Usage
from retinue.core.values import to_json
from retinue.engine.activity import Activity
from retinue.engine.giving_up import note_given_up, wait_to_be_given_up
from retinue.engine.member import Member
from retinue.engine.order import Order, with_branch
from retinue.engine.state import current_writer
from retinue.engine.tasks import call_from_thread

if TYPE_CHECKING:
    from retinue.core.context import Callee

T = TypeVar("T")

AFTER = "_after"
SKIPPED: Any = object()
_AT_ONCE = nullcontext()
_last_in_branch = ContextVar("retinue_last_in_branch", default="")


class Step(Activity):
    tool_name: str | None = None
    phase = ""  # marks the steps of "after" hooks, which a resume runs without the code that came before them
    _order: Order | None = None

    @property
    def run_id(self) -> str:
        return self.scope.stamp[0]

    @property
    def root_run_id(self) -> str:
        return self.tree.row.run_id

    @property
    def path(self) -> tuple[str, ...]:
        return self.scope.stamp[3]

    @property
    def session_id(self) -> str | None:
        return self.tree.row.session_id

    @property
    def user_id(self) -> str | None:
        return self.tree.row.user_id

    @property
    def metadata(self) -> dict[str, Any] | None:
        return self.tree.metadata

    @property
    def dependencies(self) -> Mapping[str, Any]:
        return self.scope.dependency_values

    @property
    def state(self) -> dict[str, Any]:
        if current_writer.get() is None:
            self.tree.state.lend(self)
        state: dict[str, Any] = self.tree.state.root["state"]
        return state

    @property
    def scratch(self) -> dict[str, Any]:
        scratch: dict[str, Any] = self.tree.state.root["scratch"]
        return scratch

    @property
    def db(self) -> Any:
        return self.tree.store

    @property
    def history(self) -> tuple[Message, ...]:
        return tuple(self.scope.earlier.messages) if self.scope.earlier else ()

    @property
    def usage(self) -> Usage:
        return self.scope.tallies[0].usage()

    @property
    def read_only(self) -> bool:
        return self.scope.is_read_only

    @property
    def idempotency_key(self) -> str:
        # With the time of creation, as the id of a deleted run may be used again.
        return hashlib.blake2b(dumps([self.run_id, self.tree.row.created, self.key]), digest_size=16).hexdigest()

    @property
    def context(self) -> "Step":
        return self

    def __repr__(self) -> str:
        return f"Context(path={self.path!r}, run_id={self.run_id!r})"

    def _here(self) -> "Step":
        """The step whose code is calling. A step's function may hold the `ctx` of the workflow around it."""
        current = current_writer.get()
        here: Step = current if isinstance(current, Step) and current.scope is self.scope else self
        if asyncio._get_running_loop() is not self.tree.loop:
            raise ConfigError(
                "ctx.call, ctx.map, ctx.step and ctx.ask can be awaited only in an async tool or workflow."
            )
        return here

    def _claim(self, identity: str) -> str:
        """The segment for the next step with this identity. In a task that the code made, it names its branch too."""
        identity += self.phase
        segment, branch = self.numbered(identity), ""
        if in_branch := asyncio.current_task() is not self.task:
            self.spawns, branch = True, fingerprint(_last_in_branch.get())
        guide = self.tree.settings.guide
        if self._order is None and (past := guide(self) if guide else self.past):
            self._order = Order(self, past)
        segment = (self._order and self._order.claim(identity, branch)) or with_branch(segment, branch)
        if in_branch:
            _last_in_branch.set(segment)
        return segment

    async def _take(self, segments: Sequence[str], work: Callable[..., Awaitable[T]], *args: Any) -> T:
        """Take steps for the user's code, so that it meets the same things in the same order on a replay."""
        async with self._order.kept(segments) if self._order else _AT_ONCE:
            began = self.tree.loop.time()
            if self.past:
                await wait_to_be_given_up(self, segments)
            try:
                return await work(*args)
            except asyncio.CancelledError:
                note_given_up(self, segments[0], self.tree.loop.time() - began)
                raise

    def _hand_over(self, segment: str, error: RunError) -> None:
        self.raised = self.raised or {}
        self.raised[segment] = error

    async def call(self, member: "Callee[Any]", input: object, *, key: str | None = None) -> Any:
        here = self._here()
        segment = here._segment(member, input, key)
        return await here._take([segment], here._call, segment, member, input)

    def _segment(self, member: object, input: object, key: str | None) -> str:
        if not isinstance(member, Member):
            raise ConfigError(f"ctx.call takes a member, not {member!r}. For a function, use ctx.step.")
        self.scope.check_callee(member)
        return self._claim("c" + fingerprint(member.name, key, input if key is None else None))

    async def _call(self, segment: str, member: Any, input: object) -> Any:
        try:
            return await self.scope.run_member(self, segment, member, input)
        except RunError as error:
            self._hand_over(segment, error)
            raise

    async def map(
        self, member: "Callee[Any]", inputs: Iterable[object], *, concurrency: int | None = None
    ) -> list[Any]:
        if concurrency is not None and not is_number(concurrency, least=1):
            raise ConfigError(f"ctx.map(concurrency={concurrency!r}): give a whole number of at least 1.")
        here, inputs = self._here(), list(inputs)
        segments = [here._segment(member, input, None) for input in inputs]
        pasts = [past for segment in segments if (past := here.past_of(segment))]
        ended = {past.segment for past in pasts if past.done or past.contained}
        # A replay must reach every call that had begun, even if the concurrency has been lowered since.
        slots = asyncio.Semaphore(max(concurrency or len(inputs), len(pasts) - len(ended)))

        async def one(segment: str, input: object) -> Any:
            try:
                if segment in ended:
                    return await here._call(segment, member, input)
                async with slots:
                    return await here._call(segment, member, input)
            except RunError as error:
                here.contain(segment, error)
                return SKIPPED

        jobs = [partial(one, *call) for call in zip(segments, inputs, strict=True)]
        outputs = await here._take(segments, here.together, jobs) if jobs else []
        return [output for output in outputs if output is not SKIPPED]

    async def step(
        self, function: Callable[..., Any], /, *args: Any, key: str | None = None, idempotent: bool = False
    ) -> Any:
        from retinue.engine.effects import run_step, step_name, unbound

        if not callable(function):
            raise ConfigError(f"ctx.step takes a function and its arguments, not {function!r}.")
        here, name = self._here(), step_name(function)
        _, given, keywords = unbound(function, args)
        input = (None,) if key is not None else (given, keywords) if keywords else (given,)
        segment = here._claim("s" + fingerprint(name, key, *input))
        try:
            return await here._take([segment], run_step, here, segment, function, args, idempotent)
        except RunError as error:
            here._hand_over(segment, error)
            if type(error) is not RunError or not isinstance(error.__cause__, Exception) or error.path != here.path:
                raise
            cause = error.__cause__
        raise cause  # as a call of the function itself would

    async def ask(self, question: str, *, key: str | None = None) -> Any:
        from retinue.engine.requests import ask_person

        if not isinstance(question, str):
            raise ConfigError(f"ctx.ask takes text, not a {type(question).__name__}.")
        here = self._here()
        segment = here._claim("q" + fingerprint(key, question if key is None else None))
        asking = partial(ask_person, here, segment, "question", tool=here.tool_name, question=question)
        return (await here._take([segment], asking)).value

    def emit(self, name: str, data: object = None) -> None:
        current = current_writer.get()
        here: Step = current if isinstance(current, Step) and current.scope is self.scope else self
        try:
            frozen = to_json(data)
        except Unstorable as error:
            raise TypeError(f"The data of ctx.emit({name!r}) cannot be stored: {error}.") from None
        if asyncio._get_running_loop() is self.tree.loop:
            here._emit(str(name), frozen)
        else:
            call_from_thread(self.tree.loop, here._emit, str(name), frozen)

    def _emit(self, name: str, data: object) -> None:
        if not (self.scope.stopped or self.tree.stopping):
            self.once(self.numbered("~e" + fingerprint(name) + self.phase), CustomEvent, name=name, data=data)
