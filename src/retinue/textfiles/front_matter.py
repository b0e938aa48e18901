"""Markdown with YAML front matter, as people type it, turned into YAML nodes and a body. Line numbers are kept."""

import json
import re
from pathlib import Path

import yaml

from retinue.core.errors import ConfigError
from retinue.textfiles.decoding import read_text
from retinue.textfiles.settings import Faults, LocatedError, Setting, folded

_OPENING = re.compile(r"\s*(-{3,}(\s*ya?ml)?|[\u2013\u2014][-\u2013\u2014]*)\s*")
_CLOSING = re.compile(r"(-{3,}|\.\.\.|[\u2013\u2014][-\u2013\u2014]*)\s*")
_SPACES = "[ \t\u00a0\u202f\u3000]"
_ENTRY = re.compile(rf"( *(?:- +)*)([^\W\d][\w -]*?){_SPACES}*(?::(?:{_SPACES}+|$)|\uff1a{_SPACES}*)(.*)")
_TIGHT_ENTRY = re.compile(r"()([A-Za-z][\w-]*):(.+)")
_QUOTED = re.compile(r"""("([^"\\]|\\.)*"|'([^']|'')*')(\s+#.*|\s*)""", re.DOTALL)
_CURLY = re.compile(
    r"(?:^|(?<=[\[{,:-]))(\s*)[\u201c\u201e\u2018]([^\u201c\u201d]*?)[\u201d\u201c\u2019](?=\s*(?:[\]},]|#|$))"
)
_BLOCK = re.compile(r"[|>][-+0-9]*(\s+#.*)?")
_PROSE_KEYS = ("name", "description")
_TELLING_KEYS = (*_PROSE_KEYS, "model", "tools", "members", "pattern", "readonly")


def read(path: Path, faults: Faults) -> tuple[Setting, str]:
    """The front matter and the body. A fault is raised only if the rest cannot be read."""
    lines = re.split(r"\r*\n|\r", read_text(path))
    start = next((number for number, line in enumerate(lines) if line.strip()), None)
    if start is None:
        raise ConfigError(f"{path}: the file is empty. Write the instructions in it.")
    if not _OPENING.fullmatch(lines[start]):
        _refuse_stray_settings(path, lines)
        return Setting(path, "the front matter", None, 1), _body(lines)
    margin = lines[start][: len(lines[start]) - len(lines[start].lstrip())]
    lines = [line.removeprefix(margin) for line in lines]
    end = next((number for number in range(start + 1, len(lines)) if _CLOSING.fullmatch(lines[number])), None)
    if end is None:
        raise ConfigError(
            f"{path}:{start + 1}: the front matter is never closed. Put a line of --- after the settings."
        )
    front = [""] * (start + 1) + _mended(path, lines[start + 1 : end], start + 2, faults)
    return Setting(path, "the front matter", _compose(path, front), start + 1), _body(lines[end + 1 :])


def _body(lines: list[str]) -> str:
    return "\n".join(lines).strip()


def _refuse_stray_settings(path: Path, lines: list[str]) -> None:
    """Settings taken for instructions would leave an agent without its tools, or not read-only."""
    top = [(number, line) for number, line in enumerate(lines[:40], 1) if line.strip()]
    if top[0][1].strip() == "+++":
        raise ConfigError(f"{path}:{top[0][0]}: the front matter must be YAML between lines of ---, not TOML.")
    previous = ""
    for number, line in top:
        entry = _ENTRY.fullmatch(line.strip())
        begins = not previous or previous.startswith(("#", "```")) or _OPENING.fullmatch(previous)
        if entry and folded(entry[2]) in _TELLING_KEYS and begins and (number <= top[:4][-1][0] or "-" in previous):
            raise ConfigError(
                f"{path}:{number}: this looks like a setting, but the file does not begin with a line of ---. "
                "Put the settings at the very top, between two such lines."
            )
        previous = line


def _mended(path: Path, lines: list[str], first: int, faults: Faults) -> list[str]:
    """The same lines as valid YAML, where what was meant is clear."""
    tab = min((_indent(line) for line in lines if re.match(r" +[^\s#]", line)), default=2)
    lines = [_with_plain_indent(line, tab) for line in lines]
    margin = min((_indent(line) for line in lines if line.strip() and not line.lstrip().startswith("#")), default=0)
    lines = [line[min(margin, _indent(line)) :] for line in lines]
    number = 0
    while number < len(lines):
        line = re.sub(rf"^( *)[-*\u2022\u2013\u2014]{_SPACES}+", r"\1- ", lines[number])
        entry = _ENTRY.fullmatch(line) or _TIGHT_ENTRY.fullmatch(line)
        if entry is None:
            lines[number] = _straightened(line)
            number += 1
            continue
        indent, key, value = entry.groups()
        end = number + 1
        while end < len(lines) and (not lines[end].strip() or _indent(lines[end]) > len(indent)):
            end += 1
        whole = " ".join(part.strip() for part in (value, *lines[number + 1 : end]) if part.strip())
        prose = not indent and folded(key) in _PROSE_KEYS
        if _BLOCK.fullmatch(value) or (value[:1] in ("'", '"') and _QUOTED.fullmatch(whole)):
            lines[number] = f"{indent}{key}: {value}"
        elif prose:
            for extra in range(number + 1, end):
                if (swallowed := _ENTRY.fullmatch(lines[extra])) and folded(swallowed[2]) in _TELLING_KEYS:
                    faults.add(LocatedError(f"{path}:{first + extra}: remove the spaces before {swallowed[2]!r}."))
            parts = [part for part in (value, *lines[number + 1 : end]) if not re.match(r"\s*#(\s|$)", part)]
            text = ""
            with faults.caught():
                text = _prose(" ".join(filter(None, map(str.strip, parts))), key, f"{path}:{first + number}")
            lines[number:end] = [f"{key}: {text}", *[""] * (end - number - 1)]
        else:
            value = _straightened(value)
            if indent and re.match(r"""[^\[{"'&*#]""", value) and (described := _described(key, value)):
                value = json.dumps(described, ensure_ascii=False)
            elif re.match(r"""[^\[{"'&*#](?:(?!\s#).)*: """, value):
                value = json.dumps(re.split(r"\s+#", value)[0], ensure_ascii=False)
            lines[number], end = f"{indent}{key}: {value}", number + 1
        number = end
    return lines


def _described(key: str, value: str) -> str:
    """A field's value, if its description has a number such as #12, which YAML would take for a comment."""
    text = re.split(r"\s{2,}#|\s#(?!\d)", value)[0]
    return text if re.search(r"\s#" if folded(key) == "description" else r",.*\s#", text) else ""


def _with_plain_indent(line: str, tab: int) -> str:
    text = line.lstrip()
    return re.sub(r"[^\t]", " ", line[: len(line) - len(text)]).expandtabs(tab) + text.rstrip()


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _straightened(value: str) -> str:
    """With plain spaces, and straight quotes where a word processor has curled those around a value."""
    if '"' not in value and "'" not in value:
        value = re.sub(_SPACES, " ", value)
    return _CURLY.sub(lambda found: found[1] + json.dumps(found[2], ensure_ascii=False), value)


def _prose(text: str, key: str, where: str) -> str:
    """Free text as a YAML string. "#12" is text, and a # that is set well apart begins a comment."""
    if _QUOTED.fullmatch(text):
        return text
    text = text.replace("\u00a0", " ")  # as in text that was copied from a web page
    if curled := re.fullmatch(r"[\u201c\u201e\u2018]([^\u201c\u201d]*)[\u201d\u201c\u2019](\s+#.*)?", text):
        return json.dumps(curled[1], ensure_ascii=False)
    text = re.split(r"\s{2,}#|\t#" if folded(key) == "description" else r"\s+#(?!\d)", text)[0]
    if re.search(r"\s#(\s|$)", text):
        raise ConfigError(f"{where}: is the # part of the {key}, or a comment? Put the {key} in quotes.")
    if text[:1] == '"' and text.count('"') % 2:
        raise ConfigError(f"{where}: the quote that opens the {key} is never closed.")
    return json.dumps(text, ensure_ascii=False)


def _compose(path: Path, lines: list[str]) -> yaml.Node | None:
    text = "\n".join(lines)
    try:
        node: yaml.Node | None = yaml.compose(text, yaml.BaseLoader)
    except yaml.MarkedYAMLError as error:
        unclosed = "flow" in str(error.context) or "quoted" in str(error.context) or "simple key" in str(error.context)
        mark = error.context_mark if unclosed else error.problem_mark
        line = mark.line + 1 if mark else 1
        advice = "Write `key: value`, indent evenly, and close every bracket and quote."
        if "escape" in str(error.problem) or "hexadecimal" in str(error.problem):
            advice = "Put text that has a backslash in single quotes."
        raise ConfigError(f"{path}:{line}: this is not valid YAML ({error.problem}). {advice}") from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(f"{path}:{line}: remove the control character U+{error.character:04X}.") from None
    except RecursionError:
        raise ConfigError(f"{path}: the front matter is nested too deeply.") from None
    return node
