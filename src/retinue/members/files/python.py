"""What `file.py:name` stands for."""

import importlib.util
import re
import sys
import threading
import traceback
import zlib
from pathlib import Path
from types import ModuleType

from retinue.core.errors import ConfigError, suggestion
from retinue.members.files.settings import Setting

_REFERENCE = re.compile(r"(.+\.py)(?:\s*::?\s*(\w+)(?:\(\))?)?")
_importing = threading.RLock()


def is_reference(setting: Setting) -> bool:
    return _match(setting) is not None


def _match(setting: Setting) -> re.Match[str] | None:
    if setting.is_mapping and len(entries := setting.entries()) == 1:  # YAML's reading of "file.py: name"
        ((file, name),) = entries.items()
        return _REFERENCE.fullmatch(f"{file}:{name.text()}") if name.is_text else None
    return _REFERENCE.fullmatch(setting.text()) if setting.is_text else None


def referent(setting: Setting) -> object:
    reference = _match(setting)
    if reference is None:
        raise setting.error(f"{setting.key} must be written as file.py:name.")
    file, name = reference.groups()
    with setting.blamed():
        module = import_file(setting.file(file))
    names = [key for key, value in vars(module).items() if key[0] != "_" and not isinstance(value, ModuleType)]
    if name is None:
        raise setting.error(f"say what to take from {file}, as in {file}:{names[-1] if names else 'name'}.")
    if not hasattr(module, name):
        raise setting.error(f"{file} has no {name!r}.{suggestion(name, names)}")
    return getattr(module, name)


def import_file(path: Path) -> ModuleType:
    """Import a file once. It may import its neighbours."""
    path = path.resolve()
    # Two teams may each have a tools.py, so the plain name is left for whoever imports it the usual way.
    name = f"_retinue_{zlib.crc32(bytes(path)):08x}_{path.stem.replace('.', '_')}"
    with _importing:
        for known in (path.stem, name, "__main__"):
            if (file := getattr(sys.modules.get(known), "__file__", None)) and Path(file).resolve() == path:
                return sys.modules[known]
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec is not None and spec.loader is not None  # true of any name that ends in .py
        module = sys.modules[name] = importlib.util.module_from_spec(spec)
        sys.path.insert(0, str(path.parent))
        try:
            spec.loader.exec_module(module)
        except (Exception, SystemExit) as error:
            del sys.modules[name]
            lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
            where = f"{path.name}, line {lines[-1]}" if lines else path.name
            raise ConfigError(f"cannot import {where}: {type(error).__name__}: {error}") from error
        finally:
            sys.path.remove(str(path.parent))
        return module
