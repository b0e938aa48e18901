"""Finds the member that a TARGET names."""

import contextlib
import importlib
import importlib.util
import os
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from retinue.core.errors import ConfigError, RetinueError, suggestion

if TYPE_CHECKING:
    from retinue.engine.member import Member

_FORMS = "A target is file.py:name, module:name or an agent file."


def load_target(text: str) -> "Member[Any]":
    """The member at `file.py:name`, `module:name` or in an agent file. `:name` may be left out if there is one root."""
    with contextlib.redirect_stdout(sys.stderr):  # stdout is for results, whatever the user's file prints
        return _load(text)


def _load(text: str) -> "Member[Any]":
    source, _, name = text.rpartition(":") if ":" in text and not os.path.exists(text) else (text, "", "")
    path = Path(source).expanduser()
    if path.suffix == ".py":
        return _pick(_import_file(path), source, name)
    if not name and (path.is_file() or path.suffix in (".md", ".yaml", ".yml") or _holds_agent_files(path)):
        from retinue.members.files import load

        return load(_existing(path))
    if not all(part.isidentifier() for part in source.split(".")):
        raise ConfigError(f"Cannot find {text!r}. {_FORMS}")
    return _pick(_import_module(source), source, name)


def _holds_agent_files(path: Path) -> bool:
    return path.is_dir() and not (path / "__init__.py").exists()


def _existing(path: Path) -> Path:
    if not path.exists():
        near = [str(other) for other in sorted(path.parent.glob(f"*{path.suffix}"))[:20]]
        raise ConfigError(f"There is no file {str(path)!r}.{suggestion(str(path), near)}")
    return path


def _import_file(path: Path) -> ModuleType:
    """Imports it under the name that its neighbours would use, so that it is loaded once and its classes are found."""
    file = _existing(path).resolve()
    root, parts = file.parent, [] if file.stem == "__init__" else [file.stem]
    while (root / "__init__.py").exists() and root.name.isidentifier():
        root, parts = root.parent, [root.name, *parts]
    sys.path[:0] = dict.fromkeys([str(root), str(file.parent)])
    name = ".".join(parts)
    taken = sys.modules.get(name)
    if taken is not None and getattr(taken, "__file__", None) == str(file):
        return taken
    if taken is not None or not name or "." in file.stem:
        name = f"_target_{file.stem.replace('.', '_')}"
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None and spec.loader is not None  # true of any name that ends in .py
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise _unloadable(str(path), error) from error
    return module


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ConfigError(f"There is no file or module {name!r}. {_FORMS}") from None
        raise _unloadable(name, error) from error


def _unloadable(source: str, error: BaseException) -> ConfigError:
    """Names the last line of the user's own code that ran."""
    libraries = (str(Path(__file__).parent.parent), os.path.dirname(os.__file__), "<")
    places = [
        (frame.filename, frame.lineno)
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith(libraries) and "site-packages" not in frame.filename
    ]
    cause = str(error) if isinstance(error, RetinueError) else f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and error.filename:
        places, cause = [(error.filename, error.lineno)], f"{type(error).__name__}: {error.msg}"
    elif isinstance(error, SystemExit):
        cause = 'it exits when imported. Put its script under `if __name__ == "__main__":`.'
    where = f" ({os.path.basename(places[-1][0])}, line {places[-1][1]})" if places else ""
    return ConfigError(f"Cannot load {source}{where}: {cause}")


def _pick(module: ModuleType, source: str, name: str) -> "Member[Any]":
    from retinue.engine.member import Member

    members = {key: value for key, value in vars(module).items() if isinstance(value, Member)}
    if not name:
        inner = {id(child) for member in members.values() for child in member.members}
        roots = {id(member): key for key, member in members.items() if id(member) not in inner}
        if not roots:
            raise ConfigError(f"{source} defines no agent, team or workflow at its top level.")
        if len(roots) > 1:
            raise ConfigError(f"Say which member to run: {', '.join(f'{source}:{key}' for key in roots.values())}.")
        (name,) = roots.values()
    found: object = module
    for part in name.split("."):
        if not hasattr(found, part):
            raise ConfigError(f"{source} has no {name!r}.{suggestion(name, members)}")
        found = getattr(found, part)
    if not isinstance(found, Member):
        hint = f" Its members are: {', '.join(members)}." if members else ""
        raise ConfigError(f"{source}:{name} is a {type(found).__name__}, not an agent, team or workflow.{hint}")
    return found
