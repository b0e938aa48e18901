"""Cases in JSONL, JSON, YAML and CSV files."""

import contextlib
import csv
import difflib
import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from retinue.core.errors import ConfigError, suggestion
from retinue.evals.cases import FIELDS, Case, UniqueIds
from retinue.textfiles.decoding import read_text
from retinue.textfiles.settings import folded

Row = tuple[int, Any]  # the line on which a case begins, and its fields or the error that it is

_KEYS = {folded(name): name for name in FIELDS}
_TEXT = ("input", "expected", "id", "contains", "rubric", "replies", "answers", "user", "user_id")
_TEXTS = ("contains", "replies", "answers")
_NAMES = ("calls", "never_calls", "members", "approve")
_FLAGS = {"true": True, "yes": True, "false": False, "no": False}
_SEPARATORS = ",;\t|"
_MOST_FAULTS = 20
_MOST_VALUES = 1_000_000  # in one YAML case, whose aliases can multiply it without end


def read_cases(path: str | os.PathLike[str]) -> list[Case]:
    """The cases in a .jsonl, .json, .yaml or .csv file. Raises ConfigError, with the line of each wrong one."""
    path = Path(path)
    if not (cases := _parse(path, _text_of(path))):
        raise ConfigError(f"{path}: there are no cases in it.")
    return cases


def add_cases(path: str | os.PathLike[str], cases: Iterable[Case]) -> list[Case]:
    """Append cases to a .jsonl or .yaml file, which need not exist. Returns those whose ids it did not have."""
    path = Path(path)
    if _reader_for(path) not in (_json_rows, _yaml_rows) or path.suffix.lower() == ".json":
        raise ConfigError(f"{path}: cases can be added only to a .jsonl or a .yaml file.")
    text = _text_of(path) if path.exists() else ""
    old = _parse(path, text)
    known = {case.id for case in old}
    if not (new := [case for case in cases if case.id not in known]):
        return []
    if any(callable(case.approve) for case in new):
        raise ConfigError("A case whose approve= is a function cannot be written to a file.")
    if _reader_for(path) is _json_rows:
        more = "".join(json.dumps(case.to_dict(), ensure_ascii=False) + "\n" for case in new)
    else:
        indent = re.search(r"(?m)^( *)- ", text)
        more = re.sub(r"(?m)^(?=.)", indent[1] if indent else "", "\n".join(map(_as_yaml, new)))
    whole = (text.rstrip("\n") + ("\n" if _reader_for(path) is _json_rows else "\n\n") if text.strip() else "") + more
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
            return _json_rows
        case ".yaml" | ".yml":
            return _yaml_rows
        case ".csv" | ".tsv":
            return _csv_rows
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
        if (name := _KEYS.get(folded(key))) is None:
            raise ConfigError(f"a case has no key {key!r}.{suggestion(key.lower(), FIELDS)}")
        if name in found:
            raise ConfigError(f"{name} is given twice.")
        found[name] = value
    return found


def _no_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ConfigError(f"{key} is given twice.")
        found[key] = value
    return found


def _json_rows(text: str) -> Iterator[Row]:
    """Objects one after another, on one line each or on many, in a list or not."""
    decode = json.JSONDecoder(object_pairs_hook=_no_repeats).raw_decode
    between = re.compile(r"(?:[\s,\[\]\ufeff]+|(?:#|//).*)*")
    end, line, counted = 0, 1, 0
    while (gap := between.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            row, end = decode(text, start)
        except (ValueError, RecursionError, ConfigError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else getattr(error, "msg", error)
            row = error if isinstance(error, ConfigError) else ConfigError(f"this case is not valid JSON ({cause}).")
            margin = text[text.rfind("\n", 0, start) + 1 : start]
            following = re.compile(rf"\n{margin if margin.isspace() else ''}\{{").search(text, start)
            end = following.start() if following else len(text)
        yield line, row


def _yaml_rows(text: str) -> Iterator[Row]:
    try:
        documents = list(yaml.compose_all(text, yaml.BaseLoader))
    except yaml.MarkedYAMLError as error:
        unclosed = any(word in str(error.context) for word in ("flow", "quoted", "simple key"))
        mark = error.context_mark if unclosed else error.problem_mark
        advice = "Indent evenly with spaces, and put text that has ': ' in quotes."
        yield (mark.line + 1 if mark else 1), ConfigError(f"this is not valid YAML ({error.problem}). {advice}")
        return
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        yield line, ConfigError(f"remove the control character U+{error.character:04X}.")
        return
    except RecursionError:
        yield 1, ConfigError("the file is nested too deeply.")
        return
    lines = text.split("\n")
    for node in documents:
        if isinstance(node, yaml.MappingNode) and [folded(str(key.value)) for key, _ in node.value] == ["cases"]:
            node = node.value[0][1]
        for item in node.value if isinstance(node, yaml.SequenceNode) else [node] if node.value else []:
            try:
                yield item.start_mark.line + 1, _YamlCase(lines).read(item)
            except ConfigError as error:
                yield item.start_mark.line + 1, error
            except RecursionError:
                yield item.start_mark.line + 1, ConfigError("this case is nested too deeply.")


class _YamlCase:
    """Reads YAML so that `expected: no` and `expected: 1.10` stay the text that was typed."""

    def __init__(self, lines: list[str]) -> None:
        self._lines, self._values = lines, 0

    def read(self, node: yaml.Node, field: str | None = None, depth: int = 0) -> Any:
        self._values += 1
        if self._values > _MOST_VALUES:
            raise ConfigError("this case is too large.")
        if isinstance(node, yaml.SequenceNode):
            return [self.read(item, field if field in _TEXTS else None, 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return _no_repeats(
                (str(key.value), self.read(value, None if depth else _KEYS.get(folded(str(key.value))), 1))
                for key, value in node.value
            )
        assert isinstance(node, yaml.ScalarNode)
        if node.style:
            return node.value
        if re.match(r" #\S", self._lines[node.end_mark.line][node.end_mark.column :]):
            raise ConfigError(f"YAML takes the # after {node.value[-30:]!r} for a comment. Put the text in quotes.")
        if node.value in ("", "~", "null"):
            return None
        if field == "approve":
            return _FLAGS.get(node.value.lower(), node.value)
        return node.value if field in _TEXT else _typed(node.value)


def _typed(text: str) -> Any:
    """A number, true or false as JSON spells it, or else the text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return json.loads(text) if re.fullmatch(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]+)?", text) else text


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        unusual = _typed(text) is not text or re.search("[\x85\u2028\u2029]", text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, '"' if unusual else "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def _as_yaml(case: Case) -> str:
    return yaml.dump([case.to_dict()], Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


def _csv_rows(text: str) -> Iterator[Row]:
    lines = io.StringIO(text).readlines()
    if (found := _header(lines)) is None:
        if text.strip():
            yield 1, ConfigError("there is no header row with a column named input.")
        return
    skipped, separator = found
    reader = csv.reader(lines[skipped:], delimiter=separator, skipinitialspace=True, strict=True)
    header: list[str] = []
    while True:
        line = skipped + reader.line_num + 1
        try:
            cells = [cell.strip() for cell in next(reader)]
            if not header:
                _check_header(header := cells)
            elif any(cells) and cells != header:
                yield line, _csv_case(header, cells, separator)
        except StopIteration:
            return
        except csv.Error as error:
            yield line, ConfigError(f"this row is not valid CSV ({error}). Close each quote, and double one in a cell.")
        except ConfigError as error:
            yield line, error


def _header(lines: list[str]) -> tuple[int, str] | None:
    """How many lines, such as a title, come before the header, and the separator that it uses."""
    for number, line in enumerate(lines[:30]):
        cells = {each: {folded(cell.strip().strip('"')) for cell in line.split(each)} for each in _SEPARATORS}
        if fitting := [each for each in _SEPARATORS if cells[each] & {"input", "user"}]:
            return number, max(fitting, key=lambda each: len(cells[each]))
    return None


def _check_header(header: list[str]) -> None:
    """Any other column is metadata, so a misspelt one would quietly check nothing."""
    _no_repeats((_KEYS.get(folded(title), title), None) for title in header if title)
    for title in header:
        if folded(title) not in _KEYS and (near := difflib.get_close_matches(folded(title), _KEYS, 1, 0.72)):
            raise ConfigError(f"a case has no column {title!r}. Did you mean {_KEYS[near[0]]!r}?")


def _csv_case(header: list[str], cells: list[str], separator: str) -> dict[str, Any]:
    if any(cells[max(position for position, title in enumerate(header) if title) + 1 :]):
        raise ConfigError(f"this row has more cells than the header. Put text that has {separator!r} in quotes.")
    case: dict[str, Any] = {}
    labels: dict[str, str] = {}
    for title, cell in zip(header, cells, strict=False):
        if cell and (name := _KEYS.get(folded(title))):
            case[name] = _cell(name, cell)
        elif cell and title:
            labels[title.lower()] = cell
    if labels and isinstance(metadata := case.get("metadata", {}), dict):
        case["metadata"] = {**labels, **metadata}
    return case


def _cell(name: str, text: str) -> Any:
    if text[0] in "[{" and (name not in _TEXT or name in _TEXTS):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            if name not in _TEXT or text.startswith('["'):
                raise ConfigError(f"{name}: this is not valid JSON: {text:.60}") from None
    if name == "approve" and text.lower() in _FLAGS:
        return _FLAGS[text.lower()]
    if name in _NAMES:
        return re.findall(r"[^\s,;|]+", text)
    return text if name in _TEXT else _typed(text)
