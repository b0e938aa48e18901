"""Reads JSON as a type without the user's own validators, for a value that has already been through them."""

import sys
from functools import lru_cache, partial
from typing import Any

import msgspec

from retinue.core.validation import adapter

_VALIDATORS = ("function-before", "function-after", "function-wrap", "function-plain")
_LIBRARIES = frozenset({"pydantic", "pydantic_core", *sys.stdlib_module_names}) - {"builtins", "__main__"}
_MODEL_STATE = ("__dict__", "__pydantic_fields_set__", "__pydantic_extra__", "__pydantic_private__")


def read_unchecked(data: Any, annotation: Any, *, keep_plain: bool = False) -> Any:
    """Raises ValueError. `keep_plain` keeps each PlainValidator, without which its field stays JSON."""
    return _validator(annotation, keep_plain).validate_json(msgspec.json.encode(data), by_name=True)


@lru_cache(maxsize=1024)
def _validator(annotation: Any, keep_plain: bool) -> Any:
    from pydantic_core import SchemaValidator

    return SchemaValidator(_stripped(adapter(annotation).core_schema, keep_plain))


def _stripped(node: Any, keep_plain: bool) -> Any:
    if type(node) in (list, tuple):
        return type(node)(_stripped(item, keep_plain) for item in node)
    if not isinstance(node, dict):
        return node
    if not isinstance(kind := node.get("type"), str):  # a map of fields or of choices
        return {key: _stripped(item, keep_plain) for key, item in node.items()}
    reference = {"ref": node["ref"]} if "ref" in node else {}
    if kind in _VALIDATORS and _is_users(node["function"]["function"]) and ("schema" in node or not keep_plain):
        return {**_stripped(node.get("schema", {"type": "any"}), keep_plain), **reference}
    untouched = ("default", "metadata", "serialization")
    node = {key: item if key in untouched else _stripped(item, keep_plain) for key, item in node.items()}
    return {**_through_a_stand_in(node), **reference} if kind in ("model", "dataclass") else node


def _is_users(function: Any) -> bool:
    while isinstance(function, partial):
        function = function.func
    module = getattr(function, "__module__", None)
    return module is not None and module.partition(".")[0] not in _LIBRARIES


def _through_a_stand_in(node: dict[str, Any]) -> dict[str, Any]:
    """pydantic would use the class's own validator, whatever the schema says. So another class takes the fields."""
    kind, is_model = node["cls"], node["type"] == "model"
    computed = [field.alias or name for name, field in getattr(kind, "model_computed_fields", {}).items()]
    inner = {key: item for key, item in node.items() if key not in ("ref", "post_init", "custom_init", "slots")}
    inner["cls"] = type(kind.__name__, (), {"__slots__": _MODEL_STATE})
    if (config := node.get("config", {})).get("extra_fields_behavior") == "forbid":  # computed fields are in the JSON
        inner["config"] = {**config, "extra_fields_behavior": "ignore"}

    def build(stand_in: Any) -> Any:
        value = object.__new__(kind)
        for name, item in vars(stand_in).items():
            object.__setattr__(value, name, item)  # as it may be frozen
        if is_model:
            given, extra = stand_in.__pydantic_fields_set__, getattr(stand_in, "__pydantic_extra__", None)
            if extra and computed:
                extra, given = {key: extra[key] for key in extra if key not in computed}, given - {*computed}
            object.__setattr__(value, "__pydantic_fields_set__", given)
            if not node.get("root_model"):
                object.__setattr__(value, "__pydantic_extra__", extra)
                object.__setattr__(value, "__pydantic_private__", None)
            if node.get("post_init"):  # it gives private attributes their defaults
                value.model_post_init(None)
        return value

    return {"type": "function-after", "function": {"type": "no-info", "function": build}, "schema": inner}
