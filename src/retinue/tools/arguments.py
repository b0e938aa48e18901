"""What a model wrote, read against a JSON Schema: a tool's arguments, or a typed answer."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any

from retinue.core.errors import ConfigError, ToolError
from retinue.core.jsonio import loads
from retinue.core.values import copy_json

_CONTAINERS = (dict, list)
_PROBLEMS_SHOWN, _PROBLEM_LENGTH = 10, 300


def schema_parser(name: str, schema: dict[str, Any]) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """A function that returns a copy of arguments that fit the schema, and raises ToolError for any others."""
    import jsonschema_rs

    try:
        validator = jsonschema_rs.validator_for(schema, offline=True)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        raise ConfigError(
            f"The parameters of the tool {name!r} are not a valid JSON Schema: {_problem(error)}"
        ) from None

    def parse(arguments: dict[str, Any]) -> dict[str, Any]:
        given: dict[str, Any] = copy_json(as_meant(arguments, schema))
        try:
            errors = list(itertools.islice(validator.iter_errors(given), _PROBLEMS_SHOWN))
        except ValueError as error:  # text that is not Unicode, or nesting past the validator's own limit
            raise ToolError(f"Invalid arguments: {error}") from None
        if errors:
            raise ToolError(f"Invalid arguments: {'; '.join(map(_problem, errors))}")
        return given

    return parse


def _problem(error: Any) -> str:
    # Of the alternatives in an anyOf, the nearest one that is for a value of this type says what to correct.
    while branches := [
        branch
        for branch in getattr(getattr(error, "kind", None), "context", ())
        if branch and not any(f.kind.name == "type" and f.instance_path == error.instance_path for f in branch)
    ]:
        error = min(branches, key=lambda branch: (len(branch), -len(branch[0].instance_path)))[0]
    text = getattr(error, "message", None) or str(error)
    if len(text) > _PROBLEM_LENGTH:  # it quotes the value, and ends with the rule
        text = f"{text[: _PROBLEM_LENGTH // 3]}...{text[-2 * _PROBLEM_LENGTH // 3 :]}"
    where = ".".join(map(str, getattr(error, "instance_path", ())))
    return f"{where}: {text}" if where else text


def as_meant(arguments: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """Mend two slips whose meaning is plain: a list or an object as JSON text, and null where the default is null.

    This goes by the schema, before validation, so that no validator of the user's has to run a second time.
    """
    mended: dict[str, Any] = _mended(arguments, [schema], schema) if _may_hold_a_slip(arguments) else arguments
    return mended


def answer_as_meant(value: Any, node: dict[str, Any], root: dict[str, Any]) -> Any:
    """Mend the same slips in an answer, and take it out of an envelope such as {"output": ...}.

    A class whose fields have defaults would take the envelope for an empty answer. `node` is a part of `root`.
    """
    forms = list(_forms([node], root, set()))
    if isinstance(value, dict) and len(value) == 1 and not _allows(forms, "object"):
        (value,) = value.values()
    return _mended(_opened(value, [node], root), [node], root)


def _opened(value: Any, nodes: list[Any], root: dict[str, Any]) -> Any:
    if not nodes or not isinstance(value, dict | list):
        return value
    forms = list(_forms(nodes, root, set()))
    if isinstance(value, list):
        items = [form["items"] for form in forms if "items" in form]
        return [_opened(item, items, root) for item in value]
    objects = [form for form in forms if _allows([form], "object")]
    if objects and all(form.get("properties") for form in objects):
        value = _contents(value, {name for form in objects for name in form["properties"]}) or value
    return {key: _opened(item, _schemas_of(key, forms), root) for key, item in value.items()}


def _contents(value: Any, fields: set[str]) -> dict[str, Any] | None:
    """This object if it has any of the fields, or else the only object inside it that has."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with contextlib.suppress(ValueError):
            value = loads(value)
    if not isinstance(value, dict):
        return None
    if fields & value.keys():
        return value
    found = [inner for item in value.values() if (inner := _contents(item, fields))]
    return found[0] if len(found) == 1 else None


def _schemas_of(key: str, forms: list[dict[str, Any]]) -> list[dict[str, Any]]:
    found = [(form.get("properties") or {}).get(key, form.get("additionalProperties")) for form in forms]
    return [node for node in found if isinstance(node, dict)]


def _may_hold_a_slip(value: Any) -> bool:
    if isinstance(value, _CONTAINERS):
        return any(map(_may_hold_a_slip, value.values() if isinstance(value, dict) else value))
    return value is None or (isinstance(value, str) and value.lstrip()[:1] in ("[", "{"))


def _mended(value: Any, nodes: list[Any], root: dict[str, Any]) -> Any:
    if not nodes or not _may_hold_a_slip(value):
        return value
    forms = list(_forms(nodes, root, set()))
    if isinstance(value, str) and not _allows(forms, "string"):
        with contextlib.suppress(ValueError, RecursionError):
            if _allows(forms, "array" if isinstance(decoded := loads(value), list) else "object"):
                value = decoded
    if isinstance(value, list):
        items = [form["items"] for form in forms if "items" in form]
        return [_mended(item, items, root) for item in value]
    if not isinstance(value, dict):
        return value
    result = {}
    for key, item in value.items():
        inner = _schemas_of(key, forms)
        defaults_to_null = item is None and any(node.get("default", ...) is None for node in inner)
        if not defaults_to_null or _allows(list(_forms(inner, root, set())), "null"):
            result[key] = _mended(item, inner, root)
    return result


def _forms(nodes: list[Any], root: dict[str, Any], followed: set[str]) -> Iterator[dict[str, Any]]:
    """The schemas that a value may be meant to fit, through references and alternatives."""
    for node in nodes:
        if not isinstance(node, dict):
            continue
        parts = [part for word in ("anyOf", "oneOf", "allOf") for part in node.get(word) or ()]
        if isinstance(reference := node.get("$ref"), str) and reference not in followed:
            followed.add(reference)
            target: Any = root
            for name in reference.split("/")[1:]:
                target = target.get(name) if isinstance(target, dict) else None
            parts.append(target)
        if "type" in node or "properties" in node or not (parts or "$ref" in node):
            yield node
        yield from _forms(parts, root, followed)


def _allows(forms: list[dict[str, Any]], kind: str) -> bool:
    kinds = [form.get("type", kind) for form in forms]
    return any(kind == given or (isinstance(given, list) and kind in given) for given in kinds)
