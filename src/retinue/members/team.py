"""An agent that delegates."""

from collections.abc import Iterable
from typing import Any, Unpack, cast

from retinue.core.context import Context
from retinue.core.errors import ToolError
from retinue.core.limits import RAISE
from retinue.core.messages import ToolSpec
from retinue.core.validation import explain, validate
from retinue.engine.context import Step
from retinue.engine.member import Member, MemberOptions, as_members, require_member
from retinue.members.agent import Agent, Answer, ToolLike
from retinue.members.history import History
from retinue.members.instructions import Source
from retinue.members.outputs import object_schema
from retinue.tools.ask import require_text, text_parameter
from retinue.tools.base import Tool, safe_name


class Team(Agent[Answer]):
    """An agent with one tool, `ask_<member>`, for each of its members. Each delegation starts fresh.

    With `verbatim` (True, or some members' names), the answer to a lone delegation is the team's own answer.
    """

    kind = "team"

    def __init__(
        self,
        *,
        name: str,
        members: Iterable[Member[Any]],
        verbatim: bool | Iterable[str] = False,
        instructions: Source = "",
        tools: Iterable[ToolLike] = (),
        input_type: Any = None,
        output_type: type[Answer] | None = None,
        history: History | int | None = None,
        tool_choice: str | None = None,
        corrections: int = 3,
        **options: Unpack[MemberOptions],
    ) -> None:
        self.members = as_members(name, members)
        if not isinstance(verbatim, Iterable):
            verbatim = [member.name for member in self.members if verbatim]
        names = [verbatim] if isinstance(verbatim, str) else verbatim
        self._verbatim = frozenset(_tool_name(require_member(name, "verbatim=", n, self.members)) for n in names)
        super().__init__(
            name=name,
            instructions=instructions,
            tools=tools,
            input_type=input_type,
            output_type=output_type,
            history=history,
            tool_choice=tool_choice,
            corrections=corrections,
            **options,
        )

    def _own_tools(self) -> Iterable[Tool]:
        return map(_delegation, self.members)


def _tool_name(member: Member[Any]) -> str:
    return safe_name(f"ask_{member.name}")


def _delegation(member: Member[Any]) -> Tool:
    typed = None if member.input_type is None else object_schema(member.name, "input_type", member.input_type, "input")

    def parse(arguments: dict[str, Any]) -> dict[str, Any]:
        if typed is None:
            return require_text(arguments, "task")
        try:
            return {"task": validate(typed.unwrap(arguments), member.input_type)}
        except ValueError as error:
            raise ToolError(f"Invalid arguments: {explain(error)}") from error

    async def invoke(ctx: Context, arguments: dict[str, Any]) -> Any:
        step = cast(Step, ctx)  # the policy applies to the tool call, and must not apply a second time inside it
        return await step.scope.run_member(step, "run", member, arguments["task"], policy=RAISE)

    schema = typed.schema if typed else text_parameter("task", "The whole task. Nothing else is passed on.")
    description = f"Ask {member.name}. {member.description}".strip()
    return Tool(spec=ToolSpec(_tool_name(member), description, schema), parse=parse, invoke=invoke, delegates=True)
