"""Your own code as a member."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Protocol, TypeVar, Unpack, overload

from retinue.core.context import Context, Output, current_context
from retinue.core.errors import ConfigError
from retinue.core.patterns import PatternContext
from retinue.member import Member, MemberOptions, Pattern
from retinue.tools.callables import declared_type, function_name
from retinue.tools.function import is_async

T = TypeVar("T")
Body = Callable[[Context, Any], Awaitable[T]]


class Workflow(Pattern[Output]):
    kind = "workflow"

    def __init__(
        self,
        body: Body[Output],
        *,
        name: str | None = None,
        members: Iterable[Member[Any]] = (),
        **options: Unpack[MemberOptions],
    ) -> None:
        name = function_name(body) if name is None else name
        if not callable(body) or not is_async(body):
            raise ConfigError(f"@workflow takes an `async def f(ctx, input)`, and {name} is not an async function.")
        signature = inspect.signature(body)
        try:
            parameter = list(signature.bind(None, None).arguments)[-1]
        except TypeError:
            raise ConfigError(
                f"The workflow {name} must take two arguments, as in `async def {name}(ctx, input)`."
            ) from None
        if parameter == "ctx":
            raise ConfigError(f"The workflow {name} must take ctx first, as in `async def {name}(ctx, input)`.")
        self._body = body
        self.input_type = declared_type(body, signature.parameters[parameter].annotation)
        self.output_type = declared_type(body, signature.return_annotation)
        options.setdefault("description", (inspect.getdoc(body) or "") if inspect.isroutine(body) else "")
        super().__init__(name=name, members=members, **options)

    async def act(self, ctx: PatternContext, input: Any) -> Any:
        return await self._body(current_context() or ctx, input)  # a plain Context, as a workflow is no pattern


class _Decorator(Protocol):
    def __call__(self, body: Body[T], /) -> Member[T]: ...


@overload
def workflow(
    body: Body[T], /, *, name: str | None = None, members: Iterable[Member[Any]] = (), **options: Unpack[MemberOptions]
) -> Member[T]: ...
@overload
def workflow(
    *, name: str | None = None, members: Iterable[Member[Any]] = (), **options: Unpack[MemberOptions]
) -> _Decorator: ...
def workflow(body: Body[Any] | None = None, /, **options: Any) -> Any:
    """Make `async def f(ctx, input)` a member, as `@workflow` or `@workflow(...)`.

    Its body runs again on a resume, so effects belong in `ctx.step`. Its annotations are its input and output types.
    List the `members` that it calls to have them checked before the run starts.
    """
    return (lambda body: Workflow(body, **options)) if body is None else Workflow(body, **options)
