"""Cases as JSON Lines or JSON."""

import json
import re
from collections.abc import Iterator

from retinue.core.errors import ConfigError
from retinue.evals.case_files.fields import Row, no_repeats


def json_rows(text: str) -> Iterator[Row]:
    """Objects one after another, on one line each or on many, in a list or not."""
    decode = json.JSONDecoder(object_pairs_hook=no_repeats).raw_decode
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
