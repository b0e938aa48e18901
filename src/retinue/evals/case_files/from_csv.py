"""Cases as a spreadsheet saves them."""

import csv
import difflib
import io
import json
import re
from collections.abc import Iterator
from typing import Any

from retinue.core.errors import ConfigError
from retinue.evals.case_files.fields import FLAGS, KEYS, TEXT_FIELDS, TEXT_LISTS, Row, no_repeats, typed
from retinue.textfiles.settings import folded

_SEPARATORS = ",;\t|"
_NAMES = ("calls", "never_calls", "members", "approve")


def csv_rows(text: str) -> Iterator[Row]:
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
    no_repeats((KEYS.get(folded(title), title), None) for title in header if title)
    for title in header:
        if folded(title) not in KEYS and (near := difflib.get_close_matches(folded(title), KEYS, 1, 0.72)):
            raise ConfigError(f"a case has no column {title!r}. Did you mean {KEYS[near[0]]!r}?")


def _csv_case(header: list[str], cells: list[str], separator: str) -> dict[str, Any]:
    if any(cells[max(position for position, title in enumerate(header) if title) + 1 :]):
        raise ConfigError(f"this row has more cells than the header. Put text that has {separator!r} in quotes.")
    case: dict[str, Any] = {}
    labels: dict[str, str] = {}
    for title, cell in zip(header, cells, strict=False):
        if cell and (name := KEYS.get(folded(title))):
            case[name] = _cell(name, cell)
        elif cell and title:
            labels[title.lower()] = cell
    if labels and isinstance(metadata := case.get("metadata", {}), dict):
        case["metadata"] = {**labels, **metadata}
    return case


def _cell(name: str, text: str) -> Any:
    if text[0] in "[{" and (name not in TEXT_FIELDS or name in TEXT_LISTS):
        try:
            return json.loads(text)
        except (ValueError, RecursionError):
            if name not in TEXT_FIELDS or text.startswith('["'):
                raise ConfigError(f"{name}: this is not valid JSON: {text:.60}") from None
    if name == "approve" and text.lower() in FLAGS:
        return FLAGS[text.lower()]
    if name in _NAMES:
        return re.findall(r"[^\s,;|]+", text)
    return text if name in TEXT_FIELDS else typed(text)
