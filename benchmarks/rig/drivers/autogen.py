"""AutoGen AgentChat. Agents hold their history, so each run builds its own; client and tools are shared."""

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.messages import ModelClientStreamingChunkEvent
from autogen_core.tools import FunctionTool
from autogen_ext.models.openai import OpenAIChatCompletionClient

from rig.settings import BASE_URL, KEY, MAX_ROUNDS, MODEL, QUESTION


def model(**extra):
    return OpenAIChatCompletionClient(model=MODEL, base_url=BASE_URL, api_key=KEY, **extra)


def agent(name, client, prompt, **extra):
    return AssistantAgent(name, client, system_message=prompt, max_tool_iterations=MAX_ROUNDS, **extra)


def plain(prompt, tools):
    client, tools = model(), [FunctionTool(t, description=t.__doc__) for t in tools]

    async def run():
        return (await agent("root", client, prompt, tools=tools).run(task=QUESTION)).messages[-1].content

    return run


async def deltas(root):
    async for event in root.run_stream(task=QUESTION):
        if isinstance(event, ModelClientStreamingChunkEvent):
            yield event.content


def streamed(prompt):
    client = model()
    return lambda: deltas(agent("root", client, prompt, model_client_stream=True))


def nested(root, mid, leaf):
    from autogen_agentchat.tools import AgentTool

    client, boss = model(), model(parallel_tool_calls=False)

    def run():
        member = agent("leaf", client, leaf, model_client_stream=True)
        for name, prompt in (("mid", mid), ("root", root)):
            tool = AgentTool(member, return_value_as_last_message=True)
            member = agent(name, boss, prompt, tools=[tool], model_client_stream=True)
        return deltas(member)

    return run
