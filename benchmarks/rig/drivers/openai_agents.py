"""OpenAI Agents SDK: Chat Completions model, as_tool with on_stream, SQLiteSession."""

from contextlib import asynccontextmanager

from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

from rig.settings import BASE_URL, KEY, MAX_ROUNDS, MODEL, QUESTION

set_tracing_disabled(True)


def agent(name, prompt, tools=()):
    model = OpenAIChatCompletionsModel(MODEL, AsyncOpenAI(base_url=BASE_URL, api_key=KEY))
    return Agent(name=name, instructions=prompt, model=model, tools=list(tools))


def plain(prompt, tools, session=None):
    root = agent("root", prompt, map(function_tool, tools))

    async def run():
        return (await Runner.run(root, QUESTION, max_turns=MAX_ROUNDS, session=session)).final_output

    return run


def text(event):
    if event.type == "raw_response_event" and event.data.type == "response.output_text.delta":
        return event.data.delta


def deltas(root, side):
    async def run():
        async for event in Runner.run_streamed(root, QUESTION).stream_events():
            yield text(event)
        while side:  # members' deltas come by callback, not in the root's stream
            yield side.pop()

    return run


def streamed(prompt):
    return deltas(agent("root", prompt), [])


def nested(root, mid, leaf):
    side, member = [], agent("leaf", leaf)

    async def on_stream(payload):
        side.append(text(payload["event"]))

    for name, prompt in (("mid", mid), ("root", root)):
        member = agent(name, prompt, [member.as_tool(member.name, "Delegate.", on_stream=on_stream)])
    return deltas(member, side)


@asynccontextmanager
async def stored(prompt, tools, path):
    session = SQLiteSession("s", path)
    yield plain(prompt, tools, session)
    session.close()
