"""Everything that can run is a member. A member is a definition: it holds nothing of any run."""

from collections.abc import Coroutine, Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, Self, TypedDict, Unpack, cast, overload

from typing_extensions import TypeVar

from retinue.core.errors import ConfigError, suggestion
from retinue.core.hooks import Hooks, as_hooks
from retinue.core.limits import Action, ErrorPolicy, Limits, as_policy, given
from retinue.engine.options import OneOffOptions, as_dependencies, refuse_unknown
from retinue.models.base import Model

if TYPE_CHECKING:
    from retinue.engine.result import RunResult
    from retinue.engine.scope import Scope
    from retinue.engine.streams import AsyncStream, Stream
    from retinue.tools.toolset import Toolset

Output = TypeVar("Output", covariant=True, default=Any)


class MemberOptions(TypedDict, total=False):
    description: str
    model: Model | str | None
    dependencies: Mapping[str, Any] | None
    hooks: Iterable[Hooks]
    limits: Limits | None
    on_error: Action | ErrorPolicy | None
    read_only: bool


class Member(Generic[Output]):
    """The base of agents, teams and patterns. Write your own with `@workflow`; subclassing is not public."""

    kind: ClassVar[str]
    members: tuple["Member[Any]", ...] = ()
    input_type: Any = None
    output_type: Any = None
    _toolsets: tuple["Toolset", ...] = ()
    _calls_model = False
    _converses = False  # it keeps a conversation, and takes the messages that are sent in mid-run
    _built = False

    def __new__(cls, *args: Any, **options: Any) -> Self:
        member = super().__new__(cls)
        # Lists are copied, so that `replace` is not affected by what the caller does with them later.
        vars(member)["_arguments"] = (
            args,
            {k: v.copy() if isinstance(v, list | dict) else v for k, v in options.items()},
        )
        return member

    def __init__(self, *, name: str, **options: Unpack[MemberOptions]) -> None:
        if not isinstance(name, str) or not name.strip():
            raise ConfigError(f"{type(self).__name__}(name={name!r}): a name is any text that is not empty.")
        refuse_unknown(f"{type(self).__name__} {name!r}", options, MemberOptions, type(self).__init__)
        self.name = name
        self.description = options.get("description") or ""
        if not isinstance(self.description, str):
            raise ConfigError(f"{name}: description= takes text, not a {type(self.description).__name__}.")
        self.model = as_model(options.get("model"), name)
        self.dependencies = MappingProxyType(as_dependencies(options.get("dependencies")))
        self.hooks = as_hooks(options.get("hooks"))
        self.limits = options.get("limits")
        self.on_error = as_policy(options.get("on_error"))
        self.read_only = bool(options.get("read_only"))
        self._bounds = given(self.limits)
        self._built = True

    def _set(self, **attributes: Any) -> None:
        vars(self).update(attributes)

    def __setattr__(self, name: str, value: object) -> None:
        if self._built and name != "__orig_class__":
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

    def _other_models(self) -> Iterable[Model | str]:
        return ()

    async def _act(self, ctx: "Scope", input: Any) -> Any:
        raise NotImplementedError

    @overload
    def run(
        self, input: object, *, stream: Literal[False] = False, **options: Unpack[OneOffOptions]
    ) -> "RunResult[Output]": ...
    @overload
    def run(self, input: object, *, stream: Literal[True], **options: Unpack[OneOffOptions]) -> "Stream[Output]": ...
    def run(self, input: object, *, stream: bool = False, **options: Any) -> Any:
        """Run once, on a runner of its own. Takes the arguments of `Runner` and of `Runner.run`."""
        from retinue.engine.runner import one_off

        runner, rest = one_off(self, options)
        return runner.run(input, stream=True, **rest) if stream else runner.run(input, **rest)

    @overload
    def run_async(
        self, input: object, *, stream: Literal[False] = False, **options: Unpack[OneOffOptions]
    ) -> Coroutine[Any, Any, "RunResult[Output]"]: ...
    @overload
    def run_async(
        self, input: object, *, stream: Literal[True], **options: Unpack[OneOffOptions]
    ) -> "AsyncStream[Output]": ...
    def run_async(self, input: object, *, stream: bool = False, **options: Any) -> Any:
        """`run`, to `await`, or with `stream=True` to `async for`."""
        from retinue.engine.runner import one_off

        runner, rest = one_off(self, options)
        return runner.run_async(input, stream=True, **rest) if stream else runner.run_async(input, **rest)


def as_model(model: object, owner: str) -> Model | str | None:
    if model is not None and not isinstance(model, Model | str):
        raise ConfigError(f'{owner}: model= takes "provider:model" or an object from retinue.models, not {model!r}.')
    return model


def as_members(owner: str, members: Iterable[Member[Any]], *, unique: bool = True) -> tuple[Member[Any], ...]:
    if not isinstance(members, Iterable) or isinstance(members, str) or not (found := tuple(members)):
        raise ConfigError(f"{owner}: members= takes a list of at least one member.")
    names: set[str] = set()
    for member in found:
        if not isinstance(member, Member):
            raise ConfigError(f"{owner}: {member!r} is not a member. To make a function one, use @workflow.")
        if unique and member.name in names:
            raise ConfigError(
                f"{owner}: two members are named {member.name!r}. Rename one, as with .replace(name=...)."
            )
        names.add(member.name)
    return found


def require_member(owner: str, what: str, name: object, members: Iterable[Member[Any]]) -> Member[Any]:
    """The member that `name` names, or is."""
    by_name = {member.name: member for member in members}
    text = name.name if isinstance(name, Member) else name
    if not isinstance(text, str) or text not in by_name:
        raise ConfigError(f"{owner}: {what} names {text!r}, which is not a member.{suggestion(str(text), by_name)}")
    return by_name[text]
