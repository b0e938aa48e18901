"""What the members that keep a conversation do with it. Each addition is journaled, so a replay makes it again."""

from typing import Any

from retinue.core.events import MessageEvent
from retinue.core.jsonio import as_text
from retinue.core.messages import Message
from retinue.core.values import to_json
from retinue.engine.conversation import Conversation
from retinue.engine.member import Member
from retinue.engine.scope import Scope


def opening_conversation(ctx: Scope) -> Conversation:
    """A copy of the conversation as it stands when a run begins."""
    if ctx.seat:
        return ctx.seat.conversation.copy()
    conversation = ctx.earlier.copy() if ctx.earlier else Conversation()
    conversation.add(ctx.said)
    return conversation


def say(ctx: Scope, conversation: Conversation, segment: str, message: Message) -> None:
    conversation.apply(ctx.once(segment, MessageEvent, message=message))


def say_output(ctx: Scope, conversation: Conversation, segment: str, member: Member[Any], output: object) -> None:
    say(ctx, conversation, segment, Message("assistant", as_text(to_json(output)), member.name))


async def take_messages(ctx: Scope, conversation: Conversation, turn: int, next_segment: str) -> bool:
    """Add the messages that were sent in mid-run. On a replay they join where they first did."""
    inbox = ctx.tree.inbox
    if not (ctx.past or inbox):
        return False
    count = 0
    while (past := ctx.past_of(f"i{turn}.{count}")) and past.done:
        conversation.apply(ctx.once(past.segment, MessageEvent))
        count += 1
    following = ctx.past_of(next_segment)
    if inbox and ctx.reachable and not (following and (following.done or following.draft or following.run)):
        if following:
            ctx.tree.visit(following, enters=False)
        await ctx.gate()
        while inbox:
            signal, text = inbox.pop(0)
            conversation.apply(ctx.once(f"i{turn}.{count}", MessageEvent, shape=signal, message=Message("user", text)))
            count += 1
    return count > 0
