"""Cuts a document into passages along its structure: at headings, then blocks, then lines, sentences and words."""

import functools
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

PASSAGE_LENGTH = 1_000  # characters: about what a small embedder reads
_LONGEST_HEADING = 120
_BREAKS = [re.compile(after) for after in (r"\n[ \t]*\n", r"\n", r"[.!?]\s+|[。\uff01\uff1f]", r"\s+")]


class Passage(NamedTuple):
    section: str  # the headings above it, or its page
    text: str


def split_text(text: str, section: str = "") -> list[Passage]:
    return [Passage(section, piece.strip()) for piece in _packed(_pieces(text)) if piece.strip()]


def split_markdown(text: str) -> list[Passage]:
    """No passage crosses a heading. A list or a code block is cut only if it is too long by itself."""
    text = re.sub(r"\r\n?", "\n", text)
    lines = text.split("\n")
    tokens = _parser().parse(text)
    starts = [(token.map[0], at) for at, token in enumerate(tokens) if token.level == 0 and token.map]
    if not starts:
        return split_text(text)
    # A block runs to the start of the next, so what the parser skips, such as a link's definition, is kept.
    bounds = [0, *(line for line, _ in starts[1:]), len(lines)]
    passages: list[Passage] = []
    headings: dict[str, str] = {}
    blocks: list[str] = []
    has_body = False

    def end_section() -> None:
        section = " > ".join(filter(None, headings.values()))
        passages.extend(Passage(section, piece.strip()) for piece in _packed(blocks) if piece.strip())
        blocks.clear()

    for (_, at), start, end in zip(starts, bounds, bounds[1:], strict=False):
        token, block = tokens[at], "\n".join(lines[start:end]) + "\n"
        if token.type == "heading_open":
            if has_body:
                end_section()
            headings = {tag: title for tag, title in headings.items() if tag < token.tag}
            headings[token.tag] = " ".join(tokens[at + 1].content.split())[:_LONGEST_HEADING]
        has_body = token.type != "heading_open"
        blocks += _table_pieces(block) if token.type == "table_open" else _pieces(block)
    end_section()
    return passages


@functools.cache
def _parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt

    return MarkdownIt("commonmark").enable("table").disable("inline")


def _table_pieces(table: str) -> list[str]:
    """Each part of a long table repeats its header, without which the rows mean nothing."""
    names, rule, rows = [*table.lstrip("\n").split("\n", 2), ""][:3]
    header = f"{names}\n{rule}\n"
    if len(table) <= PASSAGE_LENGTH or len(header) > PASSAGE_LENGTH // 2:
        return list(_pieces(table))
    room = PASSAGE_LENGTH - len(header)
    return [header + part for part in _packed(_pieces(rows, room), room) if part.strip()]


def _pieces(text: str, room: int = PASSAGE_LENGTH, level: int = 0) -> Iterator[str]:
    """The text in pieces that fit, cut at the largest breaks that will do."""
    if len(text) <= room:
        yield text
    elif level == len(_BREAKS):
        yield from (text[start : start + room] for start in range(0, len(text), room))
    else:
        cuts = [0, *(found.end() for found in _BREAKS[level].finditer(text)), len(text)]
        for start, end in itertools.pairwise(cuts):
            yield from _pieces(text[start:end], room, level + 1)


def _packed(pieces: Iterable[str], room: int = PASSAGE_LENGTH) -> Iterator[str]:
    passage = ""
    for piece in pieces:
        if len(passage) + len(piece) > room:
            yield passage
            passage = ""
        passage += piece
    yield passage
