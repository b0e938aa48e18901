"""The names that a pattern gives to its steps."""

import re

from retinue.core.errors import ConfigError

_NAME = r"~?[\w.:-]+"


class StepNames:
    """Two steps with one name would get each other's results on a resume, so each name is given out once."""

    __slots__ = ("_owner", "_used")

    def __init__(self, owner: str) -> None:
        self._owner = owner
        self._used: set[str] = set()

    def claim(self, name: str) -> str:
        if not (isinstance(name, str) and (name.isalnum() or re.fullmatch(_NAME, name))):
            raise ConfigError(f"{self._owner}: step={name!r} must be made of letters, digits and the signs _ . : -")
        if name in self._used:
            raise ConfigError(f"{self._owner} names two steps {name!r}. Give each its own name, or leave step= out.")
        self._used.add(name)
        return name
