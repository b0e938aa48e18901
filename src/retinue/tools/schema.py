"""JSON Schemas for Python types, trimmed to what a model needs."""

from typing import Any

from retinue.core.validation import adapter

_SCHEMA_MAPS = ("properties", "$defs", "patternProperties")
_SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SCHEMAS = ("items", "additionalProperties", "not")


def schema_of(annotation: Any) -> dict[str, Any]:
    """Raises TypeError if the type has no schema."""
    try:
        schema = adapter(annotation).json_schema()
    except Exception as error:  # pydantic's errors have no common base
        raise TypeError(str(error).splitlines()[0].split(". ")[0]) from error
    if "$ref" in schema:  # a recursive type; providers want the object itself at the top
        schema = {**schema["$defs"][schema["$ref"].rpartition("/")[2]], "$defs": schema["$defs"]}
    trimmed: dict[str, Any] = _untitled(schema)
    return trimmed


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
        return data[self.wrapper] if isinstance(data, dict) and list(data) == [self.wrapper] else data
