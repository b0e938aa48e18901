"""Reads a model's text as an agent's output type."""

import re
from collections.abc import Iterator
from typing import Any

from retinue.core.classes import keys_of
from retinue.core.jsonio import loads
from retinue.core.objects import fields_of, given_fields, has_fields
from retinue.core.validation import explain, validate
from retinue.tools.schema import ObjectSchema

_FENCED = r"(?is)```(?:json)?\s*(.*?)```"
_LAST_NUMBER = r"\d[\d.eE+-]*\Z"


def read_output(text: str, annotation: Any, schema: ObjectSchema) -> Any:
    """The first reading of the text that fits. Raises ValueError, worded for the model."""
    problems = []
    for data in _readings(text, schema):
        try:
            output = validate(data := schema.unwrap(data), annotation)
            if _ignores_all_of(data, output):
                raise ValueError(f"it has none of the schema's fields, only {', '.join(map(repr, list(data)[:5]))}")
            return output
        except RecursionError:
            problems.append("it is nested too deeply")
        except ValueError as error:
            problems.append(explain(error))
    raise ValueError(problems[0] if problems else "it is not JSON")


def _ignores_all_of(data: Any, output: Any) -> bool:
    """Whether the output is all defaults, although the reply said something."""
    if not (isinstance(data, dict) and data):
        return False
    if not has_fields(type(output)):
        return isinstance(output, dict) and not output
    given = given_fields(output)
    return bool(fields_of(output)) and not (keys_of(type(output)) & data.keys() if given is None else given)


def _readings(text: str, schema: ObjectSchema) -> Iterator[Any]:
    # The first JSON alone is read, outermost first, so that a part of a wrong reply is not taken for the whole.
    pairs = sorted(("{}", "[]") if schema.wrapper else ("{}",), key=lambda pair: text.find(pair[0]))
    bracketed = [text[text.find(pair[0]) : text.rfind(pair[1]) + 1] for pair in pairs if pair[0] in text]
    for candidate in (text, *re.findall(_FENCED, text), *bracketed):
        try:
            data = loads(candidate)
        except (ValueError, RecursionError):
            continue
        yield data
        if isinstance(data, dict | list):
            return
        break
    if schema.wrapper:
        yield text.strip()  # a bare word may be all that an enum needs


def read_partial_output(text: str, schema: ObjectSchema) -> Any:
    """The JSON of as much of an answer as has been written, or None if that is nothing yet. It is not validated."""
    from pydantic_core import from_json

    starts = [start for bracket in ("{[" if schema.wrapper else "{") if (start := text.find(bracket)) >= 0]
    if not starts:
        return None
    # A number that is still being written would be shown as another number.
    if number := re.search(_LAST_NUMBER, text[-40:]):
        text = text.removesuffix(number[0])
    try:
        data = from_json(text[min(starts) :], allow_partial="trailing-strings", allow_inf_nan=False)
        return None if data == {} else schema.unwrap(data)
    except (ValueError, TypeError):
        return None
