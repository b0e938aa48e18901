"""What a model call was offered besides its messages, stored only when it changes.

An offer holds until the next one with the same path and purpose. So a member that is called a thousand times in a run
stores its tools once.
"""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct

from retinue.core.messages import ModelRequest, ToolSpec


class Offer(Struct, omit_defaults=True, gc=False):
    tools: tuple[ToolSpec | str, ...] = ()  # a name stands for that tool as the offer before had it
    tool_choice: str | None = None
    output_schema: dict[str, Any] | None = None


class Offers(Struct, gc=False):
    """The offers of one path and purpose, in one attempt at a run."""

    _last: Offer | None = None

    def change(self, request: ModelRequest) -> Offer | None:
        """What to store for this request, or None if the last offer still holds."""
        last, self._last = self._last, Offer(tuple(request.tools), request.tool_choice, request.output_schema)
        if last is None or last == self._last:
            return None if last else self._last
        known = {tool.name: tool for tool in last.tools if isinstance(tool, ToolSpec)}
        tools = tuple(tool.name if known.get(tool.name) == tool else tool for tool in request.tools)
        return Offer(tools, request.tool_choice, request.output_schema)


def offered_tools(offers: Iterable[Offer]) -> tuple[ToolSpec, ...]:
    """The tools of the last of these offers, which are those of one path and purpose, oldest first."""
    tools: dict[str, ToolSpec] = {}
    for offer in offers:
        specs = [tools[tool] if isinstance(tool, str) else tool for tool in offer.tools]
        tools = {spec.name: spec for spec in specs}
    return tuple(tools.values())
