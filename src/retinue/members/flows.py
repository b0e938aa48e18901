"""Members in a fixed arrangement: in a row, side by side, and in a loop."""

from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any, Unpack

from retinue.core.errors import ConfigError, LimitError
from retinue.core.fingerprint import fingerprint
from retinue.core.hooks import can_take, invoke
from retinue.core.jsonio import as_text
from retinue.core.limits import is_number
from retinue.core.messages import Message
from retinue.core.values import to_json
from retinue.engine.effects import decide
from retinue.engine.member import Member, MemberOptions, Output, as_members
from retinue.engine.scope import Contained, Scope


class Pipeline(Member[Output]):
    """Runs its members in order, giving each the output of the one before."""

    kind = "pipeline"

    def __init__(self, *, name: str, members: Iterable[Member[Any]], **options: Unpack[MemberOptions]) -> None:
        self.members = as_members(name, members, unique=False)
        self.input_type = self.members[0].input_type
        super().__init__(name=name, **options)

    async def _act(self, ctx: Scope, input: Any) -> Any:
        return (await in_order(ctx, "p", self.members, input))[0]


async def in_order(ctx: Scope, prefix: str, members: Iterable[Member[Any]], value: Any) -> tuple[Any, bool]:
    """The last output, and whether there was one. If every member failed, the value is still the input."""
    answered = False
    for position, member in enumerate(members):
        output = await ctx.run_or_skip(f"{prefix}{position}", member, value)
        if not isinstance(output, Contained):
            value, answered = output, True
    return value, answered


class Parallel(Member[dict[str, Any]]):
    """Runs all its members at once on the same input, and gives their outputs by name."""

    kind = "parallel"

    def __init__(self, *, name: str, members: Iterable[Member[Any]], **options: Unpack[MemberOptions]) -> None:
        self.members = as_members(name, members)
        if len({member.input_type for member in self.members}) == 1:
            self.input_type = self.members[0].input_type
        super().__init__(name=name, **options)

    async def _act(self, ctx: Scope, input: Any) -> dict[str, Any]:
        outputs = await ctx.together(
            [partial(ctx.run_or_skip, f"b{fingerprint(m.name)}", m, input) for m in self.members]
        )
        return {
            m.name: output for m, output in zip(self.members, outputs, strict=True) if not isinstance(output, Contained)
        }


class Loop(Member[Output]):
    """A pipeline that repeats until `until(output)` is true, or with no `until`, for `max_rounds` rounds.

    Each later round gets, as text, the original input and the last round's output.
    """

    kind = "loop"

    def __init__(
        self,
        *,
        name: str,
        members: Iterable[Member[Any]],
        until: Callable[[Any], bool | Awaitable[bool]] | None = None,
        max_rounds: int = 5,
        **options: Unpack[MemberOptions],
    ) -> None:
        self.members, self.until = as_members(name, members, unique=False), as_function(name, "until", until)
        self.max_rounds = as_count(name, "max_rounds", max_rounds)
        if self.members[0].input_type is not None and max_rounds > 1:
            raise ConfigError(
                f"{name}: later rounds get text, so its first member cannot have an input_type. Use @workflow."
            )
        super().__init__(name=name, **options)

    async def _act(self, ctx: Scope, input: Any) -> Any:
        task = output = input
        for count in range(self.max_rounds):
            latest, answered = await in_order(ctx, f"r{count}.", self.members, task)
            if not answered:
                continue  # the round counts, but its task is no output for `until` to judge
            output = latest
            if self.until and await is_met(ctx, f"u{count}", self.until, output):
                return output
            task = f"{ctx.said.text}\n\nThe last round's result:\n{as_text(to_json(output))}"
            task = Message("user", task, files=ctx.said.files) if ctx.said.files else task
        if self.until:
            raise ctx.error(LimitError, f"`until` was not met in {self.max_rounds} rounds. Raise max_rounds.")
        return output


async def is_met(ctx: Scope, segment: str, until: Callable[[Any], Any], value: object) -> bool:
    async def test(_: object) -> bool:
        return bool(await invoke(until, value))

    return bool(await decide(ctx, segment, "until", test))


def as_count(owner: str, name: str, value: int) -> int:
    if not is_number(value, least=1):
        raise ConfigError(f"{owner}: {name}= takes a whole number of at least 1, not {value!r}.")
    return value


def as_function(owner: str, name: str, value: Callable[..., Any] | None) -> Callable[..., Any] | None:
    if value is not None and not (callable(value) and can_take(value, 1)):
        raise ConfigError(f"{owner}: {name}= takes a function of one argument, not {value!r}.")
    return value
