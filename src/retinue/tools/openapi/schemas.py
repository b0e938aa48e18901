"""OpenAPI's schemas, of either version, as the JSON Schema (draft 2020-12) of what a request may hold."""

import re
from typing import Any

from retinue.tools.openapi.document import Document

Schema = dict[str, Any]

_MAPS = ("properties", "patternProperties")
_LISTS = ("allOf", "anyOf", "oneOf", "prefixItems")
_NESTED = ("items", "additionalProperties", "not", "if", "then", "else", "contains", "propertyNames")
# The rest, such as examples and vendors' extensions, would only cost tokens.
_KEPT = frozenset(
    {
        *("type", "description", "enum", "const", "default", "format", "pattern", "dependentRequired"),
        *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
        *("minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties"),
    }
)
_FILE_NOTE = "A file's content, as text or as data:TYPE;name=FILENAME;base64,DATA"


class Schemas:
    """Converts the schemas of one document. One that is referred to is converted once, and goes in `$defs`."""

    def __init__(self, document: Document) -> None:
        self._document = document
        self._names: dict[str, str] = {}  # by reference
        self._references: dict[str, str] = {}  # by name
        self._converted: dict[str, tuple[Schema, set[str]]] = {}

    def convert(self, node: Any, used: set[str]) -> Schema:
        """Adds to `used` the names of the definitions that the result refers to. Raises Unusable."""
        if not isinstance(node, dict):
            return {"not": {}} if node is False else {}
        schema = {
            word: value for word, value in node.items() if word in _KEPT and (value is not None or word == "const")
        }
        if "$ref" in node:
            self._document.resolve(node)  # so that a fault is found now
            used.add(name := self._name_of(node["$ref"]))
            schema["$ref"] = f"#/$defs/{name}"
        for word in _MAPS:
            if isinstance(node.get(word), dict):
                sent = {key: item for key, item in node[word].items() if not self._is_read_only(item)}
                schema[word] = {key: self.convert(item, used) for key, item in sent.items()}
        for word in _LISTS:
            if isinstance(node.get(word), list) and node[word]:
                schema[word] = [self.convert(item, used) for item in node[word]]
        for word in _NESTED:
            if word in node:
                schema[word] = node[word] if isinstance(node[word], bool) else self.convert(node[word], used)
        if isinstance(node.get("required"), list):
            left_out = self._read_only_fields(node, set())
            schema["required"] = [name for name in dict.fromkeys(node["required"]) if name not in left_out]
        return _modernised(schema, node)

    def definitions(self, used: set[str]) -> dict[str, Schema]:
        """These definitions, and all that they refer to. Raises Unusable."""
        found: dict[str, Schema] = {}
        waiting = list(used)
        while waiting:
            if (name := waiting.pop()) in found:
                continue
            if name not in self._converted:
                inner: set[str] = set()
                self._converted[name] = self.convert(self._document.find(self._references[name]), inner), inner
            found[name], inner = self._converted[name]
            waiting += inner
        return dict(sorted(found.items()))

    def is_file(self, node: Any, depth: int = 0) -> bool:
        """Whether text here, or in a list here, is a file's content."""
        if not isinstance(node, dict) or depth > 4:
            return False
        node = self._document.resolve(node)
        inner = [node.get("items"), *(part for word in _LISTS for part in node.get(word) or ())]
        return _is_binary(node) or any(self.is_file(part, depth + 1) for part in inner)

    def _name_of(self, reference: str) -> str:
        if reference not in self._names:
            name = re.sub(r"[^A-Za-z0-9_-]", "_", reference.rstrip("#").rpartition("/")[2]) or "schema"
            while name in self._references:
                name += "_"
            self._names[reference], self._references[name] = name, reference
        return self._names[reference]

    def _is_read_only(self, node: Any) -> bool:
        return isinstance(node, dict) and self._document.resolve(node).get("readOnly") is True

    def _read_only_fields(self, node: Any, followed: set[str]) -> set[str]:
        """The server sets these, so a request need not have them even if they are required."""
        if not isinstance(node, dict) or node.get("$ref") in followed:
            return set()
        followed |= {node["$ref"]} if "$ref" in node else set()
        node = self._document.resolve(node)
        own = {name for name, item in (node.get("properties") or {}).items() if self._is_read_only(item)}
        return own.union(*(self._read_only_fields(part, followed) for part in node.get("allOf") or ()))


def _is_binary(node: Schema) -> bool:
    return node.get("format") == "binary" or ("contentMediaType" in node and "contentEncoding" not in node)


def _modernised(schema: Schema, node: Schema) -> Schema:
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    # Real documents' alternatives overlap, so that `oneOf` would refuse calls that the API takes.
    if "oneOf" in schema and "anyOf" not in schema:
        schema["anyOf"] = schema.pop("oneOf")
    if "description" in schema:
        schema["description"] = str(schema["description"]).strip()
    if _is_binary(node):
        schema.pop("format", None)
        schema |= {"type": "string", "description": f"{schema.get('description', '')} ({_FILE_NOTE})".lstrip()}
    if node.get("nullable") is not True:
        return schema
    if isinstance(schema.get("type"), str) and schema.keys().isdisjoint({"enum", "const", "$ref", *_LISTS}):
        return {**schema, "type": list(dict.fromkeys([schema["type"], "null"]))}
    notes: Schema = {word: schema.pop(word) for word in ("description", "default") if word in schema}
    return {**notes, "anyOf": [schema, {"type": "null"}]}
