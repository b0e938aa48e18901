"""A docstring as a tool's description and its parameters' descriptions."""

import re
from functools import lru_cache

_HEADING = r"(?:Args|Arguments|Parameters|Params)"
# What docstring_parser reads as parameters, in the Google, NumPy and Sphinx styles. It has no way to give the rest
# as it was written: it drops the sections that it does not know.
_PARAMETERS = rf"""(?mx)^{_HEADING}:[ \t]*\n (?:[ \t]+.*\n|\n)*
       | ^(?:Other[ ])?{_HEADING}[ \t]*\n-+[ \t]*\n (?:[*\w]+(?:,[ ]*\w+)*(?:[ ]*:.*)?\n(?!-+[ \t]*\n)|[ \t]+.*\n|\n)*
       | ^[:@](?:param|parameter|arg|argument|key|keyword|type)[ ].*\n (?:\n*[ \t]+.*\n)*"""


@lru_cache(maxsize=1024)
def read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The text without its list of parameters, and the description of each parameter."""
    if "\n" not in text:
        return text, {}
    import docstring_parser

    parsed = docstring_parser.parse(text)
    notes = {
        name.strip(): " ".join(parameter.description.split())
        for parameter in parsed.params
        for name in parameter.arg_name.split(",")
        if parameter.description
    }
    return re.sub(r"\n{3,}", "\n\n", re.sub(_PARAMETERS, "", f"{text}\n")).strip() if notes else text, notes
