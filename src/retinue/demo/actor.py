"""A model that follows a script, so that the demo needs no key and no download."""

import asyncio
from collections.abc import Callable
from typing import Any

from retinue import ModelRequest, ModelResponse, ToolCall, Usage
from retinue.models import Deltas, Model

Line = str | ToolCall | tuple[str | ToolCall, ...] | ModelResponse

LARGE, SMALL = "claude-sonnet-4-5", "claude-haiku-4-5"  # names with a listed price, so that costs are shown


def use(tool: str, /, **arguments: Any) -> ToolCall:
    return ToolCall(tool, arguments)


class Actor(Model):
    """Gives its nth line when it has spoken n times since the user last did. A line may be a function of the request.

    It goes by the request alone, so any number of runs can share it.
    """

    provider = "anthropic"

    def __init__(self, name: str, *lines: Line | Callable[[ModelRequest], Line]) -> None:
        self.name, self._lines = name, lines

    async def complete(self, request: ModelRequest, deltas: Deltas | None) -> ModelResponse:
        spoken = 0
        for message in request.messages:
            spoken = 0 if message.role == "user" else spoken + (message.role == "assistant")
        line = self._lines[min(spoken, len(self._lines) - 1)]
        line = line(request) if callable(line) else line
        await asyncio.sleep(0.12 if self.name == LARGE else 0.08)
        if isinstance(line, ModelResponse):
            return line
        parts = line if isinstance(line, tuple) else (line,)
        text = "".join(part for part in parts if isinstance(part, str))
        calls = [part for part in parts if isinstance(part, ToolCall)]
        if deltas:
            for start in range(0, len(text), 8):
                deltas.text(text[start : start + 8])
                await asyncio.sleep(0.01)
        usage = Usage(input_tokens=612 + 187 * len(request.messages), output_tokens=len(text) // 4 + 38 * len(calls))
        return ModelResponse(text=text, tool_calls=calls, usage=usage)
