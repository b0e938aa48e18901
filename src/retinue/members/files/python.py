"""What `file.py:name` stands for."""

import re
from types import ModuleType

from retinue.members.files.importing import attribute, import_file
from retinue.textfiles.settings import Setting

_REFERENCE = re.compile(r"(.+\.py)(?:\s*::?\s*(\w+(?:\.\w+)*)(?:\(\))?)?")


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
        return attribute(module, file, name, names)
