"""A value in the front matter that knows its place. Its key decides its type, never YAML: `name: no` is "no"."""

import logging
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import yaml

from retinue.core.errors import ConfigError, suggestion

logger = logging.getLogger("retinue.files")

T = TypeVar("T")
R = TypeVar("R")

_FLAGS = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_MAX_DEPTH = 10


class LocatedError(ConfigError):
    """Its message already names a file and a line. Its `args` are one message for each fault."""

    def __str__(self) -> str:
        return "\n".join(self.args)


class Faults:
    """Collects a file's mistakes, so that they can all be mended in one go."""

    def __init__(self) -> None:
        self.messages: list[str] = []
        self._cause: BaseException | None = None  # such as what an imported file raised, for --traceback

    def add(self, error: ConfigError) -> None:
        self.messages += error.args if isinstance(error, LocatedError) else [str(error)]

    @contextmanager
    def caught(self) -> Iterator[None]:
        try:
            yield
        except ConfigError as error:
            self.add(error)
            self._cause = self._cause or error.__cause__

    def check(self) -> None:
        """Raise them, if there are any, by file and line."""
        if self.messages:
            error = LocatedError()
            error.args = tuple(sorted(dict.fromkeys(self.messages), key=_place))
            raise error from self._cause


def _place(message: str) -> tuple[str, int]:
    found = re.match(r"(.+?):(\d+): ", message)
    return (found[1], int(found[2])) if found else (message, 0)


def each(read: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Read every item, and only then raise the faults of all of them."""
    faults, found = Faults(), []
    for item in items:
        with faults.caught():
            found.append(read(item))
    faults.check()
    return found


def folded(word: str) -> str:
    """The same for read_only, Read-Only, readOnly and "read only"."""
    return re.sub(r"[\s_-]", "", word).casefold()


@dataclass(frozen=True)
class Setting:
    path: Path
    key: str
    node: yaml.Node | None
    line: int

    def error(self, problem: str) -> ConfigError:
        return LocatedError(f"{self.path}:{self.line}: {problem}")

    def warn(self, problem: str) -> None:
        logger.warning("%s:%d: %s", self.path, self.line, problem)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Give this place to any ConfigError that has none."""
        try:
            yield
        except LocatedError:
            raise
        except ConfigError as error:
            raise self.error(str(error)) from error

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.node, yaml.MappingNode)

    @property
    def is_text(self) -> bool:
        return isinstance(self.node, yaml.ScalarNode)

    @property
    def is_empty(self) -> bool:
        node = self.node
        if isinstance(node, yaml.ScalarNode):
            return not node.value or (not node.style and node.value.lower() in ("~", "null"))
        return node is None

    def text(self) -> str:
        if self.node is None or not self.is_text:
            raise self.error(f"{self.key} takes one value, not a {'mapping' if self.is_mapping else 'list'}.")
        return str(self.node.value).strip()

    def flag(self) -> bool:
        if self.text().lower() not in _FLAGS:
            raise self.error(f"{self.key} must be true or false, not {self.text()!r}.")
        return _FLAGS[self.text().lower()]

    @property
    def is_flag(self) -> bool:
        return self.is_text and self.text().lower() in _FLAGS

    def number(self) -> float:
        text = self.text()
        if re.fullmatch(r"[1-9]\d{0,2}([, ]\d{3})+", text):
            text = re.sub("[, ]", "", text)
        try:
            if math.isfinite(number := float(text)):
                return int(number) if number.is_integer() else number
        except ValueError:
            pass
        raise self.error(f"{self.key} must be a plain number, such as 20 or 0.5, not {text!r}.")

    def whole_number(self) -> int:
        if not isinstance(number := self.number(), int) or re.fullmatch(r"\d+\.\d{3}", self.text()):
            raise self.error(f"{self.key} must be a whole number, in digits only, not {self.text()!r}.")
        return number

    def choice(self, choices: Collection[str], what: str = "") -> str:
        return self._among(self.text(), choices, f"is not {what or 'a value of ' + self.key}")

    def _among(self, word: str, choices: Collection[str], problem: str, advice: str = "") -> str:
        for choice in choices:
            if folded(choice) == folded(word):
                return choice
        raise self.error(f"{word!r} {problem}.{f' {advice}' if advice else suggestion(word.lower(), choices)}")

    def items(self) -> list["Setting"]:
        """The items of a list, or of text with commas. `Agent(a, b)` is one item."""
        if isinstance(self.node, yaml.SequenceNode):
            found = [Setting(self.path, self.key, node, node.start_mark.line + 1) for node in self.node.value]
        elif self.is_text and not self.is_empty:
            found = [self.part(word) for word in re.split(r"[,;\n\uff0c](?![^()]{0,200}\))", self.text())]
        else:
            found = [self]
        return [item for item in found if not item.is_empty]

    def part(self, text: str) -> "Setting":
        return Setting(self.path, self.key, yaml.ScalarNode("", text.strip()), self.line)

    def pairs(self) -> list["Setting"]:
        """A mapping's values, each with its key as written."""
        if self.is_empty:
            return []
        if not isinstance(self.node, yaml.MappingNode):
            raise self.error(f"{self.key} must be lines of `key: value`.")
        keys = [(Setting(self.path, "a key", key, key.start_mark.line + 1), node) for key, node in self.node.value]
        return [Setting(self.path, key.text(), node, key.line) for key, node in keys]

    def entries(
        self,
        known: Collection[str] | None = None,
        *,
        faults: Faults | None = None,
        advice: Callable[[str], str] = lambda key: "",
    ) -> dict[str, "Setting"]:
        """A mapping's values. `known` lists the keys that it may have, which are then matched in any spelling.

        Given `faults`, a wrong key goes there and the rest are returned. `advice` may say what to write in its place.
        """
        found: dict[str, Setting] = {}
        wrong = faults or Faults()
        for entry in self.pairs():
            with wrong.caught():
                key = entry.key
                if known is not None:
                    key = entry._among(key, known, f"is not a key of {self.key}", advice(key))
                if key in found and found[key].plain() != entry.plain():
                    raise entry.error(f"{key} is already set on line {found[key].line}. Keep one of the two.")
                found[key] = replace(entry, key=key)
        if faults is None:
            wrong.check()
        return found

    def options(self, readers: Mapping[str, Callable[["Setting"], Any]]) -> dict[str, Any]:
        """A mapping as keyword arguments. `readers` has a function for each key, such as `Setting.flag`."""
        faults, found = Faults(), {}
        for key, entry in self.entries(readers, faults=faults).items():
            with faults.caught(), entry.blamed():
                found[key] = readers[key](entry)
        faults.check()
        return found

    def plain(self, depth: int = 0) -> Any:
        """As dicts, lists and text."""
        if depth > _MAX_DEPTH:
            raise self.error(f"{self.key} contains itself, or is nested too deeply.")
        if isinstance(self.node, yaml.MappingNode):
            pairs = [(self._inner(key).text(), self._inner(node).plain(depth + 1)) for key, node in self.node.value]
            if len(dict(pairs)) < len(pairs):
                raise self.error(f"{self.key} has the same key twice. Keep one of the two.")
            return dict(pairs)
        if isinstance(self.node, yaml.SequenceNode):
            return [self._inner(node).plain(depth + 1) for node in self.node.value]
        return self.node and self.node.value

    def _inner(self, node: yaml.Node) -> "Setting":
        return Setting(self.path, self.key, node, node.start_mark.line + 1)

    def beside(self, name: str) -> Path:
        """A path that this setting names, from the folder of its own file."""
        return self.path.parent / os.path.expanduser(name.replace("\\", "/"))

    def file(self, name: str, *suffixes: str) -> Path:
        path = self.beside(name)
        for candidate in (path, *(Path(f"{path}{suffix}") for suffix in suffixes)):
            if candidate.is_file():
                return candidate
        kind = path.suffix or "".join(suffixes[:1])
        near = sorted(other.name for other in path.parent.glob(f"*{kind}") if other != self.path)[:20]
        raise self.error(f"there is no file {str(path)!r}.{suggestion(path.name, near)}")
