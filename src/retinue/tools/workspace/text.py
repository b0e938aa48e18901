"""A file's bytes as text and back again, and text cut to a size that a model can take."""

import codecs
import os
import re
from dataclasses import dataclass
from itertools import accumulate, pairwise

from retinue.core.errors import ToolError
from retinue.textfiles.decoding import encoding_of

MAX_OUTPUT = 30_000  # characters in one result


@dataclass(frozen=True)
class Text:
    """A file's content, with its own line ends, and what is needed to save it the same way."""

    content: str
    encoding: str = "utf-8"
    mark: bytes = b""
    data: bytes = b""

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

    def replaced(self, spans: list[tuple[int, int]], new: str) -> bytes:
        """The file with `new` in each span. The other bytes are copied, as Shift-JIS spells some signs in two ways."""
        edges = [0, *(edge for span in spans for edge in span), len(self.content)]
        sizes = (len(self.content[start:end].encode(self.encoding)) for start, end in pairwise(edges))
        offsets = list(accumulate(sizes, initial=len(self.mark)))
        if offsets[-1] != len(self.data):
            raise ToolError(f"The file has unusual {self.encoding} bytes, which an edit would damage. Use write_file.")
        kept = (self.data[start:end] for start, end in zip(offsets[::2], offsets[1::2], strict=True))
        return self.mark + self.encode(self.with_own_newlines(new)).removeprefix(self.mark).join(kept)

    def encode(self, content: str) -> bytes:
        try:
            return self.mark + content.encode(self.encoding)
        except UnicodeEncodeError as error:
            raise ToolError(
                f"The file's encoding, {self.encoding}, has no {content[error.start]!a}. Use another character."
            ) from None


def decode(data: bytes, *, whole: bool = True) -> Text | None:
    """None if it is binary. Data that is not `whole` may end in the middle of a character."""
    if (encoding := encoding_of(data)) is None:
        return None
    # A codec that hides the byte-order mark would not save the file the same way.
    order = "-le" if data.startswith(codecs.BOM_LE) else "-be"
    encoding = {"utf-8-sig": "utf-8", "utf-16": f"utf-16{order}", "utf-32": f"utf-32{order}"}.get(encoding, encoding)
    try:
        content = codecs.getincrementaldecoder(encoding)().decode(data, final=whole)
    except UnicodeError:
        return None
    mark = "\ufeff".encode(encoding) if content.startswith("\ufeff") else b""
    return None if "\0" in content else Text(content.removeprefix("\ufeff"), encoding, mark, data)


def lines_of(text: str) -> list[str]:
    """Lines with their ends. str.splitlines would also split at form feeds, which editors do not."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def clip(text: str, limit: int, advice: str = "") -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]} [clipped: {len(text) - limit:,} more characters{advice}]"


def page_of(lines: list[str], start: int) -> str:
    """As many lines from `start` as fit in one result, and how to go on."""
    end, room = start, MAX_OUTPUT - len(lines[start - 1])
    while end < len(lines) and (room := room - len(lines[end])) >= 0:
        end += 1
    page = clip("".join(lines[start - 1 : end]), MAX_OUTPUT, " on this line")
    if end < len(lines):
        page += f"\n[clipped: lines {start}-{end} of {len(lines)}. Go on with start_line={end + 1}.]"
    return page


def shown(path: str) -> str:
    """A file's name on one line, whatever bytes it has."""
    return path if path.isprintable() else repr(os.fsencode(path))[2:-1]
