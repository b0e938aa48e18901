"""An agent is killed in the middle of a payment. Another process finishes the order, and nothing is done twice.

    python examples/crash_and_resume.py

The model is scripted, so this needs no key.
"""

import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from retinue import Agent, Context, Outcome, Runner
from retinue.testing import ScriptedModel, call


def record(ctx: Context, line: str) -> str:
    with ctx.dependencies["ledger"].open("a") as ledger:
        print(line, file=ledger)
    return line


def reserve(ctx: Context, order: str) -> str:
    """Reserve an order's stock."""
    return record(ctx, f"reserved {order}")


def charge(ctx: Context, order: str) -> str:
    """Charge the customer's card."""
    receipt = record(ctx, f"charged {order}")
    if ctx.dependencies["crash"]:  # the worst moment: the money has moved, and the result is not yet stored
        os.kill(os.getpid(), signal.SIGKILL)
    return receipt


def ship(ctx: Context, order: str) -> str:
    """Ship an order."""
    return record(ctx, f"shipped {order}")


PLAN = [call("reserve", order="A17"), call("charge", order="A17"), call("ship", order="A17"), "A17 is on its way."]
model = ScriptedModel(respond=lambda request: PLAN[sum(message.role == "tool" for message in request.messages)])
clerk = Agent(name="clerk", instructions="Reserve, charge, then ship.", tools=[reserve, charge, ship], model=model)


def open_runner(folder: Path, *, crash: bool) -> Runner[str]:
    return Runner(clerk, db=folder / "runs.db", dependencies={"ledger": folder / "ledger.txt", "crash": crash})


def main(folder: Path) -> None:
    first = subprocess.run([sys.executable, __file__, folder])
    print(f"The first process died with exit code {first.returncode}.")

    with open_runner(folder, crash=False) as runner:
        print(f"The run is {runner.get('order-A17').status}.")
        result = runner.resume("order-A17")

        # `reserve` finished, so it is replayed. `charge` began and has no result, so the run asks.
        [doubt] = result.pending
        print(f"It asks about a call that is {doubt.kind}: {doubt.tool} {doubt.arguments}")
        was_charged = "charged A17" in (folder / "ledger.txt").read_text()
        result = runner.resume("order-A17", answers={doubt.id: Outcome("charged A17") if was_charged else True})

    print(f"The answer: {result.output}")
    print(f"The ledger: {', '.join((folder / 'ledger.txt').read_text().splitlines())}")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        open_runner(Path(sys.argv[1]), crash=True).run("Fulfil order A17.", run_id="order-A17")
    else:
        with tempfile.TemporaryDirectory() as temporary:
            main(Path(temporary))
