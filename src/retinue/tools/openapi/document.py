"""Reads an OpenAPI document, and follows its references. Nothing is fetched from the network."""

import gzip
import os
import posixpath
import re
import zlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from retinue.core.errors import ConfigError
from retinue.core.jsonio import loads
from retinue.textfiles.decoding import encoding_of

Source = str | os.PathLike[str] | Mapping[str, Any]

MAX_BYTES = 64 * 2**20
MAX_VALUES = 3_000_000  # YAML's aliases let a few lines stand for billions
MAX_DEPTH = 200

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:|//")


class Unusable(Exception):
    """Why an operation cannot become a tool."""


class Document:
    def __init__(self, source: Source) -> None:
        """Raises ConfigError."""
        self._path: Path | None = None
        where = "The OpenAPI document"
        try:
            if isinstance(source, Mapping):
                root = _copied(source, "")
            elif isinstance(source, str) and ("\n" in source or source.lstrip().startswith("{")):
                root = _copied(_parsed(source), "")
            elif isinstance(source, str) and re.match("https?://", source):
                raise Unusable("it is a URL, and nothing is fetched. Save the document, and give its path")
            elif isinstance(source, str | os.PathLike):
                self._path, where = Path(os.path.expanduser(source)).resolve(), f"{where} {os.fspath(source)}"
                root = _copied(_parsed(_text_of(self._path)), "")
            else:
                raise Unusable(f"it is a {type(source).__name__}. Give a path, a dict, or the document's text")
            if isinstance(root, dict) and "swagger" in root:
                raise Unusable("it is Swagger 2.0. Convert it to OpenAPI 3.0 or 3.1")
            if not isinstance(root, dict) or not str(root.get("openapi")).startswith("3"):
                raise Unusable("it has no line such as `openapi: 3.1.0`")
            if not isinstance(root.get("paths"), dict):
                raise Unusable("it has no `paths`")
        except Unusable as error:
            raise ConfigError(f"{where} cannot be used: {error}.") from None
        self.root: dict[str, Any] = root
        self._files = {"": root, **({self._path.name: root} if self._path else {})}

    def resolve(self, node: Any) -> dict[str, Any]:
        """The object itself, or the one that it refers to. Raises Unusable."""
        followed = []
        while isinstance(node, dict) and "$ref" in node:
            if (reference := node["$ref"]) in followed:
                raise Unusable(f"the reference {reference} leads back to itself")
            followed.append(reference)
            target = self.find(reference)
            beside = {key: value for key, value in node.items() if key != "$ref"}
            node = {**target, **beside} if isinstance(target, dict) else target
        if not isinstance(node, dict):
            raise Unusable(f"it has {str(node)[:40]!r} where an object belongs")
        return node

    def find(self, reference: object) -> Any:
        """Raises Unusable."""
        if not isinstance(reference, str) or _URL.match(reference):
            raise Unusable(f"it refers to {reference}, and nothing is fetched")
        file, _, pointer = reference.partition("#")
        node = self._file(unquote(file))
        try:
            first, *names = unquote(pointer).split("/")
            if first:
                raise KeyError(first)
            for name in names:
                node = node[int(name) if isinstance(node, list) else name.replace("~1", "/").replace("~0", "~")]
        except (LookupError, ValueError, TypeError):
            raise Unusable(f"it refers to {reference}, which does not exist") from None
        return node

    def _file(self, name: str) -> Any:
        if name not in self._files:
            if self._path is None:
                raise Unusable(f"it refers to the file {name}, but the document was not given as a path")
            if not (path := (self._path.parent / name).resolve()).is_relative_to(self._path.parent):
                raise Unusable(f"it refers to {name}, which is outside the document's folder")
            try:
                self._files[name] = _copied(_parsed(_text_of(path)), name)
            except Unusable as error:
                raise Unusable(f"it refers to {name}, and {error}") from None
        return self._files[name]


def _text_of(path: Path) -> str:
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise Unusable(f"it is over {MAX_BYTES >> 20} MB")
        return data.decode(encoding_of(data) or "utf-8")
    except (OSError, EOFError, zlib.error, UnicodeDecodeError) as error:
        raise Unusable(f"it cannot be read ({getattr(error, 'strerror', None) or error})") from None


def _parsed(text: str) -> Any:
    import yaml

    text = text.lstrip("\ufeff")
    try:
        if text.lstrip().startswith("{"):
            return loads(text)
        depth = 0
        for event in yaml.parse(text, _yaml_loader()):  # first, as libyaml's loader recurses without a limit
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_DEPTH:
                raise Unusable("it is nested too deeply")
        return yaml.load(text, _yaml_loader())
    except (ValueError, yaml.YAMLError) as error:
        raise Unusable(f"it is not JSON or YAML ({' '.join(str(error).split())})") from None
    except RecursionError:
        raise Unusable("it is nested too deeply") from None


@cache
def _yaml_loader() -> Any:
    """OpenAPI's YAML is version 1.2. PyYAML's is 1.1, in which `NO` is false, `12:30` is 750 and a date is not text."""
    import yaml

    base = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
    loader: Any = type("Loader", (base,), {"yaml_implicit_resolvers": {}})
    for tag, pattern in {
        "null": "~|null|Null|NULL|",
        "bool": "true|True|TRUE|false|False|FALSE",
        "int": "-?(?:0|[1-9][0-9]*)",
        "float": r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?",
        "merge": "<<",
    }.items():
        loader.add_implicit_resolver(f"tag:yaml.org,2002:{tag}", re.compile(f"(?:{pattern})$"), None)
    return loader


def _copied(root: Any, file: str) -> Any:
    """A copy whose keys are text, and whose references are all relative to the main file."""
    left = MAX_VALUES

    def copy(node: Any, depth: int) -> Any:
        nonlocal left
        if not isinstance(node, dict | list | tuple | Mapping):
            return node
        if (left := left - len(node)) < 0 or depth > MAX_DEPTH:
            raise Unusable(f"it has over {MAX_VALUES:,} values, or over {MAX_DEPTH} levels of them")
        if not isinstance(node, Mapping):
            return [copy(item, depth + 1) for item in node]
        result = {str(key): item if type(item) is str else copy(item, depth + 1) for key, item in node.items()}
        if file and isinstance(reference := result.get("$ref"), str) and not _URL.match(reference):
            other, _, pointer = reference.partition("#")
            home = posixpath.normpath(posixpath.join(posixpath.dirname(file), other)) if other else file
            result["$ref"] = f"{home}#{pointer}"
        return result

    return copy(root, 0)
