"""Imports the user's Python files, for `file.py:name` on the command line and in an agent file.

A file gets the name that its neighbours would import it by, so that it is loaded once and the journal finds its
classes. Where that name belongs to another module, as when two teams each have a tools.py, it gets an alias.
"""

import importlib
import importlib.util
import os
import sys
import threading
import traceback
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from retinue.core.errors import ConfigError, RetinueError, suggestion

_LIBRARIES = (f"{Path(__file__).parents[2]}{os.sep}", os.path.dirname(os.__file__) + os.sep, "<")
_importing = threading.RLock()


def import_file(path: Path) -> ModuleType:
    """Import a file once. It may import its neighbours, and its package's modules."""
    file = path.resolve()
    root, name = _usual_name(file)
    with _importing:
        for known in (name, file.stem, _alias(file), "__main__"):
            if _file_of(sys.modules.get(known)) == file:
                return sys.modules[known]
        importlib.invalidate_caches()
        try:
            is_free = "." not in file.stem and _is_free(name, root)
            with _searched_first(root, file.parent), _own_neighbours(file.parent):
                if is_free and _file_of(module := importlib.import_module(name)) == file:
                    return module
                return _import_as(_alias(file), file)
        except (Exception, SystemExit) as error:
            raise unloadable(str(path), error) from error


def attribute(module: ModuleType, source: str, name: str, likely: Iterable[str]) -> object:
    """What `source:name` stands for. The name may have dots."""
    found: object = module
    for part in name.split("."):
        if not hasattr(found, part):
            raise ConfigError(f"{source} has no {name!r}.{suggestion(name, likely)}")
        found = getattr(found, part)
    return found


def unloadable(source: str, error: BaseException) -> ConfigError:
    """Names the last line of the user's own code that ran."""
    frames = traceback.extract_tb(error.__traceback__)
    places = [(frame.filename, frame.lineno) for frame in frames if _is_users(frame.filename)]
    cause = str(error) if isinstance(error, RetinueError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and error.filename:
        places, cause = [(error.filename, error.lineno)], f"{type(error).__name__}: {error.msg}"
    elif isinstance(error, SystemExit):
        cause = 'it exits when imported. Put its script under `if __name__ == "__main__":`.'
    where = f" ({os.path.basename(places[-1][0])}, line {places[-1][1]})" if places else ""
    return ConfigError(f"Cannot load {source}{where}: {cause}")


def _is_users(file: str) -> bool:
    return not file.startswith(_LIBRARIES) and "site-packages" not in file and "dist-packages" not in file


def _usual_name(file: Path) -> tuple[Path, str]:
    """The folder that the file is imported from, and its dotted name there."""
    root, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (root / "__init__.py").exists() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    return root, ".".join(parts)


def _alias(file: Path) -> str:
    return f"_retinue_{zlib.crc32(bytes(file)):08x}_{file.stem.replace('.', '_')}"


def _file_of(module: object) -> Path | None:
    file = getattr(module, "__file__", None)
    return Path(file).resolve() if isinstance(file, str) else None


def _is_free(name: str, root: Path) -> bool:
    """Whether the name can be taken without hiding a module that the program has, or may yet import."""
    top, dot, _ = name.partition(".")
    if top in sys.modules:
        return bool(dot) and _file_of(sys.modules[top]) == root / top / "__init__.py"
    if dot or not top:
        return bool(top)  # a package's modules need its name for their relative imports
    spec = importlib.util.find_spec(top)
    if spec is None or spec.origin is None:
        return True
    return Path(spec.origin).resolve() in (root / f"{top}.py", root / top / "__init__.py")


@contextmanager
def _searched_first(*folders: Path) -> Iterator[None]:
    """Afterwards they are searched last, for the imports that a tool makes when it is called."""
    entries = list(dict.fromkeys(map(str, folders)))
    sys.path[:0] = entries
    try:
        yield
    finally:
        for entry in entries:
            if entry in sys.path:
                sys.path.remove(entry)
            if entry not in sys.path:
                sys.path.append(entry)


@contextmanager
def _own_neighbours(folder: Path) -> Iterator[None]:
    """`import helpers` means this folder's helpers.py, even if another team's has been imported."""
    displaced: dict[Path, ModuleType] = {}
    for file in folder.glob("[!_]*.py"):
        holder = _file_of(sys.modules.get(file.stem))
        if holder is not None and holder != file.resolve() and _is_users(str(holder)):
            displaced[file] = sys.modules.pop(file.stem)
            if _alias(file) in sys.modules:
                sys.modules[file.stem] = sys.modules[_alias(file)]
    try:
        yield
    finally:
        for file, other in displaced.items():
            if file.stem in sys.modules:
                sys.modules.setdefault(_alias(file), sys.modules[file.stem])
            sys.modules[file.stem] = other


def _import_as(name: str, file: Path) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None  # true of any name that ends in .py
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module
