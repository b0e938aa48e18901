"""JSON Schemas for Python types, trimmed to what a model needs."""

import contextlib
import types
import typing
from functools import cache
from typing import Any

from retinue.core.classes import remember
from retinue.core.errors import ConfigError
from retinue.core.validation import adapter
from retinue.tools.arguments import answer_as_meant

_SCHEMA_MAPS = ("properties", "$defs", "patternProperties")
_SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SCHEMAS = ("items", "additionalProperties", "not")


def schema_of(annotation: Any) -> dict[str, Any]:
    """Raises TypeError if the type has no schema."""
    try:
        schema = adapter(annotation).json_schema(schema_generator=_generator())
    except Exception as error:  # pydantic's errors have no common base
        raise TypeError(str(error).splitlines()[0].split(". ")[0]) from error
    if "$ref" in schema:  # a recursive type; providers want the object itself at the top
        schema = {**schema["$defs"][schema["$ref"].rpartition("/")[2]], "$defs": schema["$defs"]}
    trimmed: dict[str, Any] = _untitled(schema)
    return trimmed


def annotated_text(hint: Any) -> str | None:
    """The description in `Annotated[int, "text"]`, also where that is optional."""
    if typing.get_origin(hint) in (typing.Union, types.UnionType, typing.Required, typing.NotRequired):
        return next(filter(None, map(annotated_text, typing.get_args(hint))), None)
    return next((item for item in reversed(getattr(hint, "__metadata__", ())) if isinstance(item, str)), None)


@cache
def _generator() -> Any:
    from pydantic.json_schema import GenerateJsonSchema

    class Describing(GenerateJsonSchema):
        """Reads `Annotated[int, "text"]` on a class's field, as on a tool's parameter. pydantic passes over it."""

        def model_schema(self, schema: Any) -> Any:
            return _described(super().model_schema(schema), schema["cls"])

        def dataclass_schema(self, schema: Any) -> Any:
            return _described(super().dataclass_schema(schema), schema["cls"])

        def typed_dict_schema(self, schema: Any) -> Any:
            return _described(super().typed_dict_schema(schema), schema.get("cls"))

    return Describing


def _described(schema: dict[str, Any], kind: Any) -> dict[str, Any]:
    hints = {}
    if hasattr(kind, "model_fields"):
        hints = {field.alias or name: field.rebuild_annotation() for name, field in kind.model_fields.items()}
    else:
        with contextlib.suppress(NameError, TypeError):  # a name that only pydantic could resolve
            hints = typing.get_type_hints(kind, include_extras=True)
    for name, form in schema.get("properties", {}).items():
        if text := annotated_text(hints.get(name)):
            form.setdefault("description", text)
    return schema


def _untitled(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    trimmed = {key: value for key, value in schema.items() if key != "title"}
    for key, value in trimmed.items():
        if key in _SCHEMA_MAPS:
            trimmed[key] = {name: _untitled(inner) for name, inner in value.items()}
        elif key in _SCHEMA_LISTS:
            trimmed[key] = [_untitled(inner) for inner in value]
        elif key in _SCHEMAS:
            trimmed[key] = _untitled(value)
    return trimmed


class ObjectSchema:
    """A type as a JSON object, which is all that providers take. Any other type is wrapped in the field `name`."""

    def __init__(self, annotation: Any, name: str) -> None:
        schema = schema_of(annotation)
        self.wrapper = None if "properties" in schema else name
        if self.wrapper:
            definitions = {"$defs": schema.pop("$defs")} if "$defs" in schema else {}
            schema = {"type": "object", "properties": {name: schema}, "required": [name], **definitions}
        self.schema = schema

    def unwrap(self, data: Any) -> Any:
        """The type's own JSON, out of the field `name`, and out of any envelope that a model made up."""
        if not self.wrapper:
            return answer_as_meant(data, self.schema, self.schema)
        inner = data[self.wrapper] if isinstance(data, dict) and list(data) == [self.wrapper] else data
        return answer_as_meant(inner, self.schema["properties"][self.wrapper], self.schema)


def object_schema(owner: str, what: str, annotation: Any, wrapper: str) -> ObjectSchema:
    try:
        schema = ObjectSchema(annotation, wrapper)
    except TypeError as error:
        raise ConfigError(
            f"{owner}: its {what} has no JSON schema ({error}). Use a dataclass or a pydantic model."
        ) from error
    if isinstance(annotation, type):
        remember(annotation)
    return schema
