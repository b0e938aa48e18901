"""Members that talk to customers: a nested team, and a handoff."""

import asyncio
from datetime import timedelta

from retinue import Agent, Handoff, ModelRequest, Team, ask_user, tool
from retinue.demo.actor import LARGE, SMALL, Actor, Line, use


@tool(read_only=True)
async def list_charges(order: str) -> list[dict[str, object]]:
    """List an order's card charges."""
    await asyncio.sleep(0.09)
    return [{"charge": "ch_91f2", "amount": 129.0}, {"charge": "ch_91f7", "amount": 129.0}]


@tool(requires_approval=True, expires=timedelta(days=2))
async def refund(charge: str, amount: float, reason: str) -> str:
    """Refund a charge."""
    await asyncio.sleep(0.1)
    return f"Refunded {amount:.2f} of {charge}."


@tool(read_only=True)
async def track_parcel(order: str) -> str:
    """Find an order's parcel."""
    await asyncio.sleep(0.19)
    return "Delivered on Monday. The driver noted a crushed corner."


@tool(read_only=True)
async def check_stock(sku: str) -> int:
    """Count what is in the warehouse."""
    await asyncio.sleep(0.1)
    return 14


def _report(request: ModelRequest) -> str:
    return request.messages[-1].text


def _open(request: ModelRequest) -> Line:
    if len(request.messages) > 1:
        return (
            "The new lamp leaves today, and should reach you on **Thursday**. There is no need to return the old one."
        )
    return (
        "I'll check both problems at once.",
        use("ask_billing", task="Was order 4817 charged twice?"),
        use("ask_shipping", task="Can we replace order 4817?"),
    )


def _sum_up(request: ModelRequest) -> str:
    charge, parcel = (message.text for message in request.messages[-2:])
    return f"I'm sorry about that. Here is where things stand:\n\n- **The charge:** {charge}\n- **The lamp:** {parcel}"


payments = Agent(
    name="payments",
    description="Looks up charges and refunds them.",
    instructions="You handle card payments. Check the charges before you refund one.",
    tools=[list_charges, refund],
    model=Actor(
        SMALL,
        use("list_charges", order="4817"),
        ("The second charge is a duplicate.", use("refund", charge="ch_91f7", amount=129.0, reason="Duplicate charge")),
        _report,
    ),
)
billing = Team(
    name="billing",
    description="Charges, invoices and refunds.",
    members=[payments, Agent(name="invoices", description="Sends invoices again.", model=Actor(SMALL, "Sent."))],
    model=Actor(LARGE, use("ask_payments", task="Refund any duplicate on 4817."), _report),
)
shipping = Agent(
    name="shipping",
    description="Parcels, stock and replacements.",
    tools=[track_parcel, check_stock],
    model=Actor(
        SMALL,
        (use("track_parcel", order="4817"), use("check_stock", sku="LAMP-02")),
        "Damaged in transit. A replacement is in stock.",
    ),
)
support = Team(
    name="support",
    description="Answers customers, with specialists for billing and shipping. Its script is about order 4817.",
    instructions="Help the customer. Give each problem to the right specialist.",
    members=[billing, shipping],
    model=Actor(LARGE, _open, _sum_up),
)

front_desk = Handoff(
    name="front_desk",
    description="Hands a customer to the right desk, which asks them a question.",
    members=[
        Agent(name="triage", model=Actor(SMALL, use("transfer_to_deliveries"))),
        Agent(name="returns", description="Takes goods back.", model=Actor(SMALL, "A label is on its way.")),
        Agent(
            name="deliveries",
            description="Changes where and when a parcel goes.",
            tools=[ask_user],
            model=Actor(
                SMALL,
                use("ask_user", question="What is the new address?"),
                lambda request: f"Done. Your parcel now goes to **{_report(request)}**.",
            ),
        ),
    ],
)
