"""An MCP server's resources and prompts: read by your code, or by a model through tools."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from retinue.core.context import Context
from retinue.core.errors import ToolError
from retinue.core.files import File
from retinue.core.jsonio import as_text
from retinue.core.messages import Message, ToolSpec
from retinue.tools.ask import require_text, text_parameter
from retinue.tools.base import Tool
from retinue.tools.mcp import convert
from retinue.tools.mcp.calls import Json
from retinue.tools.mcp.pool import Session

RESOURCE_TOOLS = ("list_resources", "read_resource")
PROMPT_TOOLS = ("list_prompts", "get_prompt")

_SHOWN = {"uri", "uri_template", "name", "title", "description", "mime_type", "size", "arguments"}
_NO_PARAMETERS = {"type": "object", "properties": {}}
_PROMPT_PARAMETERS = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "arguments": {"type": "object", "additionalProperties": {"type": "string"}},
    },
    "required": ["name"],
}


async def list_resources(session: Session) -> list[Json]:
    async with session.connection() as connection:
        found = [*await connection.list_all("resources"), *await connection.list_all("resource_templates")]
    return [item.model_dump(mode="json", include=_SHOWN, exclude_none=True) for item in found]


async def list_prompts(session: Session) -> list[Json]:
    async with session.connection() as connection:
        found = await connection.list_all("prompts")
    return [item.model_dump(mode="json", include=_SHOWN, exclude_none=True) for item in found]


async def read_resource(session: Session, uri: str) -> str | list[str | File]:
    async with session.connection() as connection:
        result = await connection.read(repr(uri), lambda client: client.read_resource(uri))
    parts = [convert.resource_part(contents) for contents in result.contents]
    return convert.joined(parts or [f"[The resource {uri} is empty.]"], session.endpoint)


async def get_prompt(session: Session, name: str, arguments: Mapping[str, object]) -> list[Message]:
    texts = {key: as_text(value) for key, value in arguments.items() if value is not None}
    async with session.connection() as connection:
        result = await connection.read(f"the prompt {name!r}", lambda client: client.get_prompt(name, texts))
    parts = [convert.part(message.content) for message in result.messages]
    convert.check_size(parts, session.endpoint)
    return [
        Message(message.role, files=(part,)) if isinstance(part, File) else Message(message.role, part)
        for message, part in zip(result.messages, parts, strict=True)
    ]


def tool(kind: str, name: str, server: str, session_of: Callable[[Context], Awaitable[Session]]) -> Tool:
    """One of RESOURCE_TOOLS or PROMPT_TOOLS, under the name `name`."""

    async def invoke(ctx: Context, arguments: Json) -> object:
        session = await session_of(ctx)
        if kind == "read_resource":
            return await read_resource(session, require_text(arguments, "uri")["uri"])
        if kind == "get_prompt":
            return _transcript(await get_prompt(session, *_prompt_arguments(arguments)), session)
        found = await (list_resources if kind == "list_resources" else list_prompts)(session)
        return convert.joined([as_text(found)], session.endpoint)

    description, parameters = {
        "list_resources": (f"List the documents and data of {server}, and templates for more URIs.", _NO_PARAMETERS),
        "read_resource": (f"Read a resource of {server}.", text_parameter("uri", "Its URI, with any {blanks} filled.")),
        "list_prompts": (f"List the ready-made prompts of {server}, with their arguments.", _NO_PARAMETERS),
        "get_prompt": (f"Get the text of a prompt of {server}.", _PROMPT_PARAMETERS),
    }[kind]
    return Tool(spec=ToolSpec(name, description, parameters), parse=convert.sendable, invoke=invoke, read_only=True)


def _prompt_arguments(arguments: Json) -> tuple[str, Json]:
    name, given = arguments.get("name"), arguments.get("arguments") or {}
    if not isinstance(name, str) or not isinstance(given, dict):
        raise ToolError("Invalid arguments: give the prompt's name as text, and its arguments as an object.")
    return name, given


def _transcript(messages: list[Message], session: Session) -> object:
    parts: list[Any] = []
    for message in messages:
        parts += [f"{message.role}: {message.text}", *message.files]
    return convert.joined(parts, session.endpoint)
