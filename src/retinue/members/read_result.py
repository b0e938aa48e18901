"""The tool with which a model reads a message that it was shown only a preview or a stub of."""

import re
from typing import Any

from retinue.core.context import Context
from retinue.core.errors import ToolError
from retinue.core.messages import Message, ToolSpec
from retinue.core.shortening import READ_RESULT, handle_of
from retinue.tools.arguments import schema_parser
from retinue.tools.base import Tool

_AROUND_MATCH = 150  # characters on each side
_SPEC = ToolSpec(
    READ_RESULT,
    "Read a result or message that is shown only in part, or search it.",
    {
        "type": "object",
        "properties": {
            "handle": {"type": "string"},
            "offset": {"type": "integer", "minimum": 0, "description": "The character to start at."},
            "search": {"type": "string", "description": "Show only the places that have this text."},
        },
        "required": ["handle"],
        "additionalProperties": False,
    },
)


def read_result_tool(messages: list[Message], page: int) -> Tool:
    """It reads these messages and no others, about `page` characters at a time."""

    async def read(_: Context, arguments: dict[str, Any]) -> Any:
        handle, offset = arguments["handle"].strip(), int(arguments.get("offset") or 0)
        if (message := next((m for m in reversed(messages) if handle_of(m) == handle), None)) is None:
            raise ToolError(
                f"There is no handle {handle[:40]!r} in this conversation. Copy one exactly as it is shown."
            )
        if wanted := arguments.get("search"):
            return _search(message.text, wanted, offset, page)
        text, end = message.text, offset + page
        more = f"\n[{len(text) - end:,} characters follow. Go on with offset={end}.]" if end < len(text) else ""
        part = text[offset:end] + more or f"[Nothing is there. It has {len(text):,} characters.]"
        return [part, *message.files] if message.files and not offset else part

    # It reads only the run's own conversation, so it also works in a run on recorded tools.
    return Tool(
        spec=_SPEC, parse=schema_parser(READ_RESULT, _SPEC.parameters), invoke=read, read_only=True, delegates=True
    )


def _search(text: str, wanted: str, offset: int, room: int) -> str:
    found: list[str] = []
    shown_until = 0
    for match in re.compile(re.escape(wanted), re.IGNORECASE).finditer(text, offset):
        if match.end() <= shown_until:
            continue
        if room <= 0:
            return "\n".join([*found, f"[There are more. Go on with offset={match.start()}.]"])
        start, shown_until = max(match.start() - _AROUND_MATCH, shown_until), match.end() + _AROUND_MATCH
        found.append(f"[At {start}] {text[start:shown_until]}")
        room -= len(found[-1])
    return "\n".join(found) or "[It does not have that text.]"
