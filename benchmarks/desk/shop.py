"""The members' prompts and tools, which are the same in every framework."""

ORDERS = {
    "A100": {"item": "kettle", "status": "delivered", "charges": 2},
    "A101": {"item": "lamp", "status": "packing", "charges": 1},
    "A102": {"item": "desk", "status": "shipped", "charges": 1},
    "A103": {"item": "mug", "status": "delivered", "charges": 1},
    "A104": {"item": "chair", "status": "packing", "charges": 1},
    "A105": {"item": "rug", "status": "lost", "charges": 1},
    "A106": {"item": "clock", "status": "delivered", "charges": 2},
    "A107": {"item": "fan", "status": "packing", "charges": 2},
    "A108": {"item": "vase", "status": "lost", "charges": 1},
    "A109": {"item": "shelf", "status": "shipped", "charges": 1},
}

# Every call that went through, as (tool, *arguments). The harness empties it before each task.
calls = []


def _do(tool, order_id, *rest, only_if=None):
    order_id = order_id.strip().lstrip("#").upper()
    if order_id not in ORDERS:
        return f"There is no order {order_id}."
    if only_if and ORDERS[order_id]["status"] != only_if:
        return f"Not possible: the order is {ORDERS[order_id]['status']}."
    calls.append([tool, order_id, *rest])
    if tool == "get_order":
        return ", ".join(f"{name}: {value}" for name, value in ORDERS[order_id].items())
    return "Done."


def get_order(order_id: str) -> str:
    """Get an order's item, status and number of charges."""
    return _do("get_order", order_id)


def refund_order(order_id: str) -> str:
    """Refund one charge on an order."""
    return _do("refund_order", order_id)


def send_invoice(order_id: str, email: str) -> str:
    """Email an order's invoice."""
    return _do("send_invoice", order_id, email.strip().lower())


def cancel_order(order_id: str) -> str:
    """Cancel an order that is still packing."""
    return _do("cancel_order", order_id, only_if="packing")


def change_postcode(order_id: str, postcode: str) -> str:
    """Change where an order that is still packing will go."""
    return _do("change_postcode", order_id, postcode.strip(), only_if="packing")


def send_replacement(order_id: str) -> str:
    """Send a new item for one that is lost or broken."""
    return _do("send_replacement", order_id)


_RULES = "Use your tools to do what the customer asks. Transfer anything else to {}. Then answer in one sentence."

# The first one begins, and each can hand off to each of the others.
MEMBERS = [
    {
        "name": "triage",
        "description": "Greets the customer.",
        "instructions": "You are a shop's front desk. Transfer the customer to billing or to shipping.",
        "tools": [],
    },
    {
        "name": "billing",
        "description": "Refunds, charges and invoices.",
        "instructions": "You are a shop's billing desk. " + _RULES.format("shipping"),
        "tools": [get_order, refund_order, send_invoice],
    },
    {
        "name": "shipping",
        "description": "Deliveries, cancellations, postcodes and replacements.",
        "instructions": "You are a shop's shipping desk. " + _RULES.format("billing"),
        "tools": [get_order, cancel_order, change_postcode, send_replacement],
    },
]
