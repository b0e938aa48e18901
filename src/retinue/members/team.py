"""An agent that delegates."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Unpack

from retinue.member import Member, MemberOptions
from retinue.members.agent import Agent, Answer
from retinue.members.arguments import find_member, require_members
from retinue.members.history import History
from retinue.members.instructions import Source
from retinue.members.toolbox import ToolLike
from retinue.tools.base import Tool

if TYPE_CHECKING:
    from typing_extensions import TypeForm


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
        output_type: "TypeForm[Answer | None]" = None,  # noqa: RUF013
        history: History | int | None = None,
        tool_choice: str | None = None,
        corrections: int = 3,
        partial_output: bool = False,
        **options: Unpack[MemberOptions],
    ) -> None:
        members = require_members(name, members)
        self._delegations = {member.name: member.as_tool() for member in members}
        if not isinstance(verbatim, Iterable):
            verbatim = [member.name for member in members if verbatim]
        names = [verbatim] if isinstance(verbatim, str) else verbatim
        chosen = [self._delegations[find_member(name, "verbatim=", n, members).name] for n in names]
        self._verbatim = frozenset(known for tool in chosen for known in (tool.name, *tool.previous_names))
        super().__init__(
            name=name,
            instructions=instructions,
            tools=tools,
            input_type=input_type,
            output_type=output_type,
            history=history,
            tool_choice=tool_choice,
            corrections=corrections,
            partial_output=partial_output,
            **options,
        )

    def _own_tools(self) -> Iterable[Tool]:
        return self._delegations.values()
