"""Retinue: Agent, nested Team, SQLite journal."""

from contextlib import asynccontextmanager

from retinue import Agent, Limits, Runner, Team
from retinue.events import TextDeltaEvent
from retinue.models import OpenAIChat
from rig.settings import BASE_URL, KEY, MAX_ROUNDS, MODEL, QUESTION

LLM = OpenAIChat(MODEL, base_url=BASE_URL, api_key=KEY)
LIMITS = Limits(model_calls=MAX_ROUNDS, tool_calls=MAX_ROUNDS, repeats=None)


def answers(runner, **options):
    async def run():
        return (await runner.run_async(QUESTION, **options)).output

    return run


def deltas(member):
    runner = Runner(member, model=LLM)

    async def run():
        async for event in runner.run_async(QUESTION, stream=True):
            if isinstance(event, TextDeltaEvent):
                yield event.text

    return run


def plain(prompt, tools):
    return answers(Runner(Agent(name="solo", instructions=prompt, tools=tools), model=LLM, limits=LIMITS))


def streamed(prompt):
    return deltas(Agent(name="solo", instructions=prompt))


def nested(root, mid, leaf):
    member = Team(name="mid", instructions=mid, members=[Agent(name="leaf", instructions=leaf)])
    return deltas(Team(name="root", instructions=root, members=[member]))


@asynccontextmanager
async def stored(prompt, tools, path):
    async with Runner(Agent(name="solo", instructions=prompt, tools=tools), model=LLM, db=path) as runner:
        yield answers(runner, session_id="s")
