"""Reads a model's text as an agent's output type."""

import re
from typing import Any

from retinue.core.errors import ConfigError
from retinue.core.jsonio import loads
from retinue.core.values import explain, remember, validate
from retinue.tools.schema import ObjectSchema

_FENCED = re.compile(r"```(?:json)?\s*(.*?)```", re.DOTALL | re.IGNORECASE)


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


def read_output(text: str, annotation: Any, schema: ObjectSchema) -> Any:
    """Raises ValueError, worded for the model."""
    for candidate in (text, *_FENCED.findall(text), text[text.find("{") : text.rfind("}") + 1]):
        try:
            data = loads(candidate)
            break
        except (ValueError, RecursionError):
            continue
    else:
        if not schema.wrapper:
            raise ValueError("it is not JSON")
        data = text.strip()  # a bare word may be all that an enum needs
    try:
        return validate(schema.unwrap(data), annotation)
    except ValueError as error:
        raise ValueError(explain(error)) from error
