"""Agno: Agent, nested Team, AsyncSqliteDb."""

from contextlib import asynccontextmanager

from agno.agent import Agent
from agno.models.openai import OpenAIChat

from rig.settings import BASE_URL, KEY, MAX_ROUNDS, MODEL, QUESTION


def options(prompt):
    return {"model": OpenAIChat(id=MODEL, base_url=BASE_URL, api_key=KEY), "instructions": prompt, "telemetry": False}


def plain(prompt, tools, **extra):
    agent = Agent(tools=tools, **options(prompt), **extra)

    async def run():
        return (await agent.arun(QUESTION)).content

    return run


def deltas(runner):
    async def run():
        async for event in runner.arun(QUESTION, stream=True):
            if event.event in ("RunContent", "TeamRunContent"):
                yield event.content

    return run


def streamed(prompt):
    return deltas(Agent(**options(prompt)))


def nested(root, mid, leaf):
    from agno.team import Team

    member = Agent(id="leaf", name="leaf", **options(leaf))
    member = Team(id="mid", name="mid", members=[member], **options(mid))
    return deltas(Team(id="root", name="root", members=[member], **options(root)))


@asynccontextmanager
async def stored(prompt, tools, path):
    from agno.db.sqlite import AsyncSqliteDb

    db = AsyncSqliteDb(db_file=path)
    # The default sends only the last 3 runs; every other peer sends them all.
    yield plain(prompt, tools, db=db, session_id="s", add_history_to_context=True, num_history_runs=MAX_ROUNDS)
    await db.close()
