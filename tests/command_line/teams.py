"""The user's file in these tests. Every model answers from its request alone, so a new process can resume a run."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

from pydantic import BaseModel

from retinue import Agent, Context, Handoff, Limits, ModelResponse, Team, Usage, ask_user, tool, workflow
from retinue.models.local.progress import Progress
from retinue.testing import ScriptedModel, call

HOSTILE = "[red]plain[/red] :smile: \x1b]0;title\x07\x1b[2J\x9b31m \u202e end"


def calling(*calls, then="{}"):
    """Makes the calls, and then answers with the last result."""

    def respond(request):
        last = request.messages[-1]
        if last.role != "tool" and calls:
            return list(calls)
        return ModelResponse(text=then.format(last.text), usage=Usage(input_tokens=100, output_tokens=20))

    return ScriptedModel(respond=respond)


def record(effect):
    with open("ledger", "a") as ledger:
        print(effect, file=ledger)


def lookup(order: str) -> str:
    """Look an order up."""
    print("looking it up")
    record("lookup")
    return f"{order} has shipped"


@tool(requires_approval=True)
def refund(ctx: Context, order: str) -> str:
    """Refund an order."""
    record(f"refund:{ctx.dependencies.get('token')}")
    return "refunded"


def charge() -> str:
    """Charge a card."""
    record("charge")
    if Path("crash").exists():
        Path("crash").unlink()
        os.kill(os.getpid(), signal.SIGKILL)
    return "charged"


def flaky() -> str:
    """Fails until a file exists."""
    if not Path("mended").exists():
        raise ValueError("the shop is closed")
    return "open"


async def wait() -> str:
    """Waits until it is cancelled."""
    print("now waiting", flush=True)
    try:
        await asyncio.Event().wait()
    finally:
        record("cleaned")


def block() -> str:
    """Blocks its thread for good."""
    print("now blocking", flush=True)
    threading.Event().wait()


def echo(text: str) -> str:
    """Repeats its text."""
    return text


def where(ctx: Context) -> str:
    """Names the workspace."""
    return str(ctx.dependencies["workspace"])


def agent(name, function, **arguments):
    tool_name = getattr(function, "name", None) or function.__name__
    return Agent(name=name, tools=[function], model=calling(call(tool_name, **arguments)))


def led(member):
    return Team(name="lead", members=[member], model=calling(call(f"ask_{member.name}", task="do it"), then="Lead: {}"))


orders = agent("orders", lookup, order="A1")
triage = Agent(name="triage", model=calling(call("transfer_to_orders")))
desk = Handoff(name="desk", members=[triage, orders])
shop = led(orders)
refunds = led(agent("billing", refund, order="A1"))
asker = agent("asker", ask_user, question="Which size?")
cashier = agent("cashier", charge)
failing = led(agent("clerk", flaky))
waiter = led(agent("waiter", wait))
blocker = agent("blocker", block)
hostile = agent("[b]name", tool(requires_approval=True)(echo), text=HOSTILE)
locator = agent("locator", where)
parrot = Agent(name="parrot", model=calling())
counter = Agent(
    name="counter", model=ScriptedModel(respond=lambda request: "|".join(m.text for m in request.messages[::2]))
)


class Order(BaseModel):
    size: int


@workflow
async def typed(ctx, order: Order) -> Order:
    return Order(size=order.size + 1)


async def until_released():
    while not Path("release").exists():
        await asyncio.sleep(0.02)


@workflow
async def worker(ctx, number):
    if number == 400:
        await ctx.step(until_released)
    return number


@workflow(limits=Limits(concurrency=None))
async def crowd(ctx, _):
    return len(await ctx.map(worker, range(1000)))


@workflow
async def download(ctx, _):
    print("Fetching the model", file=sys.stderr)
    for percent in range(51):
        print(f"\rdownload {percent}%", end="", file=sys.stderr, flush=True)
    await ctx.step(until_released)
    print("\rdownload 100%", file=sys.stderr)
    return "fetched"


def shout() -> str:
    """Fails with control characters in its message."""
    raise ValueError(HOSTILE)


tolerant = led(agent("clerk", shout).replace(on_error="raise")).replace(on_error="report")


@workflow
async def model_download(ctx, _):
    progress = Progress()
    for done in range(51):
        progress.advance("Downloading", done, 100)
    await ctx.step(until_released)
    progress.advance("Downloading", 100, 100)
    return "fetched"


def build() -> str:
    """Runs a program that prints."""
    subprocess.run(["echo", "compiling"], check=True)
    return "built"


builder = agent("builder", build)


async def interrupted() -> str:
    """Fails from Ctrl-C, as a tool's child process does."""
    os.kill(os.getpid(), signal.SIGINT)
    raise ValueError("the compiler was interrupted")


casualty = agent("casualty", interrupted)


@workflow(members=[refunds])
async def slow_refunds(ctx, task):
    await ctx.step(until_released)
    return await ctx.call(refunds, task)
