"""An agent's definition. `agent_loop` runs it."""

from collections.abc import Callable, Iterable
from typing import Any, Unpack

from typing_extensions import TypeVar

from retinue.core.errors import ConfigError, suggestion
from retinue.core.limits import is_number
from retinue.engine.member import Member, MemberOptions
from retinue.engine.scope import Scope
from retinue.engine.tree import log
from retinue.members.agent_loop import CHOICES, AgentLoop
from retinue.members.history import History
from retinue.members.instructions import Instructions, Source
from retinue.members.outputs import object_schema
from retinue.models.base import Model
from retinue.tools.base import Tool
from retinue.tools.function import as_tool
from retinue.tools.toolset import Toolset

Answer = TypeVar("Answer", default=str)
ToolLike = Callable[..., Any] | Tool | Toolset


class Agent(Member[Answer]):
    """A model with instructions and tools, called until it answers.

    `tool_choice` ("required" or a tool's name) holds until the agent's first tool call. `corrections` is how many
    times in a row the model is told to mend a slip. `history=N` is short for `History(last=N)`.
    """

    kind = "agent"
    instructions: Source
    tools: tuple[Tool | Toolset, ...]
    history: History | None
    tool_choice: str | None
    corrections: int
    _calls_model = _converses = True
    _verbatim: frozenset[str] = frozenset()  # the tools whose result can be the agent's answer

    def __init__(
        self,
        *,
        name: str,
        instructions: Source = "",
        tools: Iterable[ToolLike] = (),
        input_type: Any = None,
        output_type: type[Answer] | None = None,
        history: History | int | None = None,
        tool_choice: str | None = None,
        corrections: int = 3,
        **options: Unpack[MemberOptions],
    ) -> None:
        if not isinstance(tools, Iterable) or isinstance(tools, str):
            raise ConfigError(f"{name}: tools= takes a list, as in tools=[my_function].")
        if not is_number(corrections):
            raise ConfigError(f"{name}: corrections= takes a whole number of at least 0.")
        self.instructions, self._instructions = instructions, Instructions(name, instructions)
        self.tools = tuple(_as_tool(name, tool) for tool in tools)
        self.input_type = None if input_type is str else input_type
        self.output_type = None if output_type is str else output_type
        self.history = history if history is None or isinstance(history, History) else History(last=history)
        self.tool_choice, self.corrections = tool_choice, corrections
        if self.input_type is not None:
            object_schema(name, "input_type", self.input_type, "input")
        self._schema = None if self.output_type is None else object_schema(name, "output_type", output_type, "result")
        self._toolsets = tuple(tool for tool in self.tools if isinstance(tool, Toolset))
        self._fixed = by_name(name, [*(tool for tool in self.tools if isinstance(tool, Tool)), *self._own_tools()])
        choices = [*CHOICES, *self._fixed]
        if tool_choice is not None and tool_choice not in choices and not self._toolsets:
            raise ConfigError(
                f"{name}: tool_choice={tool_choice!r} is not one of its tools.{suggestion(tool_choice, choices)}"
            )
        super().__init__(name=name, **options)
        if self.read_only and (unsafe := [t.name for t in self._fixed.values() if not (t.read_only or t.delegates)]):
            log.warning("%s is read-only, so it is not offered %s, which lack read_only=True.", name, ", ".join(unsafe))

    def _own_tools(self) -> Iterable[Tool]:
        return ()

    def _other_models(self) -> Iterable[Model | str]:
        return [self.history.model] if self.history and self.history.model else []

    async def _act(self, ctx: Scope, input: Any) -> Any:
        tools = self._fixed
        if self._toolsets:
            found = [as_tool(tool) for toolset in self._toolsets for tool in await ctx.prepare(toolset.tools)]
            tools = by_name(self.name, [*tools.values(), *found])
        return await AgentLoop(self, ctx, tools).run()


def _as_tool(owner: str, tool: ToolLike) -> Tool | Toolset:
    if isinstance(tool, Member):
        raise ConfigError(f"{owner}: {tool.name!r} is a member, not a tool. Use Team(members=[...]) to delegate to it.")
    return tool if isinstance(tool, Toolset) else as_tool(tool)


def by_name(owner: str, tools: Iterable[Tool]) -> dict[str, Tool]:
    named: dict[str, Tool] = {}
    for tool in tools:
        if tool.name in named:
            raise ConfigError(
                f"{owner}: two of its tools would be named {tool.name!r}. Rename a tool or a member, or give an "
                "MCPServer a prefix=."
            )
        named[tool.name] = tool
    return named
