"""Two sides to kill. The bank's tool adds a line to a file, and then the bank waits until it is released."""

import asyncio
import os
from pathlib import Path

from retinue import Agent, Hooks, RemoteAgent
from retinue.testing import ScriptedModel, call

FOLDER = Path(os.environ["BANK_FOLDER"])


async def hold(place):
    if os.environ["BANK_HOLDS"] == place:
        (FOLDER / "held").touch()
        while not (FOLDER / "released").exists():
            await asyncio.sleep(0.01)


async def pay() -> str:
    """Pay."""
    with open(FOLDER / "payments", "a") as file:
        file.write("paid\n")
    await hold("tool")
    return "Paid."


async def before_model(ctx, request):
    if request.messages[-1].role == "tool":
        await ctx.step(lambda: None, idempotent=True)  # its start is a commit, so the tool's result is stored
        await hold("model")


model = ScriptedModel(respond=lambda request: request.messages[-1].text if request.messages[1:] else call("pay"))
bank = Agent(name="bank", tools=[pay], model=model, hooks=[Hooks(before_model=before_model)])
caller = RemoteAgent(name="bank", url=os.environ["BANK_URL"]) if "BANK_URL" in os.environ else None
