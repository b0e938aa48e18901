"""A file's bytes as text and back again, and text cut to a size that a model can take."""

import codecs
import os
import re
from contextlib import suppress
from dataclasses import dataclass

from retinue.core.errors import ToolError

MAX_OUTPUT = 30_000  # characters in one result

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),  # before UTF-16, whose mark it begins with
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF8, "utf-8"),
)
_CONTROL = re.compile(r"[\x01-\x06\x0e-\x19]")


@dataclass(frozen=True)
class Text:
    """A file's content, with its own line ends, and what is needed to save it the same way."""

    content: str
    encoding: str = "utf-8"
    mark: bytes = b""

    @property
    def newline(self) -> str:
        """The commonest line end."""
        both, feeds = self.content.count("\r\n"), self.content.count("\n")
        if not feeds:
            return "\r" if "\r" in self.content else "\n"
        return "\r\n" if both > feeds - both else "\n"

    @property
    def plain(self) -> str:
        """The content as a model sees it, with \\n for every line end."""
        return self.content.replace("\r" if self.newline == "\r" else "\r\n", "\n")

    def with_own_newlines(self, text: str) -> str:
        return text.replace("\r\n", "\n").replace("\n", self.newline)

    def encode(self, content: str) -> bytes:
        try:
            return self.mark + content.encode(self.encoding)
        except UnicodeEncodeError as error:
            raise ToolError(
                f"The file's encoding, {self.encoding}, has no {content[error.start]!a}. Use another character."
            ) from None


def decode(data: bytes, *, whole: bool = True) -> Text | None:
    """None if it is binary. Bytes in an unknown encoding are read as Western text, which saves back unchanged."""
    mark, encoding = next((pair for pair in _MARKS if data.startswith(pair[0])), (b"", ""))
    for candidate in [encoding] if mark else _likely_encodings(data):
        with suppress(UnicodeError):
            content = codecs.getincrementaldecoder(candidate)().decode(data[len(mark) :], final=whole)
            if "\0" in content or (candidate != "utf-8" and _CONTROL.search(content)):
                return None
            return Text(content, candidate, mark)
    return None


def _likely_encodings(data: bytes) -> list[str]:
    even, odd = data[:400:2], data[1:400:2]
    for zeros, letters, encoding in ((odd, even, "utf-16-le"), (even, odd, "utf-16-be")):
        if len(zeros) > 3 and zeros.count(0) > 0.7 * len(zeros) and 0 not in letters:
            return [encoding]
    return ["utf-8", "cp1252", "latin-1"]


def lines_of(text: str) -> list[str]:
    """Lines with their ends. str.splitlines would also split at form feeds, which editors do not."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def clip(text: str, limit: int, advice: str = "") -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]} [clipped: {len(text) - limit:,} more characters{advice}]"


def shown(path: str) -> str:
    """A file's name on one line, whatever bytes it has."""
    return path if path.isprintable() else repr(os.fsencode(path))[2:-1]
