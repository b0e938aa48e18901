"""Microsoft Agent Framework: Agent, as_tool with stream_callback."""

from agent_framework import Agent, tool
from agent_framework.openai import OpenAIChatCompletionClient

from rig.settings import BASE_URL, KEY, MAX_ROUNDS, MODEL, QUESTION


def agent(name, prompt, tools=None):
    client = OpenAIChatCompletionClient(model=MODEL, base_url=BASE_URL, api_key=KEY)
    client.function_invocation_configuration["max_iterations"] = MAX_ROUNDS
    return Agent(client=client, name=name, instructions=prompt, tools=tools)


def plain(prompt, tools):
    root = agent("root", prompt, [tool(t) for t in tools])

    async def run():
        return (await root.run(QUESTION)).text

    return run


def deltas(root, side):
    async def run():
        async for update in root.run(QUESTION, stream=True):
            yield update.text
        while side:  # members' deltas come by callback, not in the root's stream
            yield side.pop()

    return run


def streamed(prompt):
    return deltas(agent("root", prompt), [])


def nested(root, mid, leaf):
    side, member = [], agent("leaf", leaf)
    for name, prompt in (("mid", mid), ("root", root)):
        member = agent(name, prompt, [member.as_tool(stream_callback=lambda update: side.append(update.text))])
    return deltas(member, side)
