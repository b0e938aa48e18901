"""Cases as YAML, read and written."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from retinue.core.errors import ConfigError
from retinue.evals.case_files.fields import FLAGS, KEYS, TEXT_FIELDS, TEXT_LISTS, Row, no_repeats, typed
from retinue.evals.cases import Case
from retinue.textfiles.settings import folded

_MOST_VALUES = 1_000_000  # in one YAML case, whose aliases can multiply it without end


def yaml_rows(text: str) -> Iterator[Row]:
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
            return [self.read(item, field if field in TEXT_LISTS else None, 1) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            return no_repeats(
                (str(key.value), self.read(value, None if depth else KEYS.get(folded(str(key.value))), 1))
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
            return FLAGS.get(node.value.lower(), node.value)
        return node.value if field in TEXT_FIELDS else typed(node.value)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.Node:
        unusual = typed(text) is not text or re.search("[\x85\u2028\u2029]", text)
        return self.represent_scalar("tag:yaml.org,2002:str", text, '"' if unusual else "|" if "\n" in text else None)


_Dumper.add_representer(str, _Dumper.represent_text)


def as_yaml(case: Case) -> str:
    return yaml.dump([case.to_dict()], Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)
