"""python other_process.py FOLDER KIND WHERE: runs a clerk, and at WHERE says "there" and waits for a line."""

import asyncio
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from durable.support import agent, in_order, inside

from retinue import Context, Hooks, Runner, tool
from retinue.testing import call


def build(folder, kind, where=None, **pay_options):
    def log(line):
        with open(folder / "log", "a") as file:
            print(line, file=file)

    async def stop_at(place):
        if place == where:
            print("there", flush=True)
            reader = asyncio.StreamReader()
            await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), sys.stdin)
            await reader.readline()

    def look(ctx: Context) -> str:
        """Look."""
        log("look")
        ctx.state["looks"] = ctx.state.get("looks", 0) + 1
        return "looked"

    @tool(**pay_options)
    async def pay(ctx: Context) -> str:
        """Pay."""
        log(f"pay {ctx.idempotency_key}")
        ctx.state["payments"] = ctx.state.get("payments", 0) + 1
        await stop_at("tool")
        return "paid"

    script = in_order(call("look"), call("pay"), "done", log=log)

    async def respond(request):
        if request.messages[-1].text == "paid":
            await stop_at("model")
        return script(request)

    async def guard(ctx, input):
        await stop_at("guardrail")

    hooks = [Hooks(before_run=guard)] if where == "guardrail" else []
    return inside(kind, agent(respond=respond, tools=[look, pay], hooks=hooks), log)


if __name__ == "__main__":
    folder, kind, where = Path(sys.argv[1]), *sys.argv[2:4]
    with Runner(build(folder, kind, where, requires_approval=where == "approval"), db=folder / "runs.db") as runner:
        print(runner.run("go", run_id="r", session_id="s", user_id="u", metadata={"trace": "t"}).status)
