"""Has a model summarise messages, in parts if they do not fit its own context window."""

from collections.abc import Iterable

from retinue.core.context import Context
from retinue.core.errors import RunError, is_overflow
from retinue.core.events import ModelCallCompletedEvent
from retinue.core.jsonio import as_text
from retinue.core.messages import Message, ModelRequest
from retinue.core.patterns import PatternContext
from retinue.models.choice import ModelChoice

_SMALLEST_PART = 200  # characters
_INSTRUCTIONS = (
    "Summarise this conversation for the assistant that will continue it. Keep every name, number, id, decision and "
    "open question, and what each tool call did. Reply with the summary alone."
)


class Summary:
    """One summary. `name` tells its steps from those of the run's other summaries."""

    def __init__(self, ctx: PatternContext, model: ModelChoice | None, name: str) -> None:
        self._ctx, self._model = ctx, model
        self._whole, self._parts = f"~summary{name}", f"~summary-parts{name}"

    async def write(self, messages: Iterable[Message]) -> str:
        """Empty if the model said nothing, or could not read even a small part."""
        text = "\n".join(map(_line, messages))
        if not self._ctx.recorded(self._parts):
            try:
                return await self._ask(text, self._whole)
            except RunError as error:
                if not is_overflow(error):
                    raise
        return await self._ctx.decide(self._in_parts, text, step=self._parts)

    async def replay(self) -> None:
        """Pass over a summary that an earlier attempt finished, so that what its hooks wrote to the state is kept."""
        if self._ctx.recorded(self._parts) or isinstance(self._ctx.recorded(self._whole), ModelCallCompletedEvent):
            await self.write([])

    async def _in_parts(self, text: str) -> str:
        """Each part is read with the summary of those before it. A part that does not fit is halved."""
        summary, start, size = "", 0, len(text) // 2
        while start < len(text):
            if size < _SMALLEST_PART:
                return ""
            before = f"Summary of what came before:\n{summary}\n\nIt goes on:\n" if summary else ""
            try:
                summary = await self._ask(before + text[start : start + size], f"{self._whole}:{start}:{size}")
                start += size
            except RunError as error:
                if not is_overflow(error):
                    raise
                size //= 2
        return summary

    async def _ask(self, text: str, step: str) -> str:
        async def build(_: Context) -> ModelRequest:
            return ModelRequest(instructions=_INSTRUCTIONS, messages=[Message("user", text)])

        reply = await self._ctx.conversation().call_model(build, purpose="summary", model=self._model, step=step)
        return reply.response.text.strip()


def _line(message: Message) -> str:
    calls = "".join(f" [calls {call.name} with {as_text(call.arguments)}]" for call in message.tool_calls)
    speaker = f"result of {message.tool}" if message.role == "tool" else message.author or message.role
    return f"{speaker}: {message.text}{calls}"
