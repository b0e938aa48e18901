"""Members in a fixed arrangement: in a row, side by side, and in a loop."""

from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Unpack

from retinue.core.context import Output
from retinue.core.errors import ConfigError, LimitError, RunError
from retinue.core.fingerprint import fingerprint
from retinue.core.hooks import invoke
from retinue.core.jsonio import as_text
from retinue.core.messages import Message
from retinue.core.patterns import PatternContext
from retinue.core.values import to_json
from retinue.member import Member, MemberOptions, Pattern
from retinue.members.arguments import as_count, as_function, require_members


class Pipeline(Pattern[Output]):
    """Runs its members in order, giving each the output of the one before."""

    kind = "pipeline"

    def __init__(self, *, name: str, members: Iterable[Member[Any]], **options: Unpack[MemberOptions]) -> None:
        self.members = require_members(name, members, unique=False)
        self.input_type = self.members[0].input_type
        super().__init__(name=name, members=self.members, **options)

    async def act(self, ctx: PatternContext, input: Any) -> Any:
        return (await in_order(ctx, "p", self.members, input))[0]


async def in_order(ctx: PatternContext, prefix: str, members: Iterable[Member[Any]], value: Any) -> tuple[Any, bool]:
    """The last output, and whether there was one. If every member failed, the value is still the input."""
    answered = False
    for position, member in enumerate(members):
        try:
            value, answered = await ctx.call(member, value, step=f"{prefix}{position}"), True
        except RunError as error:
            ctx.contain(error)
    return value, answered


class Parallel(Pattern[dict[str, Any]]):
    """Runs all its members at once on the same input, and gives their outputs by name."""

    kind = "parallel"

    def __init__(self, *, name: str, members: Iterable[Member[Any]], **options: Unpack[MemberOptions]) -> None:
        self.members = require_members(name, members)
        if len({member.input_type for member in self.members}) == 1:
            self.input_type = self.members[0].input_type
        super().__init__(name=name, members=self.members, **options)

    async def act(self, ctx: PatternContext, input: Any) -> dict[str, Any]:
        async def branch(member: Member[Any]) -> dict[str, Any]:
            step, *earlier = (f"b{fingerprint(name)}" for name in (member.name, *member.previous_names))
            try:
                return {member.name: await ctx.call(member, input, step=next(filter(ctx.recorded, earlier), step))}
            except RunError as error:
                ctx.contain(error)
                return {}

        return {name: output for given in await ctx.gather(map(branch, self.members)) for name, output in given.items()}


class Loop(Pattern[Output]):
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
        self.members, self.until = require_members(name, members, unique=False), as_function(name, "until", until)
        self.max_rounds = as_count(name, "max_rounds", max_rounds)
        if self.members[0].input_type is not None and max_rounds > 1:
            raise ConfigError(
                f"{name}: later rounds get text, so its first member cannot have an input_type. Use @workflow."
            )
        super().__init__(name=name, members=self.members, **options)

    async def act(self, ctx: PatternContext, input: Any) -> Any:
        task = output = input
        for count in range(self.max_rounds):
            latest, answered = await in_order(ctx, f"r{count}.", self.members, task)
            if not answered:
                continue  # the round counts, but its task is no output for `until` to judge
            output = latest
            if self.until and await is_met(ctx, f"u{count}", self.until, output):
                return output
            task = f"{ctx.input_message.text}\n\nThe last round's result:\n{as_text(to_json(output))}"
            task = Message("user", task, files=ctx.input_message.files) if ctx.input_message.files else task
        if self.until:
            raise ctx.error(LimitError, f"`until` was not met in {self.max_rounds} rounds. Raise max_rounds.")
        return output


async def is_met(ctx: PatternContext, step: str, condition: Callable[[Any], Any], value: object) -> bool:
    async def until() -> bool:
        return bool(await invoke(condition, value))

    return await ctx.decide(until, step=step)
