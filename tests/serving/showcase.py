"""The team in the inspector's picture. Its models are scripted, with pauses, so it needs no key.

retinue serve tests/serving/showcase.py:support
"""

import asyncio

from retinue import Agent, ModelResponse, Team, ToolCall, tool
from retinue.core.usage import Usage, billed
from retinue.models.base import Model

TASK = "Order 4817 arrived damaged, and I was charged twice."


class Actor(Model):
    """Gives its nth line to a conversation in which it has spoken n times."""

    provider = "anthropic"

    def __init__(self, name, *lines):
        self.name, self._lines = name, lines

    async def complete(self, request, sink):
        turn = sum(message.role == "assistant" for message in request.messages)
        seconds, text, *calls = self._lines[min(turn, len(self._lines) - 1)]
        await asyncio.sleep(seconds)
        for word in text.split(" ") if sink and text else ():
            sink.text(f"{word} ")
            await asyncio.sleep(0.02)
        usage = Usage(
            input_tokens=612 + 187 * len(request.messages), output_tokens=41 + len(text) // 4 + 38 * len(calls)
        )
        return ModelResponse(text=text, tool_calls=calls, usage=billed(usage, self.provider, self.name))


@tool(read_only=True)
async def list_charges(order: str) -> list[dict]:
    """List an order's card charges."""
    await asyncio.sleep(0.55)
    return [{"charge": "ch_91f2", "amount": 129.0}, {"charge": "ch_91f7", "amount": 129.0}]


@tool(requires_approval=True)
async def refund(charge: str, amount: float, reason: str) -> str:
    """Refund a charge."""
    await asyncio.sleep(0.6)
    return f"Refunded {amount:.2f} of {charge}."


@tool(read_only=True)
async def track_parcel(order: str) -> str:
    """Find an order's parcel."""
    await asyncio.sleep(1.1)
    return "Delivered on Monday. The driver noted a crushed corner."


@tool(read_only=True)
async def check_stock(sku: str) -> int:
    """Count what is in the warehouse."""
    await asyncio.sleep(0.6)
    return 14


def use(name, **arguments):
    return ToolCall(name, arguments)


LARGE, SMALL = "claude-sonnet-4-5", "claude-haiku-4-5"
payments = Agent(
    name="payments",
    description="Looks up charges and refunds them.",
    instructions="You handle card payments. Check the charges before you refund one.",
    tools=[list_charges, refund],
    model=Actor(
        SMALL,
        (0.5, "", use("list_charges", order="4817")),
        (
            0.6,
            "The second charge is a duplicate.",
            use("refund", charge="ch_91f7", amount=129.0, reason="Duplicate charge"),
        ),
        (0.4, "Refunded the duplicate charge of $129."),
    ),
)
billing = Team(
    name="billing",
    description="Charges, invoices and refunds.",
    members=[payments],
    model=Actor(
        LARGE, (0.7, "", use("ask_payments", task="Refund any duplicate on 4817.")), (0.4, "$129 was refunded.")
    ),
)
shipping = Agent(
    name="shipping",
    description="Parcels, stock and replacements.",
    tools=[track_parcel, check_stock],
    model=Actor(
        SMALL,
        (0.55, "", use("track_parcel", order="4817"), use("check_stock", sku="LAMP-02")),
        (0.5, "Damaged in transit. A replacement is in stock."),
    ),
)
support = Team(
    name="support",
    description="Answers customers, with specialists for billing and shipping.",
    members=[billing, shipping],
    model=Actor(
        LARGE,
        (
            0.7,
            "I'll check both problems at once.",
            use("ask_billing", task="Was order 4817 charged twice?"),
            use("ask_shipping", task="Can we replace order 4817?"),
        ),
        (0.5, "I'm sorry about that. I have refunded the second charge of $129, and a new lamp can ship today."),
    ),
)
