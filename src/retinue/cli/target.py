"""Finds the member that a TARGET names."""

import contextlib
import importlib
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from retinue.cli.output import stdout_kept_clean
from retinue.core.errors import ConfigError, suggestion
from retinue.members.files import load
from retinue.members.files.importing import attribute, import_file, unloadable

if TYPE_CHECKING:
    from retinue.member import Member

_FORMS = "A target is file.py:name, module:name or an agent file."


def load_target(text: str) -> "Member[Any]":
    """The member at `file.py:name`, `module:name` or in an agent file. `:name` may be left out if there is one root."""
    # stdout is for results, whatever the user's file prints.
    with stdout_kept_clean(), contextlib.redirect_stdout(sys.stderr):
        return _load(text)


def load_attribute(source: str, name: str) -> object:
    """What `file.py:name` or `module:name` stands for."""
    path = Path(os.path.expanduser(source))
    module = import_file(_existing(path)) if path.suffix == ".py" else _import_module(source)
    return attribute(module, source, name, [key for key, value in vars(module).items() if callable(value)])


def _load(text: str) -> "Member[Any]":
    source, _, name = text.rpartition(":") if ":" in text and not os.path.exists(text) else (text, "", "")
    path = Path(os.path.expanduser(source))
    if path.suffix == ".py":
        return _pick(import_file(_existing(path)), source, name)
    if not name and (path.is_file() or path.suffix in (".md", ".yaml", ".yml") or _holds_agent_files(path)):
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


def _import_module(name: str) -> ModuleType:
    sys.path.insert(0, os.getcwd())
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise ConfigError(f"There is no file or module {name!r}. {_FORMS}") from None
        raise unloadable(name, error) from error


def _pick(module: ModuleType, source: str, name: str) -> "Member[Any]":
    from retinue.member import Member

    members = {key: value for key, value in vars(module).items() if isinstance(value, Member)}
    if not name:
        inner = {id(child) for member in members.values() for child in member.members}
        roots = {id(member): key for key, member in members.items() if id(member) not in inner}
        if not roots:
            raise ConfigError(f"{source} defines no agent, team or workflow at its top level.")
        if len(roots) > 1:
            raise ConfigError(f"Say which member to run: {', '.join(f'{source}:{key}' for key in roots.values())}.")
        (name,) = roots.values()
    found = attribute(module, source, name, members)
    if not isinstance(found, Member):
        hint = f" Its members are: {', '.join(members)}." if members else ""
        raise ConfigError(f"{source}:{name} is a {type(found).__name__}, not an agent, team or workflow.{hint}")
    return found
