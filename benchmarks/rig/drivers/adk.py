"""Google ADK: its own OpenAILlm, single_turn sub-agents, SqliteSessionService."""

from contextlib import asynccontextmanager

from google.adk.agents import Agent
from google.adk.agents.run_config import RunConfig, StreamingMode
from google.adk.integrations.openai import OpenAILlm
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.genai import types

from rig.settings import BASE_URL, KEY, MODEL, QUESTION


def agent(name, prompt, **extra):
    return Agent(name=name, model=OpenAILlm(model=MODEL, base_url=BASE_URL, api_key=KEY), instruction=prompt, **extra)


async def events(runner, session_id=None, config=None):
    """Without a session id, runs in a session of its own and drops it afterwards."""
    sessions, owner = runner.session_service, {"app_name": "rig", "user_id": "u"}
    sid = session_id or (await sessions.create_session(**owner)).id
    message = types.Content(role="user", parts=[types.Part(text=QUESTION)])
    async for event in runner.run_async(user_id="u", session_id=sid, new_message=message, run_config=config):
        yield event
    if not session_id:
        await sessions.delete_session(**owner, session_id=sid)


def plain(prompt, tools, sessions=None, session_id=None):
    runner = Runner(
        app_name="rig", agent=agent("root", prompt, tools=tools), session_service=sessions or InMemorySessionService()
    )

    async def run():
        final = [event async for event in events(runner, session_id) if event.is_final_response()]
        return final[-1].content.parts[0].text

    return run


def deltas(root):
    runner = Runner(app_name="rig", agent=root, session_service=InMemorySessionService())

    async def run():
        async for event in events(runner, config=RunConfig(streaming_mode=StreamingMode.SSE)):
            if event.partial and event.content and event.content.parts:
                yield event.content.parts[0].text

    return run


def streamed(prompt):
    return deltas(agent("root", prompt))


def nested(root, mid, leaf):  # AgentTool's docstring says to prefer this
    member = agent("leaf", leaf, description="leaf", mode="single_turn")
    member = agent("mid", mid, description="mid", mode="single_turn", sub_agents=[member])
    return deltas(agent("root", root, sub_agents=[member]))


@asynccontextmanager
async def stored(prompt, tools, path):
    from google.adk.sessions.sqlite_session_service import SqliteSessionService

    sessions = SqliteSessionService(path)
    session = await sessions.create_session(app_name="rig", user_id="u")
    yield plain(prompt, tools, sessions, session.id)
