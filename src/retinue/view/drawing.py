"""Draws a tree as lines of a given width, folding what matters least until it fits."""

import collections
import itertools
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from rich.cells import chop_cells
from rich.text import Text

from retinue.view.text import duration, harmless, short_count, usage_text
from retinue.view.tree import Node, State, Tree

_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MARKS: dict[State, tuple[str, str]] = {
    "working": ("…", "cyan"),
    "done": ("✓", "green"),
    "failed": ("✗", "red"),
    "paused": ("?", "yellow"),
    "cancelled": ("■", "yellow"),
    "said": ("›", "dim"),  # noqa: RUF001
    "noted": ("•", "magenta"),
}
_URGENCY: dict[State, int] = {"paused": 3, "failed": 2, "working": 1}
_VERDICTS = {"done": "Completed", "failed": "Failed", "paused": "Paused", "cancelled": "Cancelled"}
# From the fullest drawing to the barest: children shown of a node that has not succeeded, the same of one that has,
# and lines of streaming text.
_LEVELS = ((200, 200, 12), (30, 12, 8), (16, 4, 4), (16, 1, 2), (16, 0, 1), (8, 0, 1), (4, 0, 1), (2, 0, 1), (1, 0, 1))
_WIDEST = 120
_DEEPEST = 8  # levels of indentation


@dataclass(frozen=True)
class Drawing:
    """With `live`, what is working spins. With a `gutter` of so many columns, a line begins with its node's seq."""

    width: int
    now: float
    live: bool = False
    gutter: int = 0

    def lines(self, tree: Tree, height: int | None = None) -> list[Text]:
        root = tree.root
        if root is None:
            return []
        if height is None:
            return [self._line(*row) for row in self._rows(root, "", "", None)]
        for level in _LEVELS:
            rows = list(itertools.islice(self._rows(root, "", "", level), height + 1))
            if len(rows) <= height:
                break
        else:  # deeper than the screen is tall, and the work is at the bottom
            rows = list(self._rows(root, "", "", _LEVELS[-1]))
            rows[1 : len(rows) - max(height - 2, 0)] = [("", Text("⋮", "dim"))]
        return [self._line(*row) for row in rows[:height]]

    def _rows(
        self, node: Node, lead: str, indent: str, level: tuple[int, int, int] | None
    ) -> Iterator[tuple[str, Node | Text]]:
        yield lead, node
        if len(indent) > 3 * _DEEPEST:
            indent = "⋯  " + indent[-3 * (_DEEPEST - 1) :]
        children = _fold(node, level[node.state == "done"]) if level and node.children else node.children
        speech = self._speech(node, len(indent) + 2, level[2]) if level else []
        for position, child in enumerate(children, 1):
            last = position == len(children)
            branch = indent + ("└─ " if last else "├─ ")
            if isinstance(child, Text):
                yield branch, child
            else:
                yield from self._rows(child, branch, indent + ("   " if last else "│  "), level)
        for line in speech:
            yield indent + "  ", line

    def _speech(self, node: Node, indent: int, count: int) -> list[Text]:
        """The end of what the model is saying, or else thinking."""
        if not (node.text or node.reasoning):
            return []
        room = max(min(self.width, _WIDEST) - indent, 8)
        style = "" if node.text else "dim italic"
        if count == 1:  # a ticker, since the last line of wrapped text is often one word
            words = " ".join(harmless((node.text or node.reasoning)[-2 * room :]).split())
            pieces = chop_cells(words[::-1], room - 1) or [""]
            return [Text("…" * (len(pieces) > 1) + pieces[0][::-1], style)]
        paragraphs = [line for line in harmless(node.text or node.reasoning).split("\n") if line.strip()][-count:]
        wrapped = [line for paragraph in paragraphs for line in textwrap.wrap(paragraph, room, tabsize=4)][-count:]
        lines = [piece for line in wrapped for piece in chop_cells(line, room)]
        return [Text(line, style) for line in lines[-count:]]

    def _line(self, lead: str, item: Node | Text) -> Text:
        width = min(self.width, _WIDEST)
        if self.gutter:
            lead = f"{item.seq if isinstance(item, Node) else '':>{self.gutter}}  {lead}"
        line = Text.assemble((lead, "dim"), item if isinstance(item, Text) else self._label(item))
        if isinstance(item, Text) or item.kind == "remark" or width < 40:
            line.truncate(width, overflow="ellipsis")
            return line
        tokens = f"{short_count(item.tokens)} tokens" if item.kind == "run" and item.tokens else ""
        figures = f" {duration(item.seconds(self.now)):>6} {tokens:>13}"
        line.truncate(width - len(figures), overflow="ellipsis", pad=True)
        return line.append(figures.rstrip(), "dim")

    def _label(self, node: Node) -> Text:
        mark, colour = _MARKS[node.state]
        if self.live and node.state == "working":
            mark = _SPINNER[int(self.now * 10) % len(_SPINNER)]
        label = Text.assemble((mark, colour), " ")
        if node.kind == "remark":
            label.append(node.detail, "dim" if node.state == "said" else colour)
        elif node.kind == "call":
            label.append(node.name, "cyan").append(f"({node.detail})")
        else:
            label.append(node.name, "bold")
            if node.detail and not node.result:
                label.append(f"  {node.detail}", "dim")
            elif node.waiting_for_model and not node.text:
                label.append("  thinking", "dim italic")
        if node.result:
            label.append(" → ", "dim").append(node.result, "red" if node.state == "failed" else "dim")
        return label


def _fold(node: Node, keep: int) -> list[Node | Text]:
    """At most `keep` children, those that need attention first and then the latest, and a count of the rest."""
    if keep == 0:
        return []
    if len(node.children) <= keep + 1:
        return list(node.children)
    ranked = sorted(node.children, key=lambda child: (_URGENCY.get(child.state, 0), child.seq), reverse=True)
    shown, hidden = set(ranked[:keep]), ranked[keep:]
    counts = collections.Counter(child.state for child in hidden if child.kind != "remark" or child.state == "paused")
    tally = ", ".join(f"{count:,} {state}" for state, count in counts.items())
    summary = Text(f"⋯ {len(hidden):,} more{': ' if tally else ''}{tally}", "dim")
    return [summary, *(child for child in node.children if child in shown)]


def verdict(tree: Tree) -> Text:
    """How the root ended and what it used, or nothing if it has not ended."""
    root = tree.root
    if root is None or root.state == "working":
        return Text()
    heading = f"{_VERDICTS[root.state]} {'in' if root.state == 'done' else 'after'} {duration(root.spent)}"
    return Text.assemble((heading, _MARKS[root.state][1]), (f" · {usage_text(tree.usage)}", "dim"))
