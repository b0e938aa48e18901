"""`Member`, which is anything that can run, and `Pattern`, which is how to write a new kind of member."""

import inspect
from abc import ABCMeta
from collections.abc import Coroutine, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, Literal, Self, TypedDict, Unpack, cast, overload

from retinue.core.context import Output
from retinue.core.durations import Duration
from retinue.core.errors import ConfigError
from retinue.core.hooks import Hooks, as_hooks, can_take
from retinue.core.limits import Action, ErrorPolicy, Limits, as_policy, given
from retinue.core.patterns import PatternContext
from retinue.engine.options import OneOffOptions, as_dependencies, refuse_unknown
from retinue.engine.reading.result import RunResult
from retinue.engine.runner import one_off
from retinue.engine.streams import AsyncStream, Stream
from retinue.models.choice import ModelChoice, as_model_choice
from retinue.tools.base import Tool
from retinue.tools.delegation import delegation_tool
from retinue.tools.options import Approval, CallOptions, as_previous_names
from retinue.tools.toolset import Toolset


class MemberOptions(TypedDict, total=False):
    description: str
    model: ModelChoice | None
    dependencies: Mapping[str, Any] | None
    hooks: Iterable[Hooks]
    limits: Limits | None
    on_error: Action | ErrorPolicy | None
    read_only: bool
    previous_names: Sequence[str]


class _Immutable(ABCMeta):
    """Freezes a member once its own class's `__init__` has returned, so a subclass may set attributes in any order."""

    if not TYPE_CHECKING:

        def __call__(cls, *args, **options):
            # Lists are copied, so that `replace` is not affected by what the caller does with them later.
            kept = {name: value.copy() if isinstance(value, list | dict) else value for name, value in options.items()}
            member = super().__call__(*args, **options)
            if not hasattr(member, "_bounds"):
                raise ConfigError(f"{cls.__name__}.__init__ must call super().__init__(name=..., members=...).")
            if cls.act is Member.act or not (inspect.iscoroutinefunction(member.act) and can_take(member.act, 2)):
                raise ConfigError(
                    f"{cls.__name__} must have `async def act(self, ctx, input)`, which gives its output."
                )
            member._arguments = args, kept
            return member


class Member(Generic[Output], metaclass=_Immutable):
    """Anything that can run: an agent, a team, a pattern or a workflow.

    A member is a definition. It cannot be changed, and holds nothing of any run, so one object serves any number of
    runs at once. To write a new kind, subclass `Pattern`. Every kind takes these options:

    Args:
        name: What events, errors and other members call it.
        description: What it is for. A model that can delegate or hand off to it reads this.
        model: "provider:model", a `Model`, or a function of `ctx` that returns either. The members beneath inherit it.
        dependencies: Live objects for its tools and hooks, and for those beneath it.
        hooks: Your own code around its runs, model calls and tool calls, and around those beneath it.
        limits: Bounds on it and everything beneath it.
        on_error: What a failure of one of its members or tools does.
        read_only: Offer only read-only tools, here and beneath.
        previous_names: Names that it had before, so that open runs survive a rename.
    """

    kind: str = "pattern"
    """Shown in events, and stored: a run can be resumed only by a member of the same name and kind."""
    members: tuple["Member[Any]", ...] = ()
    """The members that it may call."""
    input_type: Any = None
    """The type that its input is validated as, or None for any."""
    output_type: Any = None
    """The type that its stored output is read as, or None."""
    toolsets: tuple[Toolset, ...] = ()
    """The toolsets to open and prepare for it. Their hooks apply to it."""
    joins_conversations: bool = False
    """Whether, when given a turn, it gets the conversation through `ctx.conversation()` and not as a transcript."""
    history_needed: int | None = None
    """How many earlier exchanges of a session it looks at, so that no more need be loaded. None is all."""

    def __init__(self, *, name: str, **options: Unpack[MemberOptions]) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"{type(self).__name__}(name={name!r}): a name is any text that is not empty.")
        refuse_unknown(f"{type(self).__name__} {name!r}", options, MemberOptions, type(self).__init__)
        self.name = name
        self.previous_names = as_previous_names(repr(name), options.get("previous_names"))
        self.description = options.get("description") or ""
        if not isinstance(self.description, str):
            raise ConfigError(f"{name}: description= takes text, not a {type(self.description).__name__}.")
        self.model = as_model_choice(options.get("model"), name)
        self.dependencies: Mapping[str, Any] = MappingProxyType(as_dependencies(options.get("dependencies")))
        self.hooks = as_hooks(options.get("hooks"))
        self.limits = options.get("limits")
        self.on_error = as_policy(options.get("on_error"))
        self.read_only = bool(options.get("read_only"))
        self._bounds = given(self.limits)

    def __setattr__(self, name: str, value: object) -> None:
        if "_arguments" in vars(self) and name != "__orig_class__":
            raise AttributeError(f"{self.name!r} is immutable. Use .replace({name}=...) for a changed copy.")
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        self.__setattr__(name, None)

    def __deepcopy__(self, _: object) -> Self:
        return self

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name={self.name!r})"

    def replace(self, **changes: Any) -> Self:
        """A copy with some arguments changed."""
        args, options = vars(self)["_arguments"]
        options = {key: getattr(self, key) if isinstance(value, Iterator) else value for key, value in options.items()}
        return type(self)(*args, **{**options, **changes})

    def _typed(self, output: object) -> Output:
        return cast(Output, output)

    def as_tool(
        self,
        *,
        name: str | None = None,
        description: str | None = None,
        requires_approval: bool | Approval = False,
        approvers: Sequence[str] = (),
        expires: Duration | None = None,
    ) -> Tool:
        """A tool that runs this member and gives its output. An agent's `tools=` also takes a member as it is.

        The default name is `ask_<member>`. The model writes a `task`, or the fields of the member's `input_type`.
        """
        options = CallOptions(
            requires_approval=requires_approval or bool(approvers), approvers=approvers, expires=expires
        )
        return delegation_tool(self, name, description or f"Ask {self.name}. {self.description}", options)

    def models_used(self) -> Sequence[ModelChoice | None]:
        """The models that it calls itself, to be checked before a run. None stands for its own or inherited model."""
        return ()

    async def act(self, ctx: PatternContext, input: Any) -> Any:
        """Do the member's work, and return its output. The runtime calls this; to run a member, use `run`."""
        raise NotImplementedError

    @overload
    def run(
        self, input: object, *, stream: Literal[False] = False, **options: Unpack[OneOffOptions]
    ) -> RunResult[Output]: ...
    @overload
    def run(self, input: object, *, stream: Literal[True], **options: Unpack[OneOffOptions]) -> Stream[Output]: ...
    def run(self, input: object, *, stream: bool = False, **options: Any) -> Any:
        """Run once, on a runner of its own. Takes the arguments of `Runner` and of `Runner.run`."""
        runner, rest = one_off(self, options)
        return runner.run(input, stream=True, **rest) if stream else runner.run(input, **rest)

    @overload
    def run_async(
        self, input: object, *, stream: Literal[False] = False, **options: Unpack[OneOffOptions]
    ) -> Coroutine[Any, Any, RunResult[Output]]: ...
    @overload
    def run_async(
        self, input: object, *, stream: Literal[True], **options: Unpack[OneOffOptions]
    ) -> AsyncStream[Output]: ...
    def run_async(self, input: object, *, stream: bool = False, **options: Any) -> Any:
        """`run`, to `await`, or with `stream=True` to `async for`."""
        runner, rest = one_off(self, options)
        return runner.run_async(input, stream=True, **rest) if stream else runner.run_async(input, **rest)


class Pattern(Member[Output]):
    """A way for members to work together. Subclass it, and write `async def act(self, ctx, input)`.

    `act` runs again from the top when a run is resumed, and each finished step then returns its stored result. So
    everything that has an effect or could go differently must go through `ctx`: see `PatternContext`.

    To stop work that goes on elsewhere, also write `async def on_cancel(self, ctx, events)`. It gets its run's events
    when that run is cancelled or reaches a limit, even while paused. It has five seconds, and takes no steps.
    """

    def __init__(self, *, name: str, members: Iterable[Member[Any]] = (), **options: Unpack[MemberOptions]) -> None:
        self.members = as_members(name, members)
        super().__init__(name=name, **options)


def as_members(owner: str, members: Iterable[Member[Any]]) -> tuple[Member[Any], ...]:
    if not isinstance(members, Iterable) or isinstance(members, str):
        raise ConfigError(f"{owner}: members= takes a list of at least one member.")
    for member in (found := tuple(members)):
        if not isinstance(member, Member):
            raise ConfigError(f"{owner}: {member!r} is not a member. To make a function one, use @workflow.")
    return found
