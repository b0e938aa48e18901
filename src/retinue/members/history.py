"""How much of a long conversation a model is sent. The journal always keeps all of it."""

from dataclasses import dataclass

from retinue.core.errors import ConfigError
from retinue.core.events import HistoryCondensedEvent
from retinue.core.jsonio import as_text
from retinue.core.limits import is_number
from retinue.core.messages import Message, ModelRequest
from retinue.engine.context import Step
from retinue.engine.conversation import Conversation
from retinue.engine.member import as_model
from retinue.engine.model_call import Caller
from retinue.engine.scope import Scope
from retinue.models.base import Model

_CHARACTERS_PER_TOKEN = 4
_SUMMARISE = (
    "Summarise this conversation for the assistant that will continue it. Keep every name, number, id, decision and "
    "open question, and what each tool call did. Reply with the summary alone."
)


@dataclass(frozen=True, kw_only=True)
class History:
    """Send only the `last` exchanges before this one, or condense older messages once there are `condense_at` tokens.

    An exchange is a user's message and all that follows it. `model` writes the summary; the default is the agent's own.
    """

    last: int | None = None
    condense_at: int | None = None
    model: Model | str | None = None

    def __post_init__(self) -> None:
        if (self.last is None) == (self.condense_at is None) or (self.model and self.condense_at is None):
            raise ConfigError("History takes either last=N, or condense_at=TOKENS with an optional model=.")
        if not (is_number(self.last) or is_number(self.condense_at, least=1)):
            raise ConfigError("History(last=) takes a whole number of at least 0, and condense_at= one of at least 1.")
        as_model(self.model, "History")


def _opens_exchange(message: Message) -> bool:
    return message.role == "user" and not message.note


def _size(message: Message) -> int:
    return len(message.text) + sum(len(call.name) + len(as_text(call.arguments)) for call in message.tool_calls)


class Window:
    """One run's view of its conversation."""

    def __init__(self, history: History, ctx: Scope, conversation: Conversation) -> None:
        self._history, self._ctx, self._conversation = history, ctx, conversation
        starts = [i for i, message in enumerate(conversation.messages) if _opens_exchange(message)] or [0]
        self._task = starts[-1]
        self._first = 0 if history.last is None else starts[-history.last - 1 :][0]

    def messages(self) -> list[Message]:
        conversation = self._conversation
        if self._history.condense_at and conversation.summary:
            task = conversation.messages[self._task : self._task + 1] if conversation.cut > self._task else []
            return [conversation.summary, *task, *conversation.messages[conversation.cut :]]
        return conversation.messages[self._first :]

    async def condense(self, turn: int) -> None:
        ctx, conversation, segment = self._ctx, self._conversation, f"~summary{turn}"
        if (past := ctx.past_of(f"~condensed{turn}")) and past.done:
            ctx.tree.state.replay(ctx.past.children[segment].writes() if ctx.past else ())
            return conversation.apply(past.done.event)
        if ctx.past_of(f"m{turn}") or not (cut := self._cut()):
            return
        older = [
            *([conversation.summary] if conversation.summary else []),
            *conversation.messages[conversation.cut : cut],
        ]

        async def build(_: Step) -> ModelRequest:
            return ModelRequest(instructions=_SUMMARISE, messages=[Message("user", "\n".join(map(_line, older)))])

        reply = await Caller(ctx, conversation, "summary", self._history.model).ask(segment, build)
        if reply.response.text.strip():  # with no summary, it is better to send everything
            summary = f"Summary of the conversation so far:\n{reply.response.text}"
            kept = len(conversation.messages) - cut
            conversation.apply(ctx.once(f"~condensed{turn}", HistoryCondensedEvent, summary=summary, kept=kept))

    def _cut(self) -> int:
        """Where the summary should end, so that about half of the threshold is left. 0 if none is needed."""
        conversation, threshold = self._conversation, self._history.condense_at
        if threshold is None:
            return 0
        messages = conversation.messages
        sizes = [_size(message) for message in messages[conversation.cut :]]
        tokens = max(sum(sizes) / _CHARACTERS_PER_TOKEN, conversation.tokens)
        if tokens <= threshold:
            return 0
        room, left, cut = sum(sizes) * threshold / tokens / 2, sum(sizes), 0
        for position, size in enumerate(sizes, conversation.cut):
            # Before this run, cut between exchanges. Within it, between rounds. Never between a call and its result.
            if _opens_exchange(messages[position]) or (
                position > self._task + 1 and messages[position].role == "assistant"
            ):
                cut = position
                if left <= room:
                    break
            left -= size
        return cut if cut > conversation.cut else 0


def _line(message: Message) -> str:
    calls = "".join(f" [calls {call.name} with {as_text(call.arguments)}]" for call in message.tool_calls)
    speaker = f"result of {message.tool}" if message.role == "tool" else message.author or message.role
    return f"{speaker}: {message.text}{calls}"
