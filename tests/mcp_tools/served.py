"""Members for `retinue mcp` to serve. Their effects are lines in effects.log."""

import asyncio
import os

from pydantic import BaseModel

from retinue import Agent, File, tool, workflow
from retinue.testing import ScriptedModel, call

print("noise on import")


def effect(line):
    with open("effects.log", "a") as log:
        print(line, file=log)


def calls_then_repeats(first):
    def respond(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else first(last.text)

    return ScriptedModel(respond=respond)


async def act(how: str) -> str:
    """Do as told."""
    print("noise from a tool")
    os.write(1, b"noise from a library\n")
    if how == "fail":
        raise ValueError("the shop is shut")
    if how == "wait":
        effect("waiting")
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            effect("stopped")
    return "\ud800" if how == "garble" else f"did {how}"


@tool(requires_approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    effect(f"refunded {order}")
    return "refunded"


clerk = Agent(
    name="front desk", description="Does things.", tools=[act], model=calls_then_repeats(lambda t: call("act", how=t))
)
billing = Agent(name="billing", tools=[refund], model=calls_then_repeats(lambda text: call("refund", order=text)))


@tool(requires_approval=True, approvers=["manager"])
def write_off(order: str) -> str:
    """Write an order off."""
    effect(f"wrote off {order}")
    return "written off"


accounts = Agent(name="accounts", tools=[write_off], model=calls_then_repeats(lambda t: call("write_off", order=t)))


class Line(BaseModel):
    item: str
    count: int


class Order(BaseModel):
    lines: list[Line]


packer = Agent(
    name="packer",
    input_type=Order,
    output_type=Line,
    model=ScriptedModel(respond=lambda request: '{"item": "box", "count": 2}'),
)


CHART = File(media_type="image/png", data=b"\x89PNG chart")


@workflow
async def report(ctx, input):
    pdf = File(media_type="application/pdf", data=b"%PDF sales", name="sales report.pdf")
    return ["Sales rose.", CHART, pdf, File(media_type="image/png", url="http://127.0.0.1:1/map.png")]


@workflow
async def chart(ctx, input) -> File:
    return CHART


@workflow
async def checkout(ctx, input):
    return await ctx.receive("paid")


@workflow
async def survey(ctx, input: list[int]) -> list[str]:
    return [await ctx.ask(f"Question {number}?") for number in input]
