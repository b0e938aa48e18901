"""An agent's definition. `agent_loop` runs it."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from typing_extensions import TypeVar

from retinue.core.errors import ConfigError, suggestion
from retinue.core.limits import is_number
from retinue.core.log import log
from retinue.core.patterns import PatternContext
from retinue.member import MemberOptions, Pattern
from retinue.members.agent_loop import CHOICES, AgentLoop, Rules
from retinue.members.history import History
from retinue.members.instructions import Instructions, Source
from retinue.members.outputs import read_partial_output
from retinue.members.toolbox import Toolbox, ToolLike, as_tool_or_toolset, by_name
from retinue.models.choice import ModelChoice
from retinue.tools.base import Tool
from retinue.tools.schema import object_schema
from retinue.tools.toolset import Toolset

if TYPE_CHECKING:
    from typing_extensions import TypeForm

Answer = TypeVar("Answer", default=str)


class Agent(Pattern[Answer]):
    """A model with instructions and tools, called until it answers.

    `tool_choice` ("required" or a tool's name) holds until the agent's first tool call. `corrections` is how many
    times in a row the model is told to correct a mistake. `history=N` is short for `History(last=N)`. With
    `partial_output`, a stream has `PartialOutputEvent`s while the model writes an `output_type`.
    """

    kind = "agent"
    instructions: Source
    tools: tuple[Tool | Toolset, ...]
    history: History | None
    tool_choice: str | None
    corrections: int
    joins_conversations = True
    _verbatim: frozenset[str] = frozenset()  # the tools whose result can be the agent's answer

    def __init__(
        self,
        *,
        name: str,
        instructions: Source = "",
        tools: Iterable[ToolLike] = (),
        input_type: Any = None,
        output_type: "TypeForm[Answer | None]" = None,  # noqa: RUF013 (mypy reads `A | B` only in a bare TypeForm)
        history: History | int | None = None,
        tool_choice: str | None = None,
        corrections: int = 3,
        partial_output: bool = False,
        **options: Unpack[MemberOptions],
    ) -> None:
        if not isinstance(tools, Iterable) or isinstance(tools, str):
            raise ConfigError(f"{name}: tools= takes a list, as in tools=[my_function].")
        if not is_number(corrections):
            raise ConfigError(f"{name}: corrections= takes a whole number of at least 0.")
        if partial_output and output_type in (None, str):
            raise ConfigError(f"{name}: partial_output=True needs an output_type. Text streams as TextDeltaEvents.")
        self.instructions, template = instructions, Instructions(name, instructions)
        self.tools = tuple(as_tool_or_toolset(name, tool) for tool in tools)
        self.input_type = None if input_type is str else input_type
        self.output_type = None if output_type is str else output_type
        self.history = history if history is None or isinstance(history, History) else History(last=history)
        self.history_needed = self.history.last if self.history else None
        self.tool_choice, self.corrections = tool_choice, corrections
        if self.input_type is not None:
            object_schema(name, "input_type", self.input_type, "input")
        schema = None if self.output_type is None else object_schema(name, "output_type", output_type, "result")
        self.toolsets = tuple(tool for tool in self.tools if isinstance(tool, Toolset))
        self._fixed = by_name(name, [*(tool for tool in self.tools if isinstance(tool, Tool)), *self._own_tools()])
        choices = [*CHOICES, *self._fixed]
        if tool_choice is not None and tool_choice not in choices and not self.toolsets:
            raise ConfigError(
                f"{name}: tool_choice={tool_choice!r} is not one of its tools.{suggestion(tool_choice, choices)}"
            )
        super().__init__(name=name, members=[tool.member for tool in self._fixed.values() if tool.member], **options)
        self._rules = Rules(
            name=name,
            instructions=template,
            toolbox=Toolbox(self._fixed, (), read_only=False),
            toolsets=self.toolsets,
            tool_choice=tool_choice,
            output_type=self.output_type,
            output_schema=schema,
            history=self.history,
            corrections=corrections,
            read_partial=partial(read_partial_output, schema=schema) if partial_output and schema else None,
            verbatim=self._verbatim,
        )
        if self.read_only and (unsafe := [t.name for t in self._fixed.values() if not (t.read_only or t.delegates)]):
            log.warning("%s is read-only, so it is not offered %s, which lack read_only=True.", name, ", ".join(unsafe))

    def _own_tools(self) -> Iterable[Tool]:
        return ()

    def models_used(self) -> list[ModelChoice | None]:
        return [None, self.history.model] if self.history and self.history.model else [None]

    async def act(self, ctx: PatternContext, input: Any) -> Any:
        return await AgentLoop(self._rules, ctx).run()
