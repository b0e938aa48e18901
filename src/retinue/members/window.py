"""The part of its conversation that an agent's model is sent.

There are three ways to send less: leave out old exchanges, *shorten* single messages to a preview or a stub, and
*condense* older messages into a summary. The last two are recorded as events, so that a resume and later turns send the
same. None of them separates a tool call from its result, or touches the *task*, which is the user's latest message.
"""

from collections.abc import Iterable
from itertools import count

from retinue.core.events import HistoryCondensedEvent, HistoryShortenedEvent
from retinue.core.jsonio import as_text
from retinue.core.messages import Message
from retinue.core.patterns import PatternContext
from retinue.core.shortening import READ_RESULT, handle_of
from retinue.members.history import History
from retinue.members.read_result import read_result_tool
from retinue.members.summaries import Summary
from retinue.tools.base import Tool

_CHARACTERS_PER_TOKEN = 4
# Sizes are in characters.
_FILE_SIZE = 6000  # about what an image costs
_NOTE_SIZE = 150  # of the line that a shortened message gains
_PREVIEWS = (8000, 2000, 400)  # tried in turn after an overflow
_PAGE = 4000  # of `read_result`, unless the history has a `result_limit`
# Clearing changes the start of the request, which loses the provider's cache. So results are cleared this many at once.
_BATCH = 8
_LEFT_OUT = "The earlier part of this conversation was too long, and has been left out."


def _opens_exchange(message: Message) -> bool:
    return message.role == "user" and not message.note


def _opening_before(messages: list[Message], end: int, default: int = 0) -> int:
    """Where the last exchange before `end` opens."""
    for position in range(end - 1, -1, -1):
        if _opens_exchange(messages[position]):
            return position
    return default


def _size(message: Message) -> int:
    calls = sum(len(call.name) + len(as_text(call.arguments)) for call in message.tool_calls)
    return len(message.text) + calls + _FILE_SIZE * len(message.files)


class Window:
    def __init__(self, history: History | None, ctx: PatternContext) -> None:
        self._history, self._ctx, self._conversation = history, ctx, ctx.conversation()
        messages, last = self._conversation.messages, history.last if history else None
        self._task = _opening_before(messages, len(messages))
        self._first = 0 if last is None else self._task
        for _ in range(min(last or 0, self._task)):
            self._first = _opening_before(messages, self._first, self._first)
        self._turn = self._shortenings = self._summaries = 0  # the last two count within a turn
        self._checked = 0  # how many messages have been held to the `result_limit`
        self._reader: Tool | None = None

    def messages(self) -> list[Message]:
        shown, summary = self._conversation.shown, self._summary()
        if summary is None:
            return shown[self._first :] if self._first else shown
        start = self._start()
        return [summary, *(shown[self._task : self._task + 1] if start > self._task else []), *shown[start:]]

    def reader(self) -> Tool | None:
        """The tool `read_result`, once there is something for it to read."""
        if self._reader is None and self._conversation.shown is not self._conversation.messages:
            limit = self._history and self._history.result_limit
            self._reader = read_result_tool(
                self._conversation.messages, limit * _CHARACTERS_PER_TOKEN if limit else _PAGE
            )
        return self._reader

    def _summary(self) -> Message | None:
        summary = self._conversation.summary
        is_wanted = summary and (summary.after_overflow or (self._history and self._history.condense_at))
        return summary.message if summary and is_wanted and summary.covers > self._first else None

    def _start(self) -> int:
        """The first message that is sent as itself."""
        summary = self._conversation.summary
        return summary.covers if summary and self._summary() else self._first

    async def prepare(self, turn: int) -> None:
        """Apply the history's options before a model call, or what an earlier attempt did there."""
        self._turn, self._shortenings, self._summaries = turn, 0, 0
        if self._ctx.resumed:
            await self._replay()
        if (history := self._history) is None or self._summaries or self._ctx.recorded(f"m{turn}"):
            return
        if history.result_limit is not None:
            messages = self._conversation.messages
            new, self._checked = range(max(self._checked, self._start()), len(messages)), len(messages)
            limit = history.result_limit * _CHARACTERS_PER_TOKEN
            self._shorten((i for i in new if len(messages[i].text) > limit and self._is_result(i, READ_RESULT)), limit)
        if history.keep_results is not None and len(old := self._old_results(history.keep_results)) >= _BATCH:
            self._shorten(old, 0)
        if history.condense_at is not None:
            size = sum(map(_size, self._conversation.shown[self._start() :]))
            if (tokens := max(size / _CHARACTERS_PER_TOKEN, self._conversation.tokens)) > history.condense_at:
                await self._condense(self._cut(size * history.condense_at / tokens / 2))

    async def shrink(self) -> bool:
        """The model has refused the request as too long. Do the mildest thing left. False if there is none."""
        if self._preview(_PREVIEWS[0]) or self._shorten(self._old_results(0), 0, overflow=True):
            return True
        shown, start = self._conversation.shown, self._start()
        newest = range(self._cut(0) or start, len(shown))
        older = sum(_size(shown[i]) for i in range(start, newest.start) if i != self._task)
        # A summary costs a call, so first see whether the newest messages are the larger part.
        if sum(_size(shown[i]) for i in newest if i != self._task) > older and self._preview(_PREVIEWS[1]):
            return True
        if await self._condense(self._cut(sum(map(_size, shown[start:])) / 2), overflow=True):
            return True
        if any(map(self._preview, _PREVIEWS[1:])):
            return True
        everything = self._task if self._task == len(shown) - 1 else len(shown)
        return await self._condense(everything, overflow=True) or self._drop_summary()

    def _is_result(self, position: int, except_of: str = "") -> bool:
        message = self._conversation.messages[position]
        return message.role == "tool" and message.tool != except_of

    def _old_results(self, keep: int) -> list[int]:
        """The results before the last `keep` that a stub would shorten. Those that the model has yet to read stay."""
        shown = self._conversation.shown
        results = [i for i in range(self._start(), len(shown)) if shown[i].role == "tool"]
        unread = next(n for n in count() if n == len(shown) or shown[-1 - n].role == "assistant")
        old = results[: max(len(results) - keep, 0)]
        return [i for i in old if i < len(shown) - unread and _size(shown[i]) > 2 * _NOTE_SIZE]

    def _preview(self, characters: int) -> bool:
        shown, latest = self._conversation.shown, self._latest()
        sent = (i for i in range(self._start(), len(shown)) if i not in (self._task, latest))
        long = (i for i in sent if len(shown[i].text) + _FILE_SIZE * len(shown[i].files) > characters + 2 * _NOTE_SIZE)
        return self._shorten(long, characters, overflow=True)

    def _latest(self) -> int:
        messages = self._conversation.messages
        return _opening_before(messages, len(messages))

    def _shorten(self, positions: Iterable[int], characters: int, *, overflow: bool = False) -> bool:
        messages, shown = self._conversation.messages, self._conversation.shown
        longer = (i for i in positions if shown[i] is messages[i] or _size(shown[i]) > characters + 2 * _NOTE_SIZE)
        if handles := tuple(handle_of(messages[i]) for i in longer):
            self._record_shortening(handles=handles, characters=characters, after_overflow=overflow)
        return bool(handles)

    def _record_shortening(self, **fields: object) -> None:
        self._conversation.record(HistoryShortenedEvent, step=f"~shortened{self._turn}.{self._shortenings}", **fields)
        self._shortenings += 1

    def _cut(self, room: float) -> int:
        """Where a summary should end, so that about `room` characters are left after it. 0 if there is no place."""
        shown, start, cut = self._conversation.shown, self._start(), 0
        left = sum(map(_size, shown[start:]))
        for position in range(start, len(shown)):
            # Before this run, cut between exchanges. Within it, between rounds.
            message = shown[position]
            if _opens_exchange(message) or (position > self._task + 1 and message.role == "assistant"):
                cut = position
                if left <= room:
                    break
            left -= _size(message)
        return cut if cut > start else 0

    def _summary_name(self) -> str:
        return f"{self._turn}.{self._summaries}" if self._summaries else str(self._turn)

    async def _condense(self, cut: int, *, overflow: bool = False) -> bool:
        if cut <= (start := self._start()):
            return False
        earlier, model = self._summary(), self._history.model if self._history else None
        older = [*([earlier] if earlier else []), *self._conversation.shown[start:cut]]
        if text := await Summary(self._ctx, model, self._summary_name()).write(older):
            self._record_summary(f"Summary of the conversation so far:\n{text}", cut, overflow)
        elif overflow:
            self._record_summary(_LEFT_OUT, cut, overflow)
        else:  # with no summary, it is better to send everything
            self._summaries += 1
        return True

    def _drop_summary(self) -> bool:
        if (summary := self._summary()) is None or summary.text == _LEFT_OUT:
            return False
        self._record_summary(_LEFT_OUT, self._start(), True)
        return True

    def _record_summary(self, text: str, cut: int, overflow: bool) -> None:
        kept, step = len(self._conversation.messages) - cut, f"~condensed{self._summary_name()}"
        self._conversation.record(HistoryCondensedEvent, step=step, summary=text, kept=kept, after_overflow=overflow)
        self._summaries += 1

    async def _replay(self) -> None:
        """`record` gives back what is stored under a name, whatever fields it is passed."""
        while self._ctx.recorded(f"~shortened{self._turn}.{self._shortenings}"):
            self._record_shortening()
        # A first summary that came out empty left no event, but later ones may follow it.
        if not self._ctx.recorded(f"~condensed{self._turn}") and self._ctx.recorded(f"~condensed{self._turn}.1"):
            self._summaries = 1
        while self._ctx.recorded(f"~condensed{self._summary_name()}"):
            await Summary(self._ctx, None, self._summary_name()).replay()
            self._record_summary("", 0, False)
