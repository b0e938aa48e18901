"""OpenAI Agents SDK: handoffs."""

from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

set_tracing_disabled(True)


def build(members, url):
    model = OpenAIChatCompletionsModel("desk", AsyncOpenAI(base_url=url, api_key="none", timeout=None))
    agents = [
        Agent(
            name=member["name"],
            handoff_description=member["description"],
            instructions=member["instructions"],
            tools=[function_tool(tool) for tool in member["tools"]],
            model=model,
        )
        for member in members
    ]
    for agent in agents:
        agent.handoffs = [other for other in agents if other is not agent]

    async def ask(text):
        return (await Runner.run(agents[0], text)).final_output

    return ask
