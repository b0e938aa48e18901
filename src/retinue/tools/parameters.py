"""A tool's parameters as a JSON Schema and a validator.

Most tools take only text, numbers and lists of them. Those go straight to pydantic's validation core, which reads
arguments the same way; the rest of pydantic would add a tenth of a second and 6 MB to the program's start.
"""

import typing
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

from retinue.core.validation import validate
from retinue.tools.schema import schema_of

Parser = Callable[[dict[str, Any]], dict[str, Any]]  # raises ValueError

_SCALARS = {str: "string", int: "integer", float: "number", bool: "boolean"}


class Parameter(NamedTuple):
    name: str
    hint: Any
    default: Any  # `...` if it is required
    description: str | None


def compile_parameters(title: str, parameters: list[Parameter]) -> tuple[dict[str, Any], Parser]:
    """Results are kept, as a toolset may define its functions anew before every model call."""
    try:
        hash(key := tuple(parameters))
    except TypeError:  # a list or a dict as a default
        return _modelled(title, parameters)
    return _compiled(title, key, repr(key))


@lru_cache(maxsize=1024)
def _compiled(title: str, key: tuple[Parameter, ...], spelling: str) -> tuple[dict[str, Any], Parser]:
    """`spelling` tells apart what `==` does not, such as 1 and True, or two orders of a Literal."""
    parameters = list(key)
    return _plain(parameters) if all(map(_is_plain, parameters)) else _modelled(title, parameters)


def _item_of(hint: Any) -> Any:
    return typing.get_args(hint)[0] if typing.get_origin(hint) is list and typing.get_args(hint) else None


def _is_plain(parameter: Parameter) -> bool:
    scalar = _item_of(parameter.hint) or parameter.hint
    has_plain_default = parameter.default is ... or type(parameter.default) in (str, int, bool)
    return any(scalar is known for known in _SCALARS) and has_plain_default


def _plain(parameters: list[Parameter]) -> tuple[dict[str, Any], Parser]:
    from pydantic_core import SchemaValidator

    properties, fields = {}, {}
    for name, hint, default, description in parameters:
        scalar = _item_of(hint) or hint
        shown: dict[str, Any] = {"type": _SCALARS[scalar]}
        checked: dict[str, Any] = {"type": scalar.__name__}
        if scalar is not hint:
            shown, checked = {"items": shown, "type": "array"}, {"type": "list", "items_schema": checked}
        if description:
            shown = {"description": description, **shown}
        if default is not ...:
            shown, checked = {"default": default, **shown}, {"type": "default", "schema": checked, "default": default}
        properties[name] = shown
        fields[name] = {"type": "typed-dict-field", "schema": checked, "required": default is ...}
    required = {"required": names} if (names := [p.name for p in parameters if p.default is ...]) else {}
    validator = SchemaValidator({"type": "typed-dict", "fields": fields, "extra_behavior": "forbid"})
    schema = {"additionalProperties": False, "properties": properties, **required, "type": "object"}
    return schema, validator.validate_python


def _modelled(title: str, parameters: list[Parameter]) -> tuple[dict[str, Any], Parser]:
    from pydantic import ConfigDict, Field, create_model

    # Fields have names that no parameter can, as a parameter may have one that pydantic reserves.
    names = {f"p-{position}": parameter.name for position, parameter in enumerate(parameters)}
    aliases = {parameter.name: _alias_of(parameter) for parameter in parameters}
    fields: dict[str, Any] = {}
    for field, (name, hint, default, description) in zip(names, parameters, strict=True):
        described = Annotated[hint, Field(description=description)] if description else hint
        fields[field] = (described if aliases[name] else Annotated[described, Field(alias=name)], default)
    model = create_model(title, __config__=ConfigDict(extra="forbid"), **fields)
    # The model is shown the alias, but the docstring may well have given it the name.
    renamed = {name: alias for name, alias in aliases.items() if alias and name not in aliases.values()}

    def parse(arguments: dict[str, Any]) -> dict[str, Any]:
        given = {key if renamed.get(key, key) in arguments else renamed[key]: item for key, item in arguments.items()}
        parsed = vars(validate(given, model))
        return {name: parsed[field] for field, name in names.items()}

    return schema_of(model), parse


def _alias_of(parameter: Parameter) -> str | None:
    from pydantic.fields import FieldInfo

    for field in (parameter.default, *reversed(getattr(parameter.hint, "__metadata__", ()))):
        if isinstance(field, FieldInfo) and (alias := field.validation_alias or field.alias):
            return next((choice for choice in getattr(alias, "choices", [alias]) if isinstance(choice, str)), None)
    return None
