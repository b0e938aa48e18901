"""Members for which things go wrong: a failure with a chain of causes, and a call whose outcome is unknown."""

import asyncio

from retinue import Agent, Context, ErrorPolicy, tool, workflow
from retinue.demo.actor import SMALL, Actor, use

bookkeeper = Agent(name="bookkeeper", model=Actor(SMALL, "The totals agree."))


async def fetch_statement(month: str) -> dict[str, float]:
    await asyncio.sleep(0.06)
    return {"card": 18240.5, "bank": 7310.0}


def _connect(ledger: str) -> None:
    raise ConnectionRefusedError(f"nothing is listening for {ledger}")


async def post_to_ledger(ledger: str, totals: dict[str, float]) -> None:
    await asyncio.sleep(0.05)
    try:
        _connect(ledger)
    except OSError as error:
        raise RuntimeError("the ledger did not take the totals") from error


@workflow(members=[bookkeeper], on_error=ErrorPolicy(retries=1))
async def month_end(ctx: Context, task: str) -> str:
    """Closes the books. Its last step is retried, and fails."""
    totals = await ctx.step(fetch_statement, "November")
    ctx.emit("statement", totals)
    verdict = await ctx.call(bookkeeper, f"Check these totals: {totals}")
    await ctx.step(post_to_ledger, "eu-main", totals, idempotent=True)
    return verdict


@tool(timeout=0.1)
async def wire_money(supplier: str, amount: float) -> str:
    """Pay a supplier."""
    await asyncio.sleep(60)
    return "Paid."


payouts = Agent(
    name="payouts",
    description="Pays a supplier. The bank never confirms, so a resume asks what happened.",
    tools=[wire_money],
    model=Actor(
        SMALL, use("wire_money", supplier="Lumen Glassworks", amount=2400.0), lambda sent: sent.messages[-1].text
    ),
)
