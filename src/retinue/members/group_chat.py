"""Members that take turns in one conversation."""

import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal, Unpack

from retinue.core.context import Context, Output
from retinue.core.errors import ConfigError, RunError
from retinue.core.hooks import invoke
from retinue.core.log import log
from retinue.core.messages import Message, ModelRequest
from retinue.core.patterns import PatternContext, SharedConversation
from retinue.member import Member, MemberOptions, Pattern
from retinue.members.arguments import as_count, as_function, find_member, most_history_needed, require_members
from retinue.members.flows import is_met

Choice = str | Member[Any]
Speaker = Literal["round_robin", "model"] | Callable[[list[Message]], Choice | Awaitable[Choice]]

_MESSAGES_FOR_CHOOSING = 10
_LEAST_FOR_CHOOSING = 100  # characters


class GroupChat(Pattern[Output]):
    """Members take turns, and each hears the others' words but not their tool calls. The last said is the output.

    `speaker` and `until` functions get this run's conversation so far, as messages with `author` and `text`.
    """

    kind = "group_chat"

    def __init__(
        self,
        *,
        name: str,
        members: Iterable[Member[Any]],
        speaker: Speaker = "round_robin",
        until: Callable[[list[Message]], bool | Awaitable[bool]] | None = None,
        max_turns: int = 10,
        **options: Unpack[MemberOptions],
    ) -> None:
        if speaker not in ("round_robin", "model") and not callable(speaker):
            raise ConfigError(f'{name}: speaker= takes "round_robin", "model" or a function, not {speaker!r}.')
        if callable(speaker):
            as_function(name, "speaker", speaker)
        self.members, self.speaker = require_members(name, members), speaker
        self.until, self.max_turns = as_function(name, "until", until), as_count(name, "max_turns", max_turns)
        self.history_needed = None if speaker == "model" else most_history_needed(self.members)
        super().__init__(name=name, members=self.members, **options)

    def models_used(self) -> list[None]:
        return [None] if self.speaker == "model" else []

    async def act(self, ctx: PatternContext, input: Any) -> Any:
        conversation, output, member = ctx.conversation(), "", None
        opened = len(conversation.messages) - 1
        for turn in range(self.max_turns):
            await conversation.take_messages()
            member = await self._choose(ctx, opened, turn, member)
            others = ", ".join(other.name for other in self.members if other is not member)
            briefing = f"You are {member.name}, in a group conversation with {others or 'the user'}."
            try:
                output = await conversation.give_turn(member, briefing=briefing, step=f"g{turn}")
            except RunError as error:
                if ctx.contain(error):
                    conversation.say(f"{member.name} failed: {error.args[0]}", step=f"~said{turn}")
                continue
            if self.until and await is_met(ctx, f"u{turn}", self.until, conversation.messages[opened:]):
                break
        return output

    async def _choose(self, ctx: PatternContext, opened: int, turn: int, last: Member[Any] | None) -> Member[Any]:
        in_turn = self.members[(self.members.index(last) + 1) % len(self.members) if last else 0]
        if self.speaker == "round_robin":
            return in_turn
        if self.speaker == "model":
            return await self._ask_model(ctx.conversation(), turn) or in_turn
        choose = self.speaker

        async def speaker() -> str:
            choice = await invoke(choose, ctx.conversation().messages[opened:])
            return find_member(self.name, "speaker=", choice, self.members).name

        return find_member(self.name, "the journal", await ctx.decide(speaker, step=f"w{turn}"), self.members)

    async def _ask_model(self, conversation: SharedConversation, turn: int) -> Member[Any] | None:
        said = conversation.transcript(_MESSAGES_FOR_CHOOSING)

        async def build(_: Context) -> ModelRequest:
            roster = "\n".join(f"- {member.name}: {member.description}".rstrip(": ") for member in self.members)
            instructions = f"Choose who should speak next in this conversation. Reply with one name alone.\n{roster}"
            return ModelRequest(instructions=instructions, messages=[Message("user", said)])

        async def shrink() -> bool:
            nonlocal said
            said = said[len(said) // 2 :]
            return len(said) >= _LEAST_FOR_CHOOSING

        text = (
            await conversation.call_model(build, purpose="speaker", on_overflow=shrink, step=f"w{turn}")
        ).response.text
        found = [
            (match.start(), -len(name), position)
            for position, member in enumerate(self.members)
            for name in (member.name, *member.previous_names)
            if (match := re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text, re.IGNORECASE))
        ]
        if not found:
            log.warning("%s: the model named no member as the next speaker, so the next in turn speaks.", self.name)
        return self.members[min(found)[2]] if found else None
