"""A member's input and output as an MCP tool's arguments and result. MCP wants each to be a JSON object."""

from typing import Any

import msgspec
from mcp import types

from retinue.core.jsonio import as_text
from retinue.core.values import adapter, explain, to_json, validate

_TASK = {"type": "string", "description": "What to do, with everything that is needed to do it."}


class Input:
    def __init__(self, annotation: Any) -> None:
        self._annotation = annotation or str
        schema = _TASK if self._annotation is str else _schema(annotation)
        self._key = "task" if self._annotation is str else None if _is_object(schema) else "input"
        self.schema = _wrap(schema, self._key) if self._key else schema

    def read(self, arguments: dict[str, Any]) -> object:
        """Raises ValueError, with words for the caller."""
        if self._key and self._key not in arguments:
            raise ValueError(f"The argument {self._key!r} is required.")
        try:
            return validate(arguments[self._key] if self._key else arguments, self._annotation)
        except ValueError as error:
            raise ValueError(f"The arguments are wrong: {explain(error)}") from None


class Output:
    def __init__(self, annotation: Any) -> None:
        schema = None if annotation in (None, str) else _schema(annotation)
        self._wrapped = schema is not None and not _is_object(schema)
        self.schema = _wrap(schema, "result") if schema is not None and self._wrapped else schema

    def write(self, output: object) -> types.CallToolResult:
        data = to_json(output)
        result = text_result(as_text(data))
        if self._wrapped or isinstance(data, dict):
            result.structured_content = _encodable({"result": data} if self._wrapped else data)
        return result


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


def _schema(annotation: Any) -> dict[str, Any]:
    is_struct = isinstance(annotation, type) and issubclass(annotation, msgspec.Struct)
    schema = msgspec.json.schema(annotation) if is_struct else adapter(annotation).json_schema()
    if reference := schema.pop("$ref", None):
        schema |= schema["$defs"][reference.rpartition("/")[2]]
    return schema


def _is_object(schema: dict[str, Any]) -> bool:
    return schema.get("type") == "object"


def _wrap(schema: dict[str, Any], key: str) -> dict[str, Any]:
    inner = dict(schema)
    shared = {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
    return {"type": "object", "properties": {key: inner}, "required": [key], **shared}
