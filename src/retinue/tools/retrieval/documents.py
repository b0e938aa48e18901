"""Finds the documents in a folder, and reads Markdown, text, HTML and PDF into passages."""

import hashlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from retinue.core.errors import ConfigError, missing_extra
from retinue.core.text import storable
from retinue.textfiles.decoding import read_text
from retinue.tools.retrieval.splitting import Passage, split_markdown, split_text

LONGEST_DOCUMENT = 10_000_000  # characters
LARGEST_FILE = 100 * 2**20  # bytes

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.{0,10000}?\n)---[ \t]*(?:\n|$)", re.DOTALL)
_SKIPPED_FOLDERS = ("node_modules", "__pycache__")


class Unreadable(Exception):
    """A file that is left out. The message says why."""


class Document(NamedTuple):
    passages: list[Passage]
    metadata: dict[str, Any]


def files_under(root: Path, unlisted: Callable[[OSError], None]) -> Iterator[Path]:
    """The root itself if it is a file. Hidden names, and Word's lock files, are passed over."""
    if not root.is_dir():
        yield root
        return
    for folder, folders, names in os.walk(root, onerror=unlisted):
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _SKIPPED_FOLDERS)
        links = [name for name in folders if Path(folder, name).is_symlink()]  # not followed, so they are named
        yield from (Path(folder, name) for name in sorted(names + links) if not name.startswith((".", "~$")))


def digest_of(path: Path, root: Path) -> str:
    """A digest of the file's bytes. Raises Unreadable if it is not a document that may be read."""
    try:
        if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(root)):
            raise Unreadable("it is a link to somewhere outside the folder")
        if path.is_dir():
            raise Unreadable("it is a link to a folder")
        if path.suffix.lower() not in _READERS:
            raise Unreadable("it is not Markdown, text, HTML or PDF")
        if (size := path.stat().st_size) > LARGEST_FILE:
            raise Unreadable(f"it has {size:,} bytes, and the limit is {LARGEST_FILE:,}")
        if not path.is_file():
            raise Unreadable("it is not a regular file")
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise Unreadable(error.strerror) from None


def read_document(path: Path) -> Document:
    """Raises Unreadable."""
    try:
        return _READERS[path.suffix.lower()](path)
    except Unreadable:
        raise
    except ModuleNotFoundError:
        raise Unreadable(str(missing_extra("documents", f"reading {path.suffix} files")).rstrip(".")) from None
    except ConfigError as error:
        raise Unreadable(str(error).rpartition(f"{path}: ")[2].rstrip(".")) from None
    except Exception as error:  # a parser can fail in any way on a damaged file
        raise Unreadable(f"it is damaged ({type(error).__name__}: {error})") from None


def _within_limit(characters: int) -> None:
    if characters > LONGEST_DOCUMENT:
        raise Unreadable(f"it has more than {LONGEST_DOCUMENT:,} characters")


def _text_of(path: Path) -> str:
    text = read_text(path)
    _within_limit(len(text))
    return re.sub(r"\r\n?", "\n", text)


def _read_plain(path: Path) -> Document:
    return Document(split_text(_text_of(path)), {})


def _read_markdown(path: Path) -> Document:
    text = _text_of(path)
    if (front := _FRONT_MATTER.match(text)) and (metadata := _metadata(front[1])):
        text, title = text[front.end() :], storable(str(metadata.get("title") or ""))
        return Document(_under(title, split_markdown(text)), metadata)
    return Document(split_markdown(text), {})


def _metadata(front_matter: str) -> dict[str, Any] | None:
    """The front matter's plain values, or None if it is only text between two rules."""
    import yaml

    try:
        fields = yaml.safe_load(front_matter)
    except yaml.YAMLError as error:
        if re.match(r"[\w-]+:", front_matter):  # without its metadata, a filter would treat the file wrongly
            raise Unreadable(f"its front matter is not valid YAML ({getattr(error, 'problem', error)})") from None
        return None
    if not isinstance(fields, dict):
        return None
    return {
        str(key): value if isinstance(value, str | int | float | None) else str(value)
        for key, value in fields.items()
        if not isinstance(value, list | dict | set)
    } or None


def _read_html(path: Path) -> Document:
    from bs4 import BeautifulSoup
    from markdownify import MarkdownConverter

    page = BeautifulSoup(_text_of(path), "html.parser")
    title = page.title.get_text() if page.title else ""
    for tag in page.find_all(["title", "script", "style", "nav", "template", "noscript", "svg"]):
        tag.extract()
    converter = MarkdownConverter(
        heading_style="ATX", strip=["a", "img"], escape_underscores=False, escape_asterisks=False
    )
    return Document(_under(storable(title), split_markdown(storable(converter.convert_soup(page)))), {})


def _read_pdf(path: Path) -> Document:
    import pypdf

    passages, characters = [], 0
    try:
        for number, page in enumerate(pypdf.PdfReader(path).pages, 1):
            text = storable(page.extract_text())
            _within_limit(characters := characters + len(text))
            passages += split_text(text, f"page {number}")
    except pypdf.errors.FileNotDecryptedError:
        raise Unreadable("it needs a password") from None
    if not passages:
        raise Unreadable("it has no text, as a scan has none")
    return Document(passages, {})


def _under(title: str, passages: list[Passage]) -> list[Passage]:
    """The passages, with the document's title above their headings."""
    title = " ".join(title.split())[:120]
    return [
        passage
        if passage.section.startswith(title)
        else Passage(f"{title} > {passage.section}".rstrip("> "), passage.text)
        for passage in passages
    ]


_READERS: dict[str, Callable[[Path], Document]] = {
    **dict.fromkeys((".md", ".markdown", ".mdx"), _read_markdown),
    **dict.fromkeys((".txt", ".text", ".rst", ".adoc"), _read_plain),
    **dict.fromkeys((".html", ".htm", ".xhtml"), _read_html),
    ".pdf": _read_pdf,
}
