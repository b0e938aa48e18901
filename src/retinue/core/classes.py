"""The label under which a class is stored, and the class that a label stands for. Nothing is imported by name.

A label is `module:name#checksum`. Several classes can have one name, as when a function makes them, so the checksum of
their fields tells them apart. Those with the same fields too are numbered in the order of their definition: `.1`, `.2`.
The first release stored `module:name` alone, which is still the label of a class that has no fields, such as a date.
"""

import dataclasses
import enum
import itertools
import re
import sys
import typing
import weakref
import zlib
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec

_SCALAR_MODULES = (
    *("datetime", "decimal", "uuid", "pathlib", "pathlib._local", "fractions", "ipaddress"),
    "pydantic.networks",
)
_LABEL = r"(?s)([^:]*):(.*?)(?:#([0-9a-f]{8})(?:\.\d+)?)?"
_VARIES_BY_PROCESS = r" at 0x\w+|(?:\w+\.)+(?=[^\W\d])"  # addresses, and modules, which may be `__main__`

_labels: weakref.WeakKeyDictionary[type, str] = weakref.WeakKeyDictionary()
_classes: weakref.WeakValueDictionary[str, type] = weakref.WeakValueDictionary()
_numbers: defaultdict[str, Iterator[int]] = defaultdict(itertools.count)


class UnknownClass(LookupError):
    """A stored value's class is not loaded in this process."""


def is_storable(kind: type) -> bool:
    return (
        hasattr(kind, "__pydantic_serializer__")
        or dataclasses.is_dataclass(kind)
        or issubclass(kind, enum.Enum | msgspec.Struct)
        or (issubclass(kind, tuple) and hasattr(kind, "_fields"))
        or kind.__module__ in _SCALAR_MODULES
    )


def remember(kind: type) -> str:
    """The class's label. From now on the class can be found by it."""
    if kind not in _labels:
        siblings: list[type] = type.__subclasses__(kind.__base__) if kind.__base__ else [kind]
        for twin in siblings:
            if twin.__qualname__ == kind.__qualname__ and twin.__module__ == kind.__module__ and twin not in _labels:
                label = f"{twin.__module__}:{twin.__qualname__}"
                if fields := _fields(twin):
                    label += f"#{zlib.crc32(re.sub(_VARIES_BY_PROCESS, '', repr(fields)).encode()):08x}"
                    label += f".{number}" if (number := next(_numbers[label])) else ""
                _classes[label] = twin
                _labels[twin] = label
    return _labels[kind]


def is_unchanged(kind: type, label: str) -> bool:
    """Whether the class has the fields that it had when the label was stored."""
    own = remember(kind)
    return "#" in label and (label == own or _parts(label)[2] == _parts(own)[2])


def find_class(label: str, data: Any, declared: Any = None) -> type:
    """The class of a stored value. Where several would do, one that the type `declared` names is preferred."""
    exact = _classes.get(label) if "#" in label else None
    if exact and (declared is None or declared is exact):
        return exact
    module, name, checksum = _parts(label)
    wanted = [kind for kind in _named_in(declared) if kind.__qualname__ == name and is_storable(kind)]
    # A script is `__main__` when it is run and has its own name when it is imported.
    public = [kind for home in (module, "__main__") if (kind := _attribute(home, name))][:1]
    if not checksum and public and not wanted and (not _fields(public[0]) or _keys_fit(public[0], data)):
        return public[0]
    for search in (_labels.keys, lambda: _subclasses(object)):  # the second is slow, and seldom needed
        named = [*wanted, *public, *_namesakes(module, name, list(search()))]
        if unchanged := [kind for kind in named if is_unchanged(kind, label)]:
            best = [kind for kind in unchanged if kind in wanted] or unchanged
            return next((kind for kind in best if remember(kind).endswith(label.rpartition("#")[2])), best[0])
        # The class has changed, or the label has no checksum. Its name alone could be any other class's.
        fitting = [kind for kind in named if _keys_fit(kind, data)]
        if fitting and (fitting[0] in (*wanted, *public) or not checksum):
            return fitting[0]
    related = [kind for kind in public if not isinstance(data, dict) or keys_of(kind) & data.keys()]
    by_name = [] if checksum else [kind for kind in named if kind in public or kind.__module__ == module]
    if found := [*fitting, *wanted, *related, *by_name]:
        return found[0]
    raise UnknownClass(f"the class {name} of {module} is not loaded")


def _namesakes(module: str, name: str, kinds: list[type]) -> list[type]:
    """The newest first. One in another module counts, as the class may have moved, if this process has used it."""
    found = [kind for kind in reversed(kinds) if kind.__qualname__ == name and is_storable(kind)]
    elsewhere = [kind for kind in found if kind.__module__ != module and (kind in _labels or module == "__main__")]
    return [*(kind for kind in found if kind.__module__ == module), *elsewhere]


def _parts(label: str) -> tuple[str, ...]:
    found = re.fullmatch(_LABEL, label)
    return found.groups("") if found else ("", label, "")


def _attribute(module: str, name: str) -> type | None:
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, part, None)
    return found if isinstance(found, type) and is_storable(found) else None


def _named_in(annotation: Any) -> Iterator[type]:
    if isinstance(annotation, type):
        yield annotation
    for part in typing.get_args(annotation):
        yield from _named_in(part)


def _subclasses(base: type) -> Iterator[type]:
    child: type
    for child in type.__subclasses__(base):
        if child.__base__ is base:  # so that each comes once
            yield child
            yield from _subclasses(child)


def _fields(kind: Any) -> dict[str, Any]:
    if issubclass(kind, enum.Enum):
        return {name: member.value for name, member in kind.__members__.items()}
    if hasattr(kind, "__pydantic_fields_set__"):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    if dataclasses.is_dataclass(kind):
        return {field.name: field.type for field in dataclasses.fields(kind)}
    names = getattr(kind, "__struct_fields__", None) or (
        getattr(kind, "_fields", ()) if issubclass(kind, tuple) else ()
    )
    return {name: getattr(kind, "__annotations__", {}).get(name) for name in names}


def keys_of(kind: Any) -> set[str]:
    """The keys that the JSON of an instance may have."""
    described = {**getattr(kind, "__pydantic_fields__", {}), **getattr(kind, "model_computed_fields", {})}
    aliases = [getattr(field, "serialization_alias", None) or field.alias for field in described.values()]
    return {*_fields(kind), *described, *filter(None, aliases), *getattr(kind, "__struct_encode_fields__", ())}


def _keys_fit(kind: type, data: Any) -> bool:
    """Whether the class has a place for everything in the data."""
    if issubclass(kind, enum.Enum):
        return any(member.value == data for member in kind)
    return not isinstance(data, dict) or data.keys() <= keys_of(kind)
