"""A support desk: triage hands each customer to a specialist, and a refund waits for a person's approval.

    retinue run examples/support/desk.py:desk "Where is my order 1042?" --model local

The prompts are short because the embedded model reads slowly.
"""

import csv
from pathlib import Path

from retinue import Agent, Context, Handoff, ToolError, tool

ORDERS = Path(__file__).with_name("orders.csv")


def find_order(order_id: int) -> dict[str, str]:
    with ORDERS.open(encoding="utf-8", newline="") as file:
        for order in csv.DictReader(file):
            if order["order_id"] == str(order_id):
                return order
    raise ToolError(f"There is no order {order_id}. Ask the customer to check the number.")


@tool(read_only=True)
def look_up_order(order_id: int) -> dict[str, str]:
    """Get an order's item, price, status and delivery date."""
    return find_order(order_id)


@tool(requires_approval=True, sequential=True)
def refund(ctx: Context, order_id: int) -> str:
    """Give the customer their money back."""
    order = find_order(order_id)
    # A real shop would call its payment service here, with ctx.idempotency_key.
    refunded = ctx.state.get("refunded", [])
    if order_id in refunded:
        raise ToolError(f"Order {order_id} has already been refunded.")
    ctx.state["refunded"] = [*refunded, order_id]
    return f"Refunded ${order['price']} for the {order['item']}."


triage = Agent(
    name="triage",
    instructions="Transfer the customer to the right specialist.",
    tool_choice="required",
)
orders = Agent(
    name="orders",
    description="Questions about an order: delivery, status, item or price.",
    instructions="Look the order up. Then reply briefly: first quote its status exactly, then answer the customer.",
    tools=[look_up_order],
    tool_choice="required",
)
refunds = Agent(
    name="refunds",
    description="The customer asks for their money back.",
    instructions="Refund the order, then tell the customer the result in one sentence.",
    tools=[refund],
    tool_choice="required",
)

desk = Handoff(
    name="desk",
    description="Answers customers' questions about orders, and makes refunds.",
    members=[triage, orders, refunds],
    routes={"triage": ["orders", "refunds"]},
)
