"""Tool calls from the Chat Completions API, put together from the fragments of a stream."""

from json import JSONDecoder
from typing import Any

from msgspec import Struct

from retinue.core.messages import ToolCall
from retinue.models.codecs.base import joined, tool_call


class _Function(Struct, gc=False):
    name: str | None = None
    arguments: Any = None


class Fragment(Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _Function | None = None
    extra_content: Any = None


class _Draft(Struct):
    """A tool call whose arguments are still arriving."""

    id: str | None
    name: str
    pieces: list[str]
    parsed: Any = None
    extra_content: Any = None

    def call(self) -> ToolCall:
        call = tool_call(self.name, self.parsed or joined(self.pieces), self.id)
        if call.malformed is not None and (arguments := _restated(self.pieces)) is not None:
            return tool_call(self.name, arguments, call.id)
        return call


class Calls(Struct, gc=False):
    drafts: list[_Draft] = []
    _latest: dict[int | None, _Draft] = {}

    def add(self, calls: list[Fragment], whole: bool) -> None:
        for call in calls:
            function = call.function or _Function()
            draft = None if whole else self._draft_of(call, function)
            if draft is None:
                draft = _Draft(call.id, "", [])
                self.drafts.append(draft)
            self._latest[call.index] = draft
            draft.id = draft.id or call.id
            if function.name and function.name != draft.name:
                draft.name += function.name
            if isinstance(function.arguments, str):
                draft.pieces.append(function.arguments)
            elif function.arguments is not None:
                draft.parsed = function.arguments
            draft.extra_content = call.extra_content or draft.extra_content

    def _draft_of(self, call: Fragment, function: _Function) -> _Draft | None:
        """The call that a fragment continues. Some servers give every call the same index, or none, or no id."""
        draft = self._latest.get(call.index)
        if draft is None:
            if not self.drafts or function.name:
                return None
            last = self.drafts[-1]
            return last if call.index is None or (not call.id and last.call().malformed) else None
        if call.id and draft.id and call.id != draft.id:
            known = next((other for other in self.drafts if other.id == call.id), None)
            return known or (None if function.name else draft)
        if function.name and draft.name and (function.arguments or function.name != draft.name):
            text = "".join(draft.pieces)
            if draft.parsed is not None or (text.strip() and tool_call("", text, "-").malformed is None):
                again = tool_call(function.name, function.arguments, "-").arguments
                same = call.id and (call.id, function.name) == (draft.id, draft.name)
                return draft if same and draft.call().arguments in ({}, again) else None
        return draft


def _restated(pieces: list[str]) -> Any:
    """The arguments, where a server sent all of them so far in each delta, or sent them twice, or beside a "{}"."""
    pieces = [piece for piece in pieces if piece]
    if len(pieces) > 1 and all(map(pieces[-1].startswith, pieces)):
        return pieces[-1]
    text = joined(pieces).strip()
    found: dict[str, Any] = {}
    while text:
        try:
            value, end = JSONDecoder().raw_decode(text)
        except (ValueError, RecursionError):
            return None
        if not isinstance(value, dict) or (found and value and value != found):
            return None
        text, found = text[end:].lstrip(), found or value
    return found if pieces else None
