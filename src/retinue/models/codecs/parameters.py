"""A tool's schema, without the valid JSON Schema for which providers refuse a whole request.

The result accepts all that the original does. The tool still checks its own arguments.
"""

from typing import Any

from retinue.core.jsonio import as_text

_BRANCHING = "allOf", "anyOf", "oneOf"
_NOT_AT_THE_TOP = frozenset({*_BRANCHING, "$ref", "not", "enum", "const"})
_MAPS = "properties", "patternProperties", "$defs", "definitions"
_NESTED = *_BRANCHING, "items", "prefixItems", "additionalProperties", "not", "if", "then", "else"


def portable(schema: dict[str, Any]) -> dict[str, Any]:
    result: dict[str, Any] = _with_items(schema if _NOT_AT_THE_TOP.isdisjoint(schema) else _flattened(schema))
    if result.get("required") == []:  # Groq refuses it of a tool with no arguments
        del result["required"]
    return result


def _with_items(node: Any) -> Any:
    """OpenAI refuses an array without `items`, as a tuple is, and Anthropic the older spelling of a tuple."""
    if isinstance(node, list):
        return [_with_items(child) for child in node]
    if not isinstance(node, dict):
        return node
    result: dict[str, Any] = {}
    for word, value in node.items():
        if word in _MAPS and isinstance(value, dict):
            result[word] = {name: _with_items(child) for name, child in value.items()}
        elif value is not None or word in ("default", "const"):  # Go servers write an empty list as null
            result[word] = _with_items(value) if word in _NESTED else value
    if isinstance(result.get("items"), list):
        result["prefixItems"] = result.pop("items")
        result.pop("additionalItems", None)
    if (kind := result.get("type")) == "array" or (isinstance(kind, list) and "array" in kind):
        result.setdefault("items", {})
    return result


def _flattened(schema: dict[str, Any]) -> dict[str, Any]:
    """One object with the arguments of every branch. What each alternative requires is said in words."""
    forms: dict[str, list[Any]] = {}
    required: list[str] = []
    alternatives: list[list[str]] = []
    descriptions: list[str] = []
    followed = set()

    def gather(node: Any, needs: list[str]) -> None:
        if not isinstance(node, dict):
            return
        if (description := node.get("description")) and description not in descriptions:
            descriptions.append(as_text(description))
        for name, form in (node.get("properties") or {}).items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
        needs += [name for name in node.get("required") or () if name not in needs]
        if (reference := node.get("$ref")) and reference not in followed:
            followed.add(reference)
            gather(_referent(schema, reference), needs)
        for part in node.get("allOf") or ():
            gather(part, needs)
        for branch in (*(node.get("anyOf") or ()), *(node.get("oneOf") or ())):
            alternatives.append([])
            gather(branch, alternatives[-1])

    gather(schema, required)
    result = {word: value for word, value in schema.items() if word not in _NOT_AT_THE_TOP}
    own_forms = schema.get("properties") or {}
    properties = {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in forms.items()}
    result |= {"type": "object", "properties": properties | own_forms, "required": required}
    if alternatives and all(alternatives):
        descriptions.append(f"Give one of these sets of arguments: {as_text(alternatives)}")
    if descriptions:
        result["description"] = " ".join(descriptions)
    return result


def _referent(schema: dict[str, Any], reference: str) -> Any:
    node: Any = schema
    for name in reference.split("/")[1:]:
        node = node.get(name) if isinstance(node, dict) else None
    return node
