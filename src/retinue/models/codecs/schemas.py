"""Output schemas, cut down to what a provider can enforce. The engine still validates against the whole schema."""

import re
from typing import Any

from msgspec.structs import replace

from retinue.core.jsonio import as_text
from retinue.core.messages import ModelRequest

_FORMATS = "date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"
_KEPT = "type", "title", "description", "enum", "const"
_DROPPED = "default", "discriminator", "deprecated", "readOnly", "writeOnly", "$schema", "$comment"
_BEYOND = "allOf", "not", "if", "prefixItems", "patternProperties", "dependentSchemas"


class _NotStrict(Exception):
    pass


def strict_schema(schema: dict[str, Any], *, all_required: bool = True) -> dict[str, Any] | None:
    """The schema with every object closed, or None if that would change its meaning, as for a free-form dict."""
    try:
        return _closed(schema, all_required)
    except _NotStrict:
        return None


def _closed(node: Any, all_required: bool) -> dict[str, Any]:
    if not isinstance(node, dict) or any(word in node for word in _BEYOND):
        raise _NotStrict
    if "$ref" in node:
        beside = {word: value for word, value in node.items() if word not in ("$ref", "title", *_DROPPED)}
        if not beside:
            return {"$ref": node["$ref"]}
        if not beside.keys().isdisjoint(("anyOf", "oneOf", "properties", "$defs")):
            raise _NotStrict
        beside.pop("type", None)
        node = {"anyOf": [{"$ref": node["$ref"]}], **beside}  # providers refuse anything beside a reference
    if not any(word in node for word in ("type", "anyOf", "oneOf", "enum", "const")):
        raise _NotStrict
    kinds = node["type"] if isinstance(node.get("type"), list) else [node.get("type")]
    result: dict[str, Any] = {}
    limits = []
    for word, value in node.items():
        if word in ("properties", "$defs", "definitions"):
            result[word] = {name: _closed(child, all_required) for name, child in value.items()}
        elif word in ("anyOf", "oneOf"):
            result["anyOf"] = [_closed(child, all_required) for child in value]
        elif word == "items":
            result[word] = _closed(value, all_required)
        elif word in _KEPT or word == "required" or (word == "format" and value in _FORMATS):
            result[word] = value
        elif word not in _DROPPED and word != "additionalProperties":
            limits.append(f"{word}: {as_text(value)}")
    if limits:  # providers differ in which of these they enforce, and refuse the rest
        result["description"] = f"{node.get('description', '')} ({', '.join(limits)})".lstrip()
    if "array" in kinds and "items" not in node:
        raise _NotStrict
    if "object" in kinds:
        if node.get("additionalProperties", "properties" not in node) is not False:
            raise _NotStrict
        result.setdefault("properties", {})
        result["additionalProperties"] = False
        if all_required:
            result["required"] = list(result["properties"])
    return result


def is_recursive(schema: dict[str, Any]) -> bool:
    def names(node: object) -> set[str]:
        return set(re.findall(r'"\$ref":"#(?:/[^/"]+/)?([^"]*)"', as_text(node)))

    uses = {name: names(node) for name, node in schema.get("$defs", {}).items()}
    while leaves := [name for name, used in uses.items() if not used & uses.keys()]:
        for name in leaves:
            del uses[name]
    return bool(uses) or "" in names(schema)


def prompted(request: ModelRequest) -> str:
    """The instructions, asking in words for output that the provider cannot enforce."""
    ask = "Give your final answer as one JSON object, with no other text, that fits this JSON Schema:"
    return f"{request.instructions}\n\n{ask}\n{as_text(request.output_schema)}".lstrip()


def in_words(request: ModelRequest) -> ModelRequest:
    return replace(request, instructions=prompted(request), output_schema=None)


def unfenced(text: str) -> str:
    """A model that was asked for JSON in words tends to put it in a code block."""
    bare = text.strip()
    if bare.startswith("```") and bare.endswith("```"):
        return bare[3:-3].removeprefix("json").strip()
    return text
