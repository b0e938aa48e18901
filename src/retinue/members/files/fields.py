"""The `input` and `output` fields of an agent file, as a pydantic model."""

import re
import zlib
from datetime import date, datetime
from functools import lru_cache
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, create_model

from retinue.core.classes import remember
from retinue.core.errors import suggestion
from retinue.members.files import python
from retinue.textfiles.settings import Setting, each

_TYPES: dict[str, Any] = {
    **dict.fromkeys(("str", "string", "text"), str),
    **dict.fromkeys(("int", "integer"), int),
    **dict.fromkeys(("float", "number"), float),
    **dict.fromkeys(("bool", "boolean"), bool),
    **dict.fromkeys(("list", "array"), list[str]),
    **dict.fromkeys(("dict", "object"), dict[str, Any]),
    "date": date,
    "datetime": datetime,
}


class _Field(NamedTuple):
    name: str
    annotation: Any
    description: str | None = None
    optional: bool = False


def type_of(setting: Setting, member: str) -> Any:
    """The type that `input` or `output` describes. None is text."""
    if python.is_reference(setting):
        return python.referent(setting)
    if setting.is_text and (text := setting.text().lower()) in ("markdown", "json"):
        raise setting.error(f"{text} is not a type. Write `str` for text, or list the fields, as in `title: str`.")
    if setting.is_text and re.fullmatch(rf"{'|'.join(_TYPES)}|list\[.+\]|[^,:]+\|[^,:]+", text):
        whole = _field(setting.key, setting)
        if whole.optional:
            raise setting.error(f"only a field can be optional, not the whole {setting.key}.")
        return None if whole.annotation is str else whole.annotation
    fields = [field for found in each(_fields, setting.items()) for field in found]
    if len({field.name for field in fields}) < len(fields):
        raise setting.error(f"{setting.key} names a field twice. Keep one of the two.")
    title = "".join(word.title() for word in re.findall(r"[A-Za-z0-9]+", f"{member} {setting.key}"))
    return _model(title, tuple(fields)) if fields else None


def _fields(item: Setting) -> list[_Field]:
    if item.is_mapping:
        return each(lambda entry: _field(entry.key, entry), item.entries().values())
    if ":" in item.text():
        name, _, kind = item.text().partition(":")
        return [_field(name.strip(), item.part(kind))]
    if not item.text().isidentifier():
        raise item.error(f"{item.key} takes fields, one to a line, as in `title: str`.")
    return [_Field(item.text(), str)]


def _field(name: str, setting: Setting) -> _Field:
    if setting.is_mapping:
        parts = setting.entries(("type", "description", "optional"))
        field = _field(name, parts.get("type", setting.part("str")))
        return field._replace(
            description=parts["description"].text() if "description" in parts else field.description,
            optional=parts["optional"].flag() if "optional" in parts else field.optional,
        )
    if not setting.is_text:
        raise setting.error(f"write the type of {name} as list[str] for a list, or as `low | high` for a choice.")
    kind, _, description = map(str.strip, setting.text().partition(","))
    required = _without_none(kind)
    return _Field(name, _annotation(required or "str", setting), description or None, required != kind)


def _without_none(kind: str) -> str:
    """`low | high | none` is a choice of three words, but `int | none` is an optional number."""
    if marked := re.fullmatch(r"(.*?)\s*(?:\?|\|\s*(?:None|null))|[Oo]ptional\[(.+)\]", kind):
        return marked[1] or marked[2] or ""
    rest, _, last = map(str.strip, kind.lower().rpartition("|"))
    return rest if last == "none" and rest.partition("[")[0] in _TYPES else kind


def _annotation(kind: str, setting: Setting) -> Any:
    if inner := re.fullmatch(r"list\[((?:(?!\]\s*\|).)+)\]", kind, re.IGNORECASE):
        return list[_annotation(inner[1].strip(), setting)]  # type: ignore[misc]
    if "|" in kind:
        choices = tuple(choice.strip().strip("'\"") for choice in kind.split("|"))
        if all(choice.partition("[")[0] in (*_TYPES, "None") for choice in choices) or not all(choices):
            raise setting.error(f"{kind!r} is not a type. Give one type, or a choice of words such as `low | high`.")
        if sorted(map(str.lower, choices)) == ["false", "true"]:
            return bool
        if all(re.fullmatch(r"0|-?[1-9][0-9]*", choice) for choice in choices):
            return Literal[tuple(map(int, choices))]
        return Literal[choices]
    if kind.lower() not in _TYPES:
        hint = " Write the type, a comma, then the description." if " " in kind else suggestion(kind.lower(), _TYPES)
        raise setting.error(f"{kind!r} is not a type.{hint}")
    return _TYPES[kind.lower()]


@lru_cache(maxsize=256)  # so that a file which is loaded twice gives one class
def _model(title: str, fields: tuple[_Field, ...]) -> type[BaseModel]:
    definitions: dict[str, Any] = {}
    for field in fields:
        attribute = re.sub(r"\W", "_", field.name).lstrip("_")
        while not attribute or hasattr(BaseModel, attribute) or attribute in definitions:
            attribute = f"{attribute or 'field'}_"
        details = Field(
            None if field.optional else ...,
            description=field.description,
            alias=None if attribute == field.name else field.name,
        )
        definitions[attribute] = (field.annotation | None if field.optional else field.annotation, details)
    # The journal finds a class by its module and name, so classes with different fields must differ in those.
    shape = zlib.crc32(repr([(field.name, field.annotation) for field in fields]).encode())
    config = ConfigDict(populate_by_name=True, protected_namespaces=())
    model = create_model(title, __config__=config, __module__=f"{__name__}_{shape:08x}", **definitions)
    remember(model)
    return model
