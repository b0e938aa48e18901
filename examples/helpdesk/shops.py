"""The two shops that use the help desk. A real product would keep this in its own database."""

from dataclasses import dataclass, field
from datetime import timedelta

from retinue import Context, Quota, ToolError


@dataclass
class Order:
    customer: str
    item: str
    price: float
    refunds: dict[str, float] = field(default_factory=dict)  # by idempotency key, as a payment service keeps them


@dataclass
class Shop:
    name: str
    quota: Quota
    orders: dict[int, Order]


SHOPS = {
    "acme": Shop(
        "Acme Furniture",
        Quota(tokens=5_000_000, per=timedelta(days=30)),
        {1: Order("ada", "oak dining table", 9000), 2: Order("ada", "lamp", 40), 3: Order("bob", "stool", 80)},
    ),
    "bolt": Shop("Bolt Bikes", Quota(runs=5, per=timedelta(days=1)), {1: Order("ada", "bell", 12)}),
}


def order_of(ctx: Context, order_id: int) -> Order:
    """The tenant and the customer come from the caller's credentials, so no model can be talked into another's."""
    order = SHOPS[ctx.tenant].orders.get(order_id)
    if order is None or order.customer != ctx.user_id:
        raise ToolError(f"You have no order {order_id}.")
    return order


def pay_back(ctx: Context, order_id: int, amount: float) -> str:
    order = order_of(ctx, order_id)
    left = order.price - sum(paid for key, paid in order.refunds.items() if key != ctx.idempotency_key)
    if not 0 < amount <= left:
        raise ToolError(f"A refund for this order is above $0 and at most ${left:g}.")
    order.refunds[ctx.idempotency_key] = amount
    return f"Refunded ${amount:g} for the {order.item}."
