"""The hunks of a unified diff.

difflib's time grows with the square of a file's length, to minutes for a megabyte. So long texts are first cut at the
lines that occur once in each, and difflib sees only the short stretches between.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator
from difflib import Match, SequenceMatcher

_MAX_PAIRS = 1000 * 1000  # old lines times new lines, for difflib to compare at once


def hunks(old: list[str], new: list[str]) -> Iterator[str]:
    for group in _Matcher(old, new).get_grouped_opcodes():
        yield f"@@ -{_span(group[0][1], group[-1][2])} +{_span(group[0][3], group[-1][4])} @@\n"
        for kind, old_start, old_end, new_start, new_end in group:
            yield from ((" " if kind == "equal" else "-") + line for line in old[old_start:old_end])
            if kind != "equal":
                yield from ("+" + line for line in new[new_start:new_end])


def _span(start: int, end: int) -> str:
    return str(end) if end - start == 1 else f"{start + (end > start)},{end - start}"


class _Matcher(SequenceMatcher[str]):
    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        self._old, self._new = old, new

    def get_matching_blocks(self) -> list[Match]:
        blocks: list[Match] = []
        for block in _matches(self._old, self._new):
            last = blocks[-1] if blocks else None
            if last and (last.a + last.size, last.b + last.size) == (block.a, block.b):
                blocks[-1] = last._replace(size=last.size + block.size)
            elif block.size:
                blocks.append(block)
        return [*blocks, Match(len(self._old), len(self._new), 0)]


def _matches(old: list[str], new: list[str]) -> Iterator[Match]:
    anchors = _anchors(old, new) if len(old) * len(new) > _MAX_PAIRS else []
    a = b = 0
    for anchor in (*anchors, Match(len(old), len(new), 0)):
        for block in _between(old[a : anchor.a], new[b : anchor.b]):
            yield Match(a + block.a, b + block.b, block.size)
        yield anchor
        a, b = anchor.a + 1, anchor.b + 1


def _between(old: list[str], new: list[str]) -> list[Match]:
    """In a stretch that is still too long, only a shared start and end are found."""
    if not old or not new:
        return []
    if len(old) * len(new) <= _MAX_PAIRS:
        return SequenceMatcher(None, old, new).get_matching_blocks()
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    return [Match(0, 0, head), Match(len(old) - tail, len(new) - tail, tail)]


def _shared_start(old: list[str], new: list[str]) -> int:
    shorter = min(len(old), len(new))
    return next((number for number in range(shorter) if old[number] != new[number]), shorter)


def _anchors(old: list[str], new: list[str]) -> list[Match]:
    """The longest series of lines that occur once in each text, and in the same order."""
    in_old, in_new = Counter(old), Counter(new)
    places = {line: b for b, line in enumerate(new) if in_old[line] == in_new[line] == 1}
    ends: list[Match] = []  # the last line of the best series of each length
    before: dict[Match, Match | None] = {}
    for line in (Match(a, places[text], 1) for a, text in enumerate(old) if text in places):
        length = bisect_left(ends, line.b, key=lambda end: end.b)
        before[line] = ends[length - 1] if length else None
        ends[length : length + 1] = [line]
    series, last = [], ends[-1] if ends else None
    while last:
        series.append(last)
        last = before[last]
    return series[::-1]
