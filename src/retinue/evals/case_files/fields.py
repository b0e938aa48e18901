"""What the formats share: a case's keys, and how their text is read."""

import json
import re
from collections.abc import Iterable
from typing import Any

from retinue.core.errors import ConfigError
from retinue.evals.cases import FIELDS
from retinue.textfiles.settings import folded

Row = tuple[int, Any]  # the line on which a case begins, and its fields or the error that it is

KEYS = {folded(name): name for name in FIELDS}
TEXT_FIELDS = ("input", "expected", "id", "contains", "rubric", "replies", "answers", "user", "user_id")
TEXT_LISTS = ("contains", "replies", "answers")
FLAGS = {"true": True, "yes": True, "false": False, "no": False}


def no_repeats(pairs: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ConfigError(f"{key} is given twice.")
        found[key] = value
    return found


def typed(text: str) -> Any:
    """A number, true or false as JSON spells it, or else the text."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return json.loads(text) if re.fullmatch(r"-?(0|[1-9][0-9]{0,99})(\.[0-9]+)?([eE][-+]?[0-9]+)?", text) else text
