"""A conversation is a view of events. A running agent, a replay and a session's history all build it here.

It is always valid: a tool call gets exactly one result, in the order of the calls, and that result is true.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from msgspec.structs import replace

from retinue.core import events as e
from retinue.core.files import File
from retinue.core.jsonio import as_text
from retinue.core.messages import Message, ToolCall
from retinue.core.shortening import Summary, handle_of, shortened
from retinue.core.values import thaw
from retinue.engine.format import keys
from retinue.engine.format.records import Record

NOT_RUN = "This call was not run: the run ended first."
NOT_APPROVED = "This call was not run: it was never approved."
NOT_ANSWERED = "The question was not answered."
UNKNOWN = "This call was interrupted, and its outcome is unknown. It may or may not have taken effect."
FAILED = "This call failed."
WITHHELD = "This call ran, but its result was withheld."

MESSAGES = "messages"  # the shape of an input that is a list of messages


def note(text: str) -> Message:
    return Message("user", text, note=True)


class Conversation:
    def __init__(self, messages: Sequence[Message] = ()) -> None:
        self.messages = list(messages)
        self.summary: Summary | None = None
        self.shortened: dict[int, Message] = {}  # by position
        self.tokens = 0  # as the provider last counted them
        self.route: ToolCall | None = None  # the last reply's routing call
        self._calls: dict[str, ToolCall] = {}
        self._results: dict[str, Message] = {}
        self._if_unfinished: dict[str, str] = {}  # what to say of a call that never gets a result

    def copy(self) -> "Conversation":
        other = Conversation(self.messages)
        other.summary, other.tokens, other.shortened = self.summary, self.tokens, self.shortened.copy()
        return other

    @property
    def shown(self) -> list[Message]:
        """The messages, with each preview or stub in the place of the message that it stands for."""
        if not self.shortened:
            return self.messages
        shown = self.messages.copy()
        for position, message in self.shortened.items():
            shown[position] = message
        return shown

    def _shorten(self, handles: set[str], characters: int) -> None:
        latest, self.tokens = self.latest(), 0
        for position, message in enumerate(self.messages):
            if message is not latest and handle_of(message) in handles:
                self.shortened[position] = shortened(message, characters)

    def add(self, message: Message) -> None:
        if self._calls:
            self.close()
        self.messages.append(message)

    def latest(self) -> Message | None:
        """The last thing that was said in the user's role."""
        return next((m for m in reversed(self.messages) if m.role == "user" and not m.note), None)

    def replace_latest(self, message: Message) -> None:
        latest = self.latest()
        self.messages = [message if other is latest else other for other in self.messages]

    def apply(self, event: e.Event) -> None:
        step, nested, _ = event.step.partition("/")
        match event:
            case e.ToolCallCompletedEvent() if not nested and step in self._calls:
                text, failed = as_text(event.result), event.status != "ok"
                if event.changed_arguments is not None:
                    changed = as_text(event.changed_arguments)
                    text = f"The person who approved this call changed its arguments to {changed}. Its result: {text}"
                self._results[step] = Message(
                    "tool", text, None, event.files, call_id=event.call_id, tool=event.tool, is_error=failed
                )
                if len(self._results) == len(self._calls):
                    self.close()
            case e.ModelCallCompletedEvent() if event.purpose == "reply":
                self._apply_reply(event)
            case e.MessageEvent():
                self.add(event.message)
            case e.HistoryCondensedEvent():
                covers = max(len(self.messages) - event.kept, 0)
                self.summary, self.tokens = Summary(note(event.summary), covers, event.after_overflow), 0
            case e.HistoryShortenedEvent():
                self._shorten(set(event.handles), event.characters)
            case e.ToolCallStartedEvent() if not nested:
                self._if_unfinished[step] = UNKNOWN
            case e.InputRequestedEvent(request=request) if request.kind == "approval":
                self._if_unfinished[step] = NOT_APPROVED
            case e.InputRequestedEvent(request=request) if request.tool == "ask_user":
                self._if_unfinished[step] = NOT_ANSWERED
            case e.InputAnsweredEvent(approved=True) if self._if_unfinished.get(step) == NOT_APPROVED:
                del self._if_unfinished[step]

    def absorb(self, records: Iterable[Record]) -> None:
        """Add what a run said, from its records."""
        records = list(records)
        verdicts = {record.event.run_id: record for record in records if record.event.step == keys.AFTER_RUN}
        for record in records:
            event = record.event
            if verdicts.get(event.run_id) is record:
                self._apply_after_run(event)
            if record.role == "public":
                self.apply(event)
            if record.role == "draft":
                self._if_unfinished[event.step] = WITHHELD
            elif (
                isinstance(event, e.CallFailedEvent) and record.final and self._if_unfinished.get(event.step) == UNKNOWN
            ):
                self._if_unfinished[event.step] = FAILED

    def _apply_after_run(self, verdict: e.Event) -> None:
        """An answer that `after_run` hooks rejected is taken back, and one that they replaced is replaced."""
        if self._calls or not self.messages or self.messages[-1].role != "assistant":
            return
        if isinstance(verdict, e.CallFailedEvent):
            self.messages.pop()
        elif isinstance(verdict, e.StepCompletedEvent) and verdict.result is not None:
            author = self.messages.pop().author
            if (text := as_text(verdict.result)).strip():
                self.messages.append(Message("assistant", text, author))

    def _apply_reply(self, event: e.ModelCallCompletedEvent) -> None:
        response = event.response
        calls = {}
        for position, call in enumerate(response.tool_calls):
            if position not in event.routing:
                calls[keys.tool_call(event.step, position)] = call
        self.route = response.tool_calls[event.routing[0]] if event.routing else None
        self.tokens = response.usage.total_tokens
        if calls or response.text.strip():
            # Reasoning that led only to a routing call would be left pointing at nothing.
            reasoning = () if event.routing and not calls else tuple(response.reasoning)
            self.add(Message("assistant", response.text, event.path[-1], (), tuple(calls.values()), reasoning))
            self._calls = calls

    def close(self) -> None:
        """Give every open call its result, or the reason that it has none."""
        for step, call in self._calls.items():
            self.messages.append(
                self._results.get(step)
                or Message(
                    "tool", self._if_unfinished.get(step, NOT_RUN), call_id=call.id, tool=call.name, is_error=True
                )
            )
        self._calls, self._results, self._if_unfinished = {}, {}, {}

    def spoken(self) -> list[Message]:
        """What was said aloud: no tool calls, results or reasoning."""
        return [
            replace(m, tool_calls=(), reasoning=()) if m.tool_calls or m.reasoning else m
            for m in self.messages
            if m.role != "tool" and (m.text or m.files)
        ]

    def heard_by(self, name: str) -> "Conversation":
        """A group's conversation as one member gets it: everyone else speaks in the user's role."""
        heard = [
            Message("user", f"{m.author}: {m.text}") if m.role == "assistant" and m.author not in (name, None) else m
            for m in self.spoken()
        ]
        return Conversation(heard if heard and heard[-1].role == "user" else [*heard, note("Go on.")])

    def as_text(self, last: int = 0) -> str:
        """For a member that is not an agent. A lone message is given as it is."""
        said = self.spoken()[-last:]
        if len(said) == 1 and said[0].role == "user":
            return said[0].text
        return "\n\n".join(m.text if m.note else f"{m.author or m.role}: {m.text}" for m in said)


def as_messages(value: Any) -> list[Message] | None:
    """An input as messages, if it is made of messages, or of texts and files."""
    items = value if isinstance(value, list | tuple) else [value]
    if items and all(isinstance(item, Message) for item in items):
        return list(items)
    if any(isinstance(item, File) for item in items) and all(isinstance(item, File | str) for item in items):
        text = "\n".join(item for item in items if isinstance(item, str))
        return [Message("user", text, files=tuple(item for item in items if isinstance(item, File)))]
    return None


def opening(data: Any, shape: Any) -> list[Message]:
    """The messages that a stored input begins a conversation with."""
    if shape == MESSAGES:
        return [thaw(item, f"{Message.__module__}:Message") for item in data]
    return [Message("user", as_text(data))]
