"""Pydantic AI: run, run_stream_events, delegation from inside a tool."""

from pydantic_ai import Agent, PartDeltaEvent, PartStartEvent, RunContext, TextPart, TextPartDelta, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from rig.settings import BASE_URL, KEY, MODEL, QUESTION


def agent(prompt, tools=()):
    model = OpenAIChatModel(MODEL, provider=OpenAIProvider(base_url=BASE_URL, api_key=KEY))
    return Agent(model, instructions=prompt, tools=tools)


def plain(prompt, tools):
    root = agent(prompt, tools)

    async def run():
        return (await root.run(QUESTION, usage_limits=UsageLimits(request_limit=None))).output

    return run


def text(event):
    if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
        return event.delta.content_delta
    if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
        return event.part.content


def deltas(root, side):
    async def run():
        async with root.run_stream_events(QUESTION) as events:
            async for event in events:
                yield text(event)
        while side:  # members' deltas come by callback, not in the root's stream
            yield side.pop()

    return run


def streamed(prompt):
    return deltas(agent(prompt), [])


def nested(root, mid, leaf):
    side = []

    async def handler(ctx, events):
        async for event in events:
            side.append(text(event))

    def as_tool(member):
        async def delegate(ctx: RunContext, task: str) -> str:
            """Delegate a task."""
            return (await member.run(task, usage=ctx.usage, event_stream_handler=handler)).output

        return delegate

    return deltas(agent(root, [as_tool(agent(mid, [as_tool(agent(leaf))]))]), side)
