"""The team whose runs are in format_1.db. `python stored_team.py FILE` wrote it. Never rewrite it."""

import asyncio
import contextlib
import os
import sys
from dataclasses import dataclass

from pydantic import BaseModel, Field

from retinue import Agent, Context, GroupChat, Handoff, Hooks, Loop, Parallel, RunError, Runner, Team, tool, workflow
from retinue.testing import ScriptedModel, call

effects = []
trouble = set()


@dataclass
class Quote:
    cents: int


def once(calls, answer):
    return ScriptedModel(respond=lambda request: answer if request.messages[-1].role == "tool" else calls)


def says(name, text):
    return Agent(name=name, model=ScriptedModel(respond=lambda _: text))


@tool(requires_approval=lambda ctx: ctx.metadata["case"] == "paused")
def charge(ctx: Context) -> str:
    if "crash" in trouble:
        os._exit(0)
    if "fail" in trouble:
        raise ConnectionError("the bank is down")
    effects.append("charge")
    ctx.state["charges"] = ctx.state.get("charges", 0) + 1
    return "charged"


billing = Agent(name="billing", tools=[charge], model=once(call("charge"), "paid"))
desk = Handoff(name="desk", members=[Agent(name="triage", model=once(call("transfer_to_billing"), "")), billing])
lead = Team(name="lead", members=[desk], model=once(call("ask_desk", task="charge it"), "settled"))
chat = GroupChat(name="chat", members=[says("a", "yes"), says("b", "agreed")], max_turns=2)
review = Parallel(name="review", members=[chat, Loop(name="loop", members=[says("c", "fine")], until=bool)])


def price(order: str) -> Quote:
    effects.append("price")
    return Quote(len(order) * 100)


class Stock(BaseModel):
    shelf: str = Field(exclude=True)
    count: int = 1


async def look_in(store: str) -> Stock:
    effects.append("look")
    if store == "far":
        await asyncio.Event().wait()
    if store == "shut":
        raise OSError(13, "it is shut")
    return Stock(shelf="top")


async def find_stock(ctx):
    """Takes branches, catches an exception and gives a step up, as each of those is stored in its own way."""
    far, near, shut = (asyncio.create_task(ctx.step(look_in, store)) for store in ("far", "near", "shut"))
    stock, error = await asyncio.gather(near, shut, return_exceptions=True)
    far.cancel()
    await asyncio.wait([far])
    assert (stock.shelf, stock.model_fields_set, error.errno) == ("top", {"shelf"}, 13)


@workflow(hooks=[Hooks(after_tool=lambda ctx, call, result: None)])
async def shop(ctx, order: str) -> Quote:
    quote = await ctx.step(price, order)
    await find_stock(ctx)
    ctx.emit("quoted", quote)
    await ctx.call(review, quote)
    await ctx.call(lead, order)
    return quote


if __name__ == "__main__":
    for case in ("completed", "paused", "fail", "crash"):
        trouble = {case}
        with Runner(shop, db=sys.argv[1]) as runner, contextlib.suppress(RunError):
            session = "s" if case in ("completed", "paused") else None
            runner.run("café \0", run_id=case, session_id=session, user_id="u", metadata={"case": case})
