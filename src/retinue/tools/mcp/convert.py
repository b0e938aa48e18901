"""An MCP server's names, schemas and results, in the forms that models accept."""

import base64
import binascii
import json
import zlib
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from retinue.core.errors import ToolError
from retinue.core.files import File, viewable_type
from retinue.core.jsonio import as_text
from retinue.tools.base import MAX_NAME, safe_name
from retinue.tools.mcp.endpoint import Endpoint

if TYPE_CHECKING:
    from mcp import types


def mend(result: dict[str, Any]) -> None:
    """Fill in what servers often leave out. For one such tool, the SDK would refuse the whole list."""
    for tool in result["tools"] if isinstance(result.get("tools"), list) else ():
        if isinstance(tool, dict) and isinstance(schema := tool.get("inputSchema") or {}, dict):
            tool["inputSchema"] = {**schema, "type": "object"}
            tool.pop("outputSchema", None)  # no result is checked against it
    if result.get("content") is None and result.keys() & {"content", "structuredContent", "isError"}:
        result["content"] = []


def safe_names(names: Sequence[str], prefix: str) -> dict[str, str]:
    """A distinct safe name for each tool. It does not depend on their order, as a resume must find the same."""
    if prefix and not prefix.endswith(("_", "-")):
        prefix += "_"
    safe = {name: safe_name(prefix + name) for name in names}
    uses = Counter(safe.values())
    for name, spelling in safe.items():
        if uses[spelling] > 1 and spelling != prefix + name:
            safe[name] = f"{spelling[: MAX_NAME - 9]}_{zlib.crc32(name.encode()):08x}"
    return safe


def is_callable(tool: "types.Tool") -> bool:
    """Whether it takes a plain call. Some run only as MCP tasks."""
    return tool.execution is None or tool.execution.task_support != "required"


def parameters(tool: "types.Tool") -> dict[str, Any]:
    # Some providers refuse "$schema", and some an object without "properties".
    schema = {key: value for key, value in tool.input_schema.items() if key != "$schema"}
    return {**schema, "properties": schema.get("properties") or {}}


def sendable(arguments: dict[str, Any]) -> dict[str, Any]:
    """The server checks the arguments. Here they only have to fit the wire, which other runs share."""
    try:
        json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
    except ValueError:
        raise ToolError("The arguments hold broken Unicode, or a number that is not finite.") from None
    return dict(arguments)


def result_value(result: "types.CallToolResult", endpoint: Endpoint) -> object:
    """Text, or a list of texts and Files. Raises ToolError for a result that the server marks as an error."""
    parts = [part(block) for block in result.content]
    if result.structured_content is not None and not _repeats(result.structured_content, result.content):
        parts.append(as_text(result.structured_content))
    value = joined(parts, endpoint)
    if result.is_error:
        text = "\n".join(part for part in parts if isinstance(part, str))
        raise ToolError(endpoint.redact(text) or "The tool failed and gave no reason.")
    return value


def joined(parts: list[str | File], endpoint: Endpoint) -> str | list[str | File]:
    check_size(parts, endpoint)
    texts = [part for part in parts if isinstance(part, str)]
    return "\n".join(texts) if len(texts) == len(parts) else parts


def check_size(parts: list[str | File], endpoint: Endpoint) -> None:
    contents = (part.encode(errors="replace") if isinstance(part, str) else part.data or b"" for part in parts)
    if sum(map(len, contents)) > endpoint.max_result_bytes:
        raise too_large(endpoint)


def too_large(endpoint: Endpoint) -> ToolError:
    return ToolError(
        f"The MCP server {endpoint.label!r} ran this call, but its result is over the limit of "
        f"{endpoint.max_result_bytes:,} bytes (max_result_bytes) and was dropped. Ask for less at a time."
    )


def _repeats(structured: object, blocks: Sequence["types.ContentBlock"]) -> bool:
    """Whether the blocks hold all of its values. Most servers send a result both ways, and some only a summary."""
    said: list[object] = [block.model_dump(mode="json") for block in blocks]
    for block in blocks:
        if block.type == "text":
            with suppress(ValueError, RecursionError):
                said.append(json.loads(block.text))
    return bool(blocks) and _values(structured) <= _values(said)


def _values(data: object) -> set[object]:
    values, waiting = set(), [data]
    for item in waiting:
        if isinstance(item, dict | list):
            waiting += item.values() if isinstance(item, dict) else item
        elif item is not None:
            values.add(item)
    return values


def part(block: "types.ContentBlock") -> str | File:
    if block.type == "text":
        return block.text
    if block.type == "resource_link":
        about = f": {block.description}" if block.description else ""
        return f"[Link to {block.name} at {block.uri}{about}]"
    if block.type != "resource":
        return _binary(block.data, block.mime_type, None)
    return resource_part(block.resource)


def resource_part(resource: "types.TextResourceContents | types.BlobResourceContents") -> str | File:
    content: str = resource.text if hasattr(resource, "text") else resource.blob
    if not content:
        return f"[The resource {resource.uri} is empty.]"
    if hasattr(resource, "text"):
        return content
    return _binary(content, resource.mime_type or "application/octet-stream", resource.uri.rpartition("/")[2])


def _binary(encoded: str, media_type: str, name: str | None) -> str | File:
    media_type = media_type.partition(";")[0].strip().lower()
    try:
        data = base64.b64decode(encoded)
    except (binascii.Error, ValueError):
        return f"[The tool returned {media_type} data that is not valid base64.]"
    if media_type.startswith("text/") or media_type.endswith(("json", "xml")):
        return data.decode(errors="replace")
    if real_type := viewable_type(data):
        return File(media_type=real_type, data=data, name=name or None)
    return f"[The tool returned {len(data)} bytes of {media_type}, which cannot be shown.]"
