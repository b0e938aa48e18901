"""The team that the fleet's workers run. Its input names the tools to call, and every call is written in a ledger."""

import asyncio
import os
import signal
import time
from contextlib import ExitStack
from pathlib import Path

from retinue import Agent, Context, Team, tool
from retinue.stores.base import run_topic
from retinue.testing import ScriptedModel, call


def folder():
    return Path(os.environ["FLEET_FOLDER"])


def note(run_id, what):
    with (folder() / f"{run_id}.ledger").open("a") as ledger:
        ledger.write(f"{what} {os.getpid()}\n")


async def opened(run_id):
    """Waits for the test to open the run's gate."""
    while not (folder() / f"{run_id}.open").exists():
        await asyncio.sleep(0.02)


def reserve(ctx: Context) -> str:
    """Have an effect."""
    note(ctx.root_run_id, "reserve")
    return "reserved CONFIDENTIAL"


def ship(ctx: Context) -> str:
    """Have another effect."""
    note(ctx.root_run_id, "ship")
    return "shipped"


@tool(requires_approval=True)
def refund(ctx: Context) -> str:
    """Have an effect, once approved."""
    note(ctx.root_run_id, "refund")
    return "refunded"


@tool(idempotent=True)
async def wait(ctx: Context) -> str:
    """Wait at the gate."""
    note(ctx.root_run_id, "wait")
    try:
        await opened(ctx.root_run_id)
    except asyncio.CancelledError:
        note(ctx.root_run_id, "stopped")
        raise
    return f"waited in {os.getpid()}"


@tool(idempotent=True)
async def block(ctx: Context) -> str:
    """Block the event loop for longer than Temporal waits for a heartbeat."""
    note(ctx.root_run_id, "block")
    time.sleep(6)
    return "blocked"


@tool(idempotent=True)
def die(ctx: Context) -> str:
    """Kill the worker."""
    note(ctx.root_run_id, "die")
    os.kill(os.getpid(), signal.SIGKILL)


def doze(ctx: Context) -> str:
    """Have the worker freeze once the start of `ship` has been committed, before it can begin."""

    def freeze(entries):
        if any(b'"tool":"ship"' in entry.data for entry in entries):
            watching.close()
            note(run_id, "frozen")
            signal.raise_signal(signal.SIGSTOP)

    run_id, watching = ctx.root_run_id, ExitStack()
    watching.enter_context(ctx.db.hub.watch(run_topic(run_id), freeze))
    return "dozing"


def fail(ctx: Context) -> str:
    """Raise."""
    note(ctx.root_run_id, "fail")
    raise ValueError("CONFIDENTIAL fault")


def lead(request):
    last = request.messages[-1]
    return f"all done: {last.text}" if last.role == "tool" else call("ask_clerk", task=last.text)


def work(request):
    plan = request.messages[0].text.split()
    done = sum(message.role == "tool" for message in request.messages)
    return call(plan[done]) if done < len(plan) else "the clerk has finished"


clerk = Agent(
    name="clerk", model=ScriptedModel(respond=work), tools=[reserve, ship, refund, wait, block, die, doze, fail]
)
team = Team(name="shop", model=ScriptedModel(respond=lead), members=[clerk])
