"""A help desk that serves two shops from one server and one database. README.md beside it has a tour."""

import os
import secrets
from datetime import timedelta

import uvicorn
from shops import SHOPS, order_of, pay_back

from retinue import Agent, Caller, Context, Runner, tool, workflow
from retinue.server import create_app

PEOPLE = [
    Caller("ada", tenant="acme"),
    Caller("bob", tenant="acme"),
    Caller("max", tenant="acme", roles=["manager"]),
    Caller("owner", tenant="acme", roles=["admin"]),
    Caller("warehouse", tenant="acme", roles=["signals"]),
    Caller("ada", tenant="bolt"),  # another person, with the same name
    Caller("owner", tenant="bolt", roles=["admin", "manager"]),
]


@tool(read_only=True)
def look_up_order(ctx: Context, order_id: int) -> dict[str, object]:
    """Get an order's item and price."""
    order = order_of(ctx, order_id)
    return {"item": order.item, "price": order.price, "refunded": sum(order.refunds.values())}


@tool(requires_approval=True, approvers=["manager"], expires=timedelta(days=3), idempotent=True)
def refund(ctx: Context, order_id: int, amount: float) -> str:
    """Give the customer money back. A manager must approve it."""
    return pay_back(ctx, order_id, amount)


desk = Agent(
    name="desk",
    description="Answers questions about orders, and asks a manager for refunds.",
    instructions="You are the help desk of {shop}. Look an order up before you speak of it. Be brief.",
    dependencies={"shop": lambda ctx: SHOPS[ctx.tenant].name},
    tools=[look_up_order, refund],
)


@workflow
async def returns(ctx: Context, order_id: int) -> str:
    """Refunds an order once the warehouse has it back."""
    try:
        parcel = await ctx.receive("parcel", timeout=timedelta(days=14))
    except TimeoutError:
        return "The parcel did not arrive within 14 days, so the return is closed."
    return await ctx.step(refund_parcel, ctx, order_id, parcel["condition"], idempotent=True)


def refund_parcel(ctx: Context, order_id: int, condition: str) -> str:
    price = order_of(ctx, order_id).price
    return pay_back(ctx, order_id, price if condition == "good" else price / 2)


@workflow
async def digest(ctx: Context, heading: str) -> str:
    """Sums the shop's refunds. Its owner puts it on a schedule."""
    if ctx.user_id != "owner":  # any caller may start any member that a server has
        return "This report is for the shop's owner."
    return f"{heading}: ${await ctx.step(total_refunded, ctx.tenant):g} refunded so far."


def total_refunded(tenant: str) -> float:
    return sum(sum(order.refunds.values()) for order in SHOPS[tenant].orders.values())


def make_app(tokens, db, model):
    runners = [
        Runner(member, db=db, model=model, quota=lambda tenant: SHOPS[tenant].quota)
        for member in (desk, returns, digest)
    ]
    return create_app(runners, tokens=tokens, hide=["instructions", "state", "tool_results", "errors"])


if __name__ == "__main__":
    tokens = {secrets.token_urlsafe(12): caller for caller in PEOPLE}
    for token, caller in tokens.items():
        print(f"export {caller.tenant.upper()}_{caller.user_id.upper()}={token}", flush=True)
    app = make_app(tokens, "helpdesk.db", os.environ.get("RETINUE_MODEL", "local"))
    uvicorn.run(app, port=int(os.environ.get("PORT", 8000)), timeout_graceful_shutdown=5)
