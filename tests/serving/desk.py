"""A nested team for the server's tests. Its models answer from the request alone, so any process can resume it.

The task decides what happens: "refund" needs an approval two levels down, "question" asks the user, "fail" raises,
and "hold PATH" waits in a tool until that file exists.
"""

import asyncio
from pathlib import Path

from retinue import Agent, Context, Team, ask_user, tool
from retinue.testing import ScriptedModel, call


@tool(requires_approval=True)
def refund(ctx: Context, order: str, amount: float) -> str:
    """Refund an order."""
    return f"refunded {amount} on {order} for {ctx.user_id}"


@tool(read_only=True)
async def hold(path: str) -> str:
    """Wait for a file."""
    Path(f"{path}.held").touch()
    while not Path(path).exists():
        await asyncio.sleep(0.01)
    return "released"


@tool
def fail() -> str:
    """Raise."""
    raise ValueError("the ledger is locked")


def clerk_says(request):
    task, last = request.messages[0].text, request.messages[-1]
    if len(request.messages) > 1:
        return f"Clerk: {last.text}"
    word, _, rest = task.partition(" ")
    actions = {
        "refund": call("refund", order="A-7", amount=12.5),
        "question": call("ask_user", question="Which order?"),
        "hold": call("hold", path=rest),
        "fail": call("fail"),
    }
    return actions.get(word, f"Clerk: {task}")


def leader(member, prefix):
    def says(request):
        last = request.messages[-1]
        return f"{prefix}: {last.text}" if last.role == "tool" else call(f"ask_{member}", task=last.text)

    return ScriptedModel(respond=says)


clerk = Agent(name="clerk", model=ScriptedModel(respond=clerk_says), tools=[refund, hold, fail, ask_user])
billing = Team(name="billing", members=[clerk], model=leader("clerk", "Billing"))
desk = Team(name="desk", instructions="Help the customer.", members=[billing], model=leader("billing", "Desk"))
