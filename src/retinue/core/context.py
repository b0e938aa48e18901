"""What a tool, hook or workflow can see and do."""

from collections.abc import Awaitable, Callable, Iterable
from contextvars import ContextVar
from typing import Any, Protocol, overload

from typing_extensions import TypeVar

from retinue.core.durations import Duration
from retinue.core.messages import Message, ModelRequest, ModelResponse
from retinue.core.prices import Price
from retinue.core.usage import Usage

T = TypeVar("T")
Output = TypeVar("Output", covariant=True, default=Any)
Dependencies = TypeVar("Dependencies", covariant=True, default=Any)


class Callee(Protocol[Output]):
    """A member, as far as the core needs to know one."""

    @property
    def name(self) -> str: ...

    @property
    def previous_names(self) -> tuple[str, ...]: ...

    @property
    def input_type(self) -> Any: ...

    def _typed(self, output: object) -> Output:
        """Never called. It tells a type checker the type of the member's output."""


class Context(Protocol[Dependencies]):
    """The place in a tree where your code is running. Name it as a parameter's type to receive it in a tool.

    `Context[Deps]` gives `dependencies` a type, such as a `TypedDict`.
    """

    @property
    def run_id(self) -> str:
        """The id of this member's run."""

    @property
    def root_run_id(self) -> str:
        """The id that `Runner` knows the tree by."""

    @property
    def path(self) -> tuple[str, ...]:
        """Member names, from the root to here."""

    @property
    def session_id(self) -> str | None:
        """The session that the run belongs to, if it was given one."""

    @property
    def user_id(self) -> str | None:
        """The user that the run belongs to, if it was given one."""

    @property
    def tenant(self) -> str | None:
        """The customer that the run belongs to. Run, session and user ids are unique only within it."""

    @property
    def metadata(self) -> dict[str, Any] | None:
        """The run's labels, read-only."""

    @property
    def dependencies(self) -> Dependencies:
        """Live objects by name, which are never stored."""

    @property
    def state(self) -> dict[str, Any]:
        """The tree's stored JSON dict. It lasts through a session."""

    @property
    def history(self) -> tuple[Message, ...]:
        """The messages that came before this run's input. A delegate has none."""

    @property
    def usage(self) -> Usage:
        """What the whole tree has used so far."""

    @property
    def read_only(self) -> bool:
        """Whether this member, or one above it, is read-only."""

    @property
    def idempotency_key(self) -> str:
        """Unique to this call, and the same on every retry and resume of it."""

    @property
    def resumed(self) -> bool:
        """Whether this tool call or workflow is running again, after a pause, a crash or a failure."""

    @property
    def scratch(self) -> dict[str, Any]:
        """Like `state`, but for a toolset's own notes: it is not in the result, and ends with the root run."""

    @property
    def db(self) -> Any:
        """The runner's database, to pass to anything that takes `db=`."""

    async def call(self, member: Callee[T], input: object, *, key: str | None = None) -> T:
        """Run a member beneath this one. Give a `key` if the input may differ when the run is resumed."""

    async def map(self, member: Callee[T], inputs: Iterable[object], *, concurrency: int | None = None) -> list[T]:
        """Run a member on every input at once. A failure that `on_error` contains is left out of the list."""

    @overload
    async def step(
        self, function: Callable[..., Awaitable[T]], /, *args: Any, key: str | None = None, idempotent: bool = False
    ) -> T: ...

    @overload
    async def step(
        self, function: Callable[..., T], /, *args: Any, key: str | None = None, idempotent: bool = False
    ) -> T: ...

    async def step(
        self, function: Callable[..., Any], /, *args: Any, key: str | None = None, idempotent: bool = False
    ) -> Any:
        """Call a function once, and store its result for any resume."""

    async def ask(self, question: str, *, key: str | None = None, expires: Duration | None = None) -> Any:
        """Pause the run until a person replies. Raises TimeoutError if nobody has by the time that it `expires`.

        Give a `key` if the wording may differ when the run is resumed.
        """

    async def sleep(self, duration: Duration) -> None:
        """Pause the run for so many seconds, or for a timedelta. It holds no process meanwhile: see `Runner.wake`."""

    async def receive(self, name: str, timeout: Duration | None = None) -> Any:
        """Pause the run until `Runner.signal` sends it a signal of this name, and return the signal's value.

        Each signal is received once and in order, even one that came early. Raises TimeoutError after `timeout`.
        """

    async def call_model(self, request: ModelRequest, *, model: Any = None, key: str | None = None) -> ModelResponse:
        """Make one model call outside any conversation, with `model` or else the member's own.

        It has hooks, limits and usage like any call, is not streamed, and is not repeated by a resume. Give a `key` if
        the request may differ when the run is resumed.
        """

    def add_usage(self, usage: Usage, *, provider: str = "", model: str = "", price: Price | None = None) -> None:
        """Count a call that your own code made, such as an embedder's, in the run's usage, tokens and cost."""

    def emit(self, name: str, data: object = None) -> None:
        """Put a `CustomEvent` in the stream."""


# The engine's step whose code is running. Tasks and threads that the code starts inherit it.
current_step: ContextVar[Any] = ContextVar("retinue_step", default=None)


def current_context() -> Context | None:
    """The `ctx` of the code that is running, or None outside a run."""
    step = current_step.get()
    return None if step is None else step.context
