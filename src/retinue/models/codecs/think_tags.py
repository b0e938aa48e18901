"""Reasoning that a server leaves in a reply's text, between tags."""

import re

from retinue.core.jsonio import loads
from retinue.models.base import Deltas


class LeadingBlock:
    """Takes a block such as <think>...</think> from the start of a text, wherever a stream cuts its tags."""

    def __init__(self, tag: str) -> None:
        self._opening, self._closing = f"<{tag}>", f"</{tag}>"
        self.held = ""  # text that may be the start of a tag
        self.opened = self._closed = False

    def feed(self, piece: str) -> tuple[str, str]:
        """The reasoning and the answer in the next piece. Once it has given some answer, all that follows is answer."""
        thought, text, self.held = "", self.held + piece, ""
        if not self.opened:
            start = text.lstrip()
            if start.startswith(self._opening):
                self.opened, text = True, start[len(self._opening) :]
            elif self._opening.startswith(start):
                self.held = text
                return "", ""
            else:
                return "", text
        if not self._closed:
            thought, closing, text = text.partition(self._closing)
            self._closed = bool(closing)
            if not closing and (cut := thought.rfind("<")) >= 0 and self._closing.startswith(thought[cut:]):
                thought, self.held = thought[:cut], thought[cut:]
        return thought, text.lstrip()

    def finish(self) -> tuple[str, str]:
        return (self.held, "") if self.opened else ("", self.held)


class Habit:
    """What a model's last reply was like, which is the best guess at its next."""

    thinks_unopened = False


class ThinkingFirst:
    """Deltas that show text as reasoning until `</think>`. `shown` is what the reader has been given as the answer."""

    def __init__(self, deltas: Deltas) -> None:
        self._deltas = deltas
        self._block = LeadingBlock("think")
        self._block.opened = True
        self.shown: list[str] = []

    def text(self, text: str) -> None:
        if not self.shown:
            thought, text = self._block.feed(text)
            if thought:
                self.reasoning(thought)
        if text:
            self.shown.append(text)
            self._deltas.text(text)

    def reasoning(self, text: str) -> None:
        self._deltas.reasoning(text)

    def reset(self) -> None:
        self._deltas.reset()

    async def drain(self) -> None:
        await self._deltas.drain()


def split_unopened(text: str) -> tuple[str, str] | None:
    """The reasoning and the answer, where the chat template wrote the opening tag and the reply has only the closing.

    An answer that merely mentions the tag, in quotes, code, JSON or the middle of a sentence, is left alone.
    """
    if _is_json(text):
        return None
    start = fences = 0
    for found in re.finditer("</think>", text):
        passed, following = text[start : found.start()], text[found.end() : found.end() + 2]
        start, fences = found.end(), fences + passed.count("```")
        if "<think>" in passed:
            return None
        quoted = passed[-1:] in ("`", "'", '"', "(") and following[:1] in ("`", "'", '"', ")")
        in_sentence = re.fullmatch(r"\w ", passed[-2:]) and re.match(r"$|[.,:;?!]| [a-z]", following)
        if not (fences % 2 or quoted or in_sentence):
            return text[: found.start()], text[found.end() :].lstrip()
    return None


def _is_json(text: str) -> bool:
    try:
        loads(text)
    except (ValueError, RecursionError):
        return False
    return True
