"""Cases in JSONL, JSON, YAML and CSV files."""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from retinue.core.errors import ConfigError, suggestion
from retinue.evals.case_files.fields import KEYS
from retinue.evals.case_files.from_csv import csv_rows
from retinue.evals.case_files.from_json import json_rows
from retinue.evals.case_files.from_yaml import as_yaml, yaml_rows
from retinue.evals.cases import FIELDS, Case, UniqueIds
from retinue.textfiles.decoding import read_text
from retinue.textfiles.settings import folded

_MOST_FAULTS = 20


def read_cases(path: str | os.PathLike[str]) -> list[Case]:
    """The cases in a .jsonl, .json, .yaml or .csv file. Raises ConfigError, with the line of each wrong one."""
    path = Path(path)
    if not (cases := _parse(path, _text_of(path))):
        raise ConfigError(f"{path}: there are no cases in it.")
    return cases


def add_cases(path: str | os.PathLike[str], cases: Iterable[Case]) -> list[Case]:
    """Append cases to a .jsonl or .yaml file, which need not exist. Returns those whose ids it did not have."""
    path = Path(path)
    if _reader_for(path) not in (json_rows, yaml_rows) or path.suffix.lower() == ".json":
        raise ConfigError(f"{path}: cases can be added only to a .jsonl or a .yaml file.")
    text = _text_of(path) if path.exists() else ""
    old = _parse(path, text)
    known = {case.id for case in old}
    if not (new := [case for case in cases if case.id not in known]):
        return []
    if any(callable(case.approve) for case in new):
        raise ConfigError("A case whose approve= is a function cannot be written to a file.")
    if _reader_for(path) is json_rows:
        more = "".join(json.dumps(case.to_dict(), ensure_ascii=False) + "\n" for case in new)
    else:
        indent = re.search(r"(?m)^( *)- ", text)
        more = re.sub(r"(?m)^(?=.)", indent[1] if indent else "", "\n".join(map(as_yaml, new)))
    whole = (text.rstrip("\n") + ("\n" if _reader_for(path) is json_rows else "\n\n") if text.strip() else "") + more
    try:
        intact = _parse(path, whole) == old + _parse(path, more)
    except ConfigError:
        intact = False
    if not intact:
        raise ConfigError(f"{path}: cases cannot be added at its end. Write it as a plain list, or use another file.")
    _replace(path, whole)
    return new


def _replace(path: Path, text: str) -> None:
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{os.getpid()}")
    try:
        draft.write_bytes(text.encode(errors="backslashreplace"))
        with contextlib.suppress(FileNotFoundError):
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        raise ConfigError(f"Cannot write {path}: {error.strerror}.") from None


def _text_of(path: Path) -> str:
    _reader_for(path)
    return re.sub(r"\r+\n|\r", "\n", read_text(path))


def _reader_for(path: Path) -> Any:
    match path.suffix.lower():
        case ".jsonl" | ".ndjson" | ".json":
            return json_rows
        case ".yaml" | ".yml":
            return yaml_rows
        case ".csv" | ".tsv":
            return csv_rows
    raise ConfigError(f"{path}: a file of cases ends in .jsonl, .json, .yaml, .csv or .tsv.")


def _parse(path: Path, text: str) -> list[Case]:
    cases, faults, unique = list[Case](), list[str](), UniqueIds()
    for line, row in _reader_for(path)(text):
        try:
            if isinstance(row, ConfigError):
                raise row
            cases.append(unique(Case(**_fields(row), _place=f"{path}:{line}")))
        except ConfigError as error:
            faults.append(f"{path}:{line}: {error}")
        except RecursionError:
            faults.append(f"{path}:{line}: this case is nested too deeply.")
    if more := faults[_MOST_FAULTS:]:
        faults[_MOST_FAULTS:] = [f"{path}: and {len(more)} more."]
    if faults:
        raise ConfigError("\n".join(faults))
    return cases


def _fields(row: object) -> dict[str, Any]:
    if not isinstance(row, Mapping):
        raise ConfigError(f"a case has keys, such as input and expected, but this is {row!r:.60}.")
    found: dict[str, Any] = {}
    for key, value in row.items():
        if (name := KEYS.get(folded(key))) is None:
            raise ConfigError(f"a case has no key {key!r}.{suggestion(key.lower(), FIELDS)}")
        if name in found:
            raise ConfigError(f"{name} is given twice.")
        found[name] = value
    return found
