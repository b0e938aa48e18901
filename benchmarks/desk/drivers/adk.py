"""Google ADK: sub-agents, which may transfer to their parent and to each other."""

from google.adk.agents import Agent
from google.adk.integrations.openai import OpenAILlm
from google.adk.runners import InMemoryRunner
from google.genai import types


def build(members, url):
    def agent(member, **extra):
        return Agent(
            name=member["name"],
            description=member["description"],
            instruction=member["instructions"],
            tools=member["tools"],
            model=OpenAILlm(model="desk", base_url=url, api_key="none"),
            **extra,
        )

    runner = InMemoryRunner(agent(members[0], sub_agents=[agent(member) for member in members[1:]]), app_name="desk")

    async def ask(text):
        session = await runner.session_service.create_session(app_name="desk", user_id="u")
        message = types.Content(role="user", parts=[types.Part(text=text)])
        events = [event async for event in runner.run_async(user_id="u", session_id=session.id, new_message=message)]
        return "".join(part.text or "" for part in (events[-1].content and events[-1].content.parts) or ())

    return ask
