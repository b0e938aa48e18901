"""A member's input and output as an MCP tool's arguments and result. MCP wants each to be a JSON object."""

import base64
from typing import Any
from urllib.parse import quote

from mcp import types

from retinue.core.errors import ToolError
from retinue.core.files import File
from retinue.core.jsonio import as_text
from retinue.core.validation import explain, validate
from retinue.core.values import to_json
from retinue.member import Member
from retinue.tools.schema import object_schema

_TASK = {"type": "string", "description": "What to do, with everything that is needed to do it."}


class Input:
    def __init__(self, member: Member[Any]) -> None:
        self._annotation = member.input_type or str
        self._key: str | None = "task"
        self.schema: dict[str, Any] = {"type": "object", "properties": {"task": _TASK}, "required": ["task"]}
        if self._annotation is not str:
            typed = object_schema(member.name, "input_type", self._annotation, "input")
            self._key, self.schema = typed.wrapper, typed.schema

    def read(self, arguments: dict[str, Any]) -> object:
        """Raises ToolError, with words for the calling model."""
        if self._key and self._key not in arguments:
            raise ToolError(f"The argument {self._key!r} is required.")
        try:
            return validate(arguments[self._key] if self._key else arguments, self._annotation)
        except ValueError as error:
            raise ToolError(f"Invalid arguments: {explain(error)}") from None


class Output:
    def __init__(self, member: Member[Any]) -> None:
        self._key: str | None = None
        self.schema: dict[str, Any] | None = None
        if member.output_type not in (None, str, File):
            typed = object_schema(member.name, "output_type", member.output_type, "result")
            self._key, self.schema = typed.wrapper, typed.schema

    def write(self, output: object) -> types.CallToolResult:
        parts = output if isinstance(output, list | tuple) else [output]
        if self.schema is None and any(isinstance(part, File) for part in parts):
            return types.CallToolResult(content=[_block(part) for part in parts])
        data = to_json(output)
        result = text_result(as_text(data))
        if self._key or isinstance(data, dict):
            result.structured_content = _encodable({self._key: data} if self._key else data)
        return result


def _block(part: object) -> types.ContentBlock:
    if not isinstance(part, File):
        return types.TextContent(text=encodable(as_text(to_json(part))))
    name = encodable(part.name or "file")
    if part.data is None:
        return types.ResourceLink(name=name, uri=encodable(part.url or ""), mime_type=part.media_type)
    encoded = base64.b64encode(part.data).decode()
    if part.media_type.startswith("image/"):
        return types.ImageContent(data=encoded, mime_type=part.media_type)
    blob = types.BlobResourceContents(uri=f"retinue:///{quote(name)}", blob=encoded, mime_type=part.media_type)
    return types.EmbeddedResource(resource=blob)


def text_result(text: str, *, error: bool = False) -> types.CallToolResult:
    return types.CallToolResult(content=[types.TextContent(text=encodable(text))], is_error=error)


def encodable(text: str) -> str:
    """A lone surrogate would bring the SDK's writer down, and every call with it."""
    return text.encode(errors="backslashreplace").decode()


def _encodable(data: Any) -> Any:
    if isinstance(data, dict):
        return {encodable(key): _encodable(item) for key, item in data.items()}
    if isinstance(data, list):
        return [_encodable(item) for item in data]
    return encodable(data) if isinstance(data, str) else data
