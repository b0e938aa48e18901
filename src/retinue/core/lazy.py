"""A package's names, imported on first use, so that a program pays only for what it touches."""

import importlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any


def lazy_exports(
    package: dict[str, Any], homes: Mapping[str, str], modules: Iterable[str] = ()
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A module's `__getattr__` and `__dir__`. `homes` gives each module's names, with spaces between them."""
    home_of = {name: home for home, names in homes.items() for name in names.split()}

    def find(name: str) -> Any:
        if name in modules:
            return importlib.import_module(f"{package['__name__']}.{name}")
        if name not in home_of:
            raise AttributeError(f"module {package['__name__']!r} has no attribute {name!r}")
        value = package[name] = getattr(importlib.import_module(home_of[name]), name)
        return value

    return find, lambda: sorted([*package["__all__"], *modules])
