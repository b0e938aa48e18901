"""How much of a long conversation a model is sent. The journal always keeps all of it."""

from dataclasses import dataclass

from retinue.core.context import Context
from retinue.core.errors import ConfigError
from retinue.core.events import HistoryCondensedEvent
from retinue.core.jsonio import as_text
from retinue.core.limits import is_number
from retinue.core.messages import Message, ModelRequest
from retinue.core.patterns import PatternContext
from retinue.models.choice import ModelChoice, as_model_choice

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
    model: ModelChoice | None = None

    def __post_init__(self) -> None:
        if (self.last is None) == (self.condense_at is None) or (self.model and self.condense_at is None):
            raise ConfigError("History takes either last=N, or condense_at=TOKENS with an optional model=.")
        if not (is_number(self.last) or is_number(self.condense_at, least=1)):
            raise ConfigError("History(last=) takes a whole number of at least 0, and condense_at= one of at least 1.")
        as_model_choice(self.model, "History")


def _opens_exchange(message: Message) -> bool:
    return message.role == "user" and not message.note


def _size(message: Message) -> int:
    return len(message.text) + sum(len(call.name) + len(as_text(call.arguments)) for call in message.tool_calls)


class Window:
    """One run's view of its conversation."""

    def __init__(self, history: History, ctx: PatternContext) -> None:
        conversation = ctx.conversation()
        self._history, self._ctx, self._conversation = history, ctx, conversation
        starts = [i for i, message in enumerate(conversation.messages) if _opens_exchange(message)] or [0]
        self._task = starts[-1]
        self._first = 0 if history.last is None else starts[-history.last - 1 :][0]

    def messages(self) -> list[Message]:
        messages, (summary, cut) = self._conversation.messages, self._conversation.summary
        if self._history.condense_at and summary:
            task = messages[self._task : self._task + 1] if cut > self._task else []
            return [summary, *task, *messages[cut:]]
        return messages[self._first :]

    async def condense(self, turn: int) -> None:
        ctx, conversation, (summary, old_cut) = self._ctx, self._conversation, self._conversation.summary
        cut = 0 if ctx.recorded(f"m{turn}") else self._cut()
        if not (cut or ctx.recorded(f"~condensed{turn}")):
            return
        older = [*([summary] if summary else []), *conversation.messages[old_cut:cut]]

        async def build(_: Context) -> ModelRequest:
            return ModelRequest(instructions=_SUMMARISE, messages=[Message("user", "\n".join(map(_line, older)))])

        reply = await conversation.call_model(
            build, purpose="summary", model=self._history.model, step=f"~summary{turn}"
        )
        if reply.response.text.strip():  # with no summary, it is better to send everything
            text, kept = f"Summary of the conversation so far:\n{reply.response.text}", len(conversation.messages) - cut
            conversation.record(HistoryCondensedEvent, step=f"~condensed{turn}", summary=text, kept=kept)

    def _cut(self) -> int:
        """Where the summary should end, so that about half of the threshold is left. 0 if none is needed."""
        conversation, threshold = self._conversation, self._history.condense_at
        if threshold is None:
            return 0
        messages = conversation.messages
        sizes = [_size(message) for message in messages[conversation.summary[1] :]]
        tokens = max(sum(sizes) / _CHARACTERS_PER_TOKEN, conversation.tokens)
        if tokens <= threshold:
            return 0
        room, left, cut = sum(sizes) * threshold / tokens / 2, sum(sizes), 0
        for position, size in enumerate(sizes, conversation.summary[1]):
            # Before this run, cut between exchanges. Within it, between rounds. Never between a call and its result.
            if _opens_exchange(messages[position]) or (
                position > self._task + 1 and messages[position].role == "assistant"
            ):
                cut = position
                if left <= room:
                    break
            left -= size
        return cut if cut > conversation.summary[1] else 0


def _line(message: Message) -> str:
    calls = "".join(f" [calls {call.name} with {as_text(call.arguments)}]" for call in message.tool_calls)
    speaker = f"result of {message.tool}" if message.role == "tool" else message.author or message.role
    return f"{speaker}: {message.text}{calls}"
