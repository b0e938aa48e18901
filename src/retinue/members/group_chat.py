"""Members that take turns in one conversation."""

import re
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Literal, Unpack

from retinue.core.errors import ConfigError
from retinue.core.hooks import invoke
from retinue.core.messages import Message, ModelRequest
from retinue.engine.context import Step
from retinue.engine.conversation import Conversation, note
from retinue.engine.effects import decide
from retinue.engine.member import Member, MemberOptions, Output, as_members, require_member
from retinue.engine.model_call import Caller
from retinue.engine.scope import Contained, Scope, Seat
from retinue.engine.tree import log
from retinue.members.agent import Agent
from retinue.members.flows import as_count, as_function, is_met
from retinue.members.talk import opening_conversation, say, say_output, take_messages

Choice = str | Member[Any]
Speaker = Literal["round_robin", "model"] | Callable[[list[Message]], Choice | Awaitable[Choice]]

_MESSAGES_FOR_CHOOSING = 10


class GroupChat(Member[Output]):
    """Members take turns, and each hears the others' words but not their tool calls. The last said is the output.

    `speaker` and `until` functions get this run's conversation so far, as messages with `author` and `text`.
    """

    kind = "group_chat"
    _converses = True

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
        self.members, self.speaker = as_members(name, members), speaker
        self.until, self.max_turns = as_function(name, "until", until), as_count(name, "max_turns", max_turns)
        self._calls_model = speaker == "model"
        super().__init__(name=name, **options)

    async def _act(self, ctx: Scope, input: Any) -> Any:
        conversation, last, member = opening_conversation(ctx), "", None
        opened = len(conversation.messages) - 1
        for turn in range(self.max_turns):
            await take_messages(ctx, conversation, turn, f"w{turn}" if self.speaker != "round_robin" else f"g{turn}")
            member = await self._choose(ctx, conversation, opened, turn, member)
            if isinstance(member, Agent):
                others = ", ".join(other.name for other in self.members if other is not member)
                briefing = f"You are {member.name}, in a group conversation with {others or 'the user'}."
                output = await ctx.run_or_skip(
                    f"g{turn}", member, None, Seat("hears", conversation.heard_by(member.name), (), briefing)
                )
            else:
                output = await ctx.run_or_skip(f"g{turn}", member, conversation.as_text())
            if isinstance(output, Contained):
                if output.error:
                    say(ctx, conversation, f"~said{turn}", note(f"{member.name} failed: {output.error.args[0]}"))
                continue
            last = output
            say_output(ctx, conversation, f"~said{turn}", member, output)
            if self.until and await is_met(ctx, f"u{turn}", self.until, conversation.messages[opened:]):
                break
        return last

    async def _choose(
        self, ctx: Scope, conversation: Conversation, opened: int, turn: int, last: Member[Any] | None
    ) -> Member[Any]:
        in_turn = self.members[(self.members.index(last) + 1) % len(self.members) if last else 0]
        if self.speaker == "round_robin":
            return in_turn
        if self.speaker == "model":
            return await self._ask_model(ctx, conversation, turn) or in_turn
        speaker = self.speaker

        async def choose(_: Step) -> str:
            return require_member(
                self.name, "speaker=", await invoke(speaker, conversation.messages[opened:]), self.members
            ).name

        return require_member(self.name, "the journal", await decide(ctx, f"w{turn}", "speaker", choose), self.members)

    async def _ask_model(self, ctx: Scope, conversation: Conversation, turn: int) -> Member[Any] | None:
        async def build(_: Step) -> ModelRequest:
            roster = "\n".join(f"- {member.name}: {member.description}".rstrip(": ") for member in self.members)
            instructions = f"Choose who should speak next in this conversation. Reply with one name alone.\n{roster}"
            return ModelRequest(
                instructions=instructions, messages=[Message("user", conversation.as_text(_MESSAGES_FOR_CHOOSING))]
            )

        text = (await Caller(ctx, conversation, "speaker").ask(f"w{turn}", build)).response.text
        found = [
            (match.start(), -len(member.name), position)
            for position, member in enumerate(self.members)
            if (match := re.search(rf"(?<!\w){re.escape(member.name)}(?!\w)", text, re.IGNORECASE))
        ]
        if not found:
            log.warning("%s: the model named no member as the next speaker, so the next in turn speaks.", self.name)
        return self.members[min(found)[2]] if found else None
