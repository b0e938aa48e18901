"""What a pattern can do: the `ctx` that `Pattern.act` gets, and the conversation that it can hold."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from typing import Any, Protocol, TypeVar

from retinue.core.context import Callee, Context, Dependencies
from retinue.core.durations import Duration
from retinue.core.errors import RunError
from retinue.core.events import Event, InputAnsweredEvent, ModelCallCompletedEvent, Purpose, ToolCallCompletedEvent
from retinue.core.messages import Message, ModelRequest, ToolCall, ToolSpec
from retinue.core.pauses import Request
from retinue.core.shortening import Summary

T = TypeVar("T")
AnError = TypeVar("AnError", bound=RunError)
AnEvent = TypeVar("AnEvent", bound=Event)

BuildRequest = Callable[[Context], Awaitable[ModelRequest]]
ReadPartial = Callable[[str], Any]
IsRouting = Callable[[ToolCall], bool]

FINISH = "finish"  # the routing tool that ends a conversation, where any other passes it on


class SharedConversation(Protocol):
    """The messages of one run, from `ctx.conversation()`. Most patterns need only `give_turn`, `say` and `messages`.

    It begins with the session's history and the run's input. For the root of a run, it becomes the session's history.
    """

    @property
    def messages(self) -> list[Message]:
        """Everything so far, oldest first. Do not change the list."""

    def transcript(self, last: int = 0) -> str:
        """What was said aloud, as text, without tool calls. With `last`, only so many messages."""

    def say(self, message: Message | str, *, step: str | None = None) -> None:
        """Add a message. Text is added as a note from the runtime, in the user's role."""

    async def give_turn(
        self,
        member: Callee[T],
        *,
        briefing: str = "",
        shared: bool = False,
        routes: Sequence[ToolSpec] = (),
        step: str | None = None,
    ) -> T:
        """Run a member on the conversation so far, add its answer, and return that. Raises RunError if it fails.

        An agent hears what the others said, and has `briefing` added to its instructions. With `shared`, it also sees
        their tool calls and adds its own, and it is offered `routes`: tools whose call ends its turn and is left in
        `route`. Any other kind of member gets the transcript as its input.
        """

    async def take_messages(self) -> bool:
        """Add the messages that were sent to the run since it began. Returns whether there were any."""

    @property
    def route(self) -> ToolCall | None:
        """The call to one of `routes` that ended the last turn."""

    @property
    def last_holder(self) -> str | None:
        """The target of the last `HandoffEvent` that this pattern recorded in an earlier run of the session."""

    def record(self, kind: type[AnEvent], /, *, step: str | None = None, **fields: Any) -> AnEvent:
        """Put an event about the conversation in the stream, once, such as a `HandoffEvent`."""

    # The rest is for a pattern that calls a model itself, as `Agent` does.

    async def call_model(
        self,
        build: BuildRequest,
        *,
        purpose: Purpose = "reply",
        model: Any = None,
        is_routing: IsRouting | None = None,
        on_overflow: Callable[[], Awaitable[bool]] | None = None,
        read_partial: ReadPartial | None = None,
        step: str | None = None,
    ) -> ModelCallCompletedEvent:
        """Send the request that `await build(ctx)` gives, to `model` or else to the pattern's own.

        It has hooks, limits and usage like any call, and a resume does not repeat it. Only a "reply" is streamed and
        joins the conversation. Tool calls for which `is_routing` is true are kept out of it.

        If the model refuses a request as too long, `on_overflow` may shorten it, and returns whether to try again.
        While it streams,
        what `read_partial(text so far)` gives is a `PartialOutputEvent`, unless it is None.
        """

    async def call_tools(
        self, reply: ModelCallCompletedEvent, tools: Mapping[str, Any], unknown: Callable[[str], str] | None = None
    ) -> list[ToolCallCompletedEvent]:
        """Run a reply's tool calls at once, and add their results. `tools` holds each `Tool` by its name.

        A sequential tool waits for the calls before it. `unknown(name)` words the result of a call to no such tool.
        """

    async def value_of(self, result: ToolCallCompletedEvent, as_type: Any = None) -> Any:
        """The output of a member that the last `call_tools` ran. Raises ValueError if it does not fit `as_type`."""

    @property
    def routes(self) -> tuple[ToolSpec, ...]:
        """The `routes` that the pattern above gave this turn."""

    @property
    def briefing(self) -> str:
        """The `briefing` that the pattern above gave this turn."""

    @property
    def has_frontend(self) -> bool:
        """Whether the run was given a `frontend`, and this is the conversation with its user and not a delegate's."""

    def pass_on(self) -> None:
        """Say that this turn ends by calling one of `routes`, so its output need not fit the member's output type."""

    @property
    def shown(self) -> list[Message]:
        """`messages`, with the previews and stubs of each `HistoryShortenedEvent` in their places."""

    @property
    def summary(self) -> Summary | None:
        """That of the latest `HistoryCondensedEvent`."""

    @property
    def tokens(self) -> int:
        """The size of the last request and its reply, as the provider counted it."""


class PatternContext(Context[Dependencies], Protocol[Dependencies]):
    """The `ctx` of `Pattern.act`: a `Context`, and what a pattern needs besides.

    `act` runs again from the top when a run is resumed, and each step that had finished returns its stored result.
    Steps are matched by what they call. To match one by a name of your own instead, pass `step=`: it must be unique in
    the run, and is the `step` of its events. If it starts with "~", a later version of the pattern may leave it out.
    """

    @property
    def input_message(self) -> Message:
        """The run's input as a message, with any files."""

    async def call(self, member: Callee[T], input: object, *, key: str | None = None, step: str | None = None) -> T:
        """Run a member beneath this one, and return its output. Raises RunError if it fails."""

    async def ask(
        self, question: str, *, key: str | None = None, expires: Duration | None = None, step: str | None = None
    ) -> Any:
        """Pause the run until a person replies."""

    async def forward(self, request: Request, *, step: str) -> InputAnsweredEvent:
        """Put a question, an approval or a call in doubt from elsewhere to a person, under a new id and path."""

    async def show_text(self, text: str, *, restart: bool = False) -> None:
        """Stream the next piece of an output that is written elsewhere. `restart` first drops the pieces so far."""

    def check_limits(self) -> None:
        """Raise LimitError if the limits leave no room for a model call. Use it before one that is made elsewhere."""

    async def gather(self, jobs: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
        """Await coroutines at once. The first failure cancels the others, unless `on_error` says to let them finish."""

    def contain(self, error: BaseException) -> bool:
        """Apply `on_error` to a member's failure that you caught. Raises it again, unless the policy contains it.

        Returns True if it should be reported to whoever goes on, and False if it should be ignored.
        """

    async def decide(self, function: Callable[..., T | Awaitable[T]], /, *args: Any, step: str | None = None) -> T:
        """Call a function that has no effects, such as a random choice, and store its result for any resume."""

    def conversation(self) -> SharedConversation:
        """The run's conversation, in which members can take turns."""

    def error(self, kind: type[AnError], message: str) -> AnError:
        """An error to raise, such as a `LimitError`, that has this member's path."""

    def limit(self, name: str) -> float | None:
        """The tightest limit of this name in `Limits` that is in force here."""

    def recorded(self, step: str) -> Event | None:
        """What an earlier attempt stored of the step with this name: its end, or else its start."""

    def failed_after(self, event: Event) -> bool:
        """Whether an earlier attempt at this run failed after this event, so that this one is a retry."""
