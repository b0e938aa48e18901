"""A reply's private parts, and where they stood among its text and calls.

Providers want their reasoning back in its place, and attach ids and signatures to text and calls. A layout records
that as JSON in the reply's first Reasoning, without a second copy of the text or the arguments:

    {"own": {...}}                            a private item, verbatim
    {"text": length, "with": {...}}           a stretch of the text, and the private fields on it
    {"call": name, "id": id, "with": {...}}   a tool call, likewise

By the time it goes back, a hook may have changed the text, and the engine may have dropped a call or changed an id.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from msgspec.structs import replace

from retinue.core.messages import Citation, Message, Reasoning, ToolCall


class Piece(NamedTuple):
    """Text or a call with its private fields, or a private item alone. One that has been dropped since is `gone`."""

    private: dict[str, Any]
    text: str | None = None
    call: ToolCall | None = None
    gone: bool = False

    @property
    def is_own(self) -> bool:
        return self.text is None and self.call is None and not self.gone


class Layout:
    def __init__(self) -> None:
        self._slots: list[dict[str, Any]] = []
        self._texts: list[str] = []
        self._calls: list[ToolCall] = []
        self._citations: list[Citation] = []
        self._length = 0

    def own(self, item: dict[str, Any]) -> None:
        self._slots.append({"own": item})

    def text(self, text: str, private: dict[str, Any] | None = None, citations: Iterable[Citation] = ()) -> None:
        """The citations' positions count from the start of this stretch of text."""
        self._citations += [replace(c, start=c.start + self._length, end=c.end + self._length) for c in citations]
        self._length += len(text)
        self._texts.append(text)
        self._slots.append({"text": len(text), "with": private or {}})

    def call(self, call: ToolCall, private: dict[str, Any] | None = None) -> None:
        self._calls.append(call)
        self._slots.append({"call": call.name, "id": call.id, "with": private or {}})

    def fields(self, tag: str, thoughts: list[str]) -> dict[str, Any]:
        """The text, calls, reasoning and citations of a ModelResponse."""
        reasoning = [Reasoning(thought, tag) for thought in thoughts]
        if any(slot.get("own") or slot.get("with") for slot in self._slots):
            reasoning[:1] = [Reasoning(thoughts[0] if thoughts else "", tag, {"layout": list(self._slots)})]
        return {
            "text": "".join(self._texts),
            "tool_calls": list(self._calls),
            "reasoning": reasoning,
            "citations": tuple(self._citations),
        }


def pieces(message: Message, tag: str) -> list[Piece]:
    """An assistant's message in order, with the private parts that are tagged `tag` and no others."""
    mine = (item.data for item in message.reasoning if item.provider == tag and isinstance(item.data, dict))
    slots: list[dict[str, Any]] = next((data["layout"] for data in mine if "layout" in data), [])
    if not any("text" in slot for slot in slots):
        first_call = next((place for place, slot in enumerate(slots) if "call" in slot), len(slots))
        added = [{"text": len(message.text), "with": {}}] if message.text else []
        slots = [*slots[:first_call], *added, *slots[first_call:]]
    text = message.text
    edited = sum(slot.get("text", 0) for slot in slots) != len(text)
    calls = list(message.tool_calls)
    ids = {slot.get("id") for slot in slots}
    result = []
    for slot in slots:
        if "own" in slot:
            result.append(Piece(slot["own"]))
        elif "text" in slot:
            length = len(text) if edited else slot["text"]
            result.append(Piece(slot["with"], text=text[:length]) if length or not edited else Piece({}, gone=True))
            text = text[length:]
        elif call := next(
            (c for c in calls if c.name == slot["call"] and (c.id == slot["id"] or c.id not in ids)), None
        ):
            calls.remove(call)
            result.append(Piece(slot["with"], call=call))
        else:
            result.append(Piece({}, gone=True))
    return result + [Piece({}, call=call) for call in calls]
