"""The built-in tool with which an agent pauses the run on purpose."""

from typing import Any

from retinue.core.context import Context
from retinue.core.errors import ToolError
from retinue.core.messages import ToolSpec
from retinue.tools.base import Tool


def text_parameter(name: str, description: str) -> dict[str, Any]:
    """The schema of a tool that takes one text. Such tools are made without pydantic, which is slow to import."""
    return {
        "type": "object",
        "properties": {name: {"type": "string", "description": description}},
        "required": [name],
        "additionalProperties": False,
    }


def require_text(arguments: dict[str, Any], name: str) -> dict[str, Any]:
    if not isinstance(text := arguments.get(name), str) or not text.strip():
        raise ToolError(f"Invalid arguments: {name} is required, and must be text.")
    if others := [key for key in arguments if key != name]:
        raise ToolError(f"Invalid arguments: there is no {', '.join(others)}. Put everything in {name}.")
    return {name: text}


async def _ask(ctx: Context, arguments: dict[str, Any]) -> Any:
    return await ctx.ask(arguments["question"])


ask_user = Tool(
    spec=ToolSpec(
        "ask_user", "Ask the user a question and wait for the reply.", text_parameter("question", "What to ask.")
    ),
    parse=lambda arguments: require_text(arguments, "question"),
    invoke=_ask,
    read_only=True,
    delegates=True,
)
