"""Retinue: Handoff."""

from retinue import Agent, Handoff, Runner
from retinue.models import OpenAIChat


def build(members, url):
    desk = Handoff(name="desk", members=[Agent(**member) for member in members])
    runner = Runner(desk, model=OpenAIChat("desk", base_url=url, api_key="none", timeout=None, total_timeout=None))

    async def ask(text):
        return (await runner.run_async(text)).output

    return ask
