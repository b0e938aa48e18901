"""Text for a terminal. Whatever a model or a tool wrote passes through here, and so stays text."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import IO, Any

from rich.console import Console

from retinue.core.objects import Unstorable
from retinue.core.usage import Usage
from retinue.core.values import to_json

# Controls but tab and newline, line separators, what reorders text, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError  # rich's own answer is to exit, which is not a library's to do


def console_on(file: IO[str]) -> Console:
    return _Console(file=file, markup=False, emoji=False, highlight=False, force_jupyter=False)


def harmless(text: str) -> str:
    """`text` with everything that a terminal would obey spelt out."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def harmless_json(text: str) -> str:
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def one_line(value: object, length: int = 300) -> str:
    text = value if isinstance(value, str) else _as_json(value)
    line = harmless(" ".join(text[: length * 4].split()))
    return line if len(line) <= length and len(text) <= length * 4 else line[: length - 1] + "…"


def _as_json(value: object) -> str:
    try:
        return json.dumps(to_json(value), ensure_ascii=False)
    except Unstorable:
        return repr(value)


def arguments_text(arguments: Mapping[str, Any]) -> str:
    return one_line(", ".join(f"{name}={one_line(_as_json(value), 60)}" for name, value in arguments.items()))


def path_text(path: Sequence[str]) -> str:
    return " > ".join(map(one_line, path))


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{max(seconds, 0):.1f}s"
    minutes, seconds = divmod(round(seconds), 60)
    return f"{minutes}m{seconds:02}s" if minutes < 60 else f"{minutes // 60}h{minutes % 60:02}m"


def short_count(count: int) -> str:
    if count < 1000:
        return str(count)
    return f"{count / 1e3:.1f}k" if count < 999_950 else f"{count / 1e6:.1f}M"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def dollars(cost: float | None) -> str:
    if not cost:
        return ""
    return "<$0.0001" if cost < 0.0001 else f"${cost:.4f}" if cost < 1 else f"${cost:,.2f}"


def usage_text(usage: Usage) -> str:
    parts = [
        counted(usage.model_calls, "model call"),
        usage.tool_calls and counted(usage.tool_calls, "tool call"),
        usage.total_tokens and counted(usage.total_tokens, "token"),
        dollars(usage.cost),
    ]
    return " · ".join(part for part in parts if part)
