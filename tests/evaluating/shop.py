"""A team whose clerk does what each message spells out: "refund A", "look A", "ask", and so on, joined by "; "."""

from retinue import Agent, Context, Team, ToolError, ask_user, tool
from retinue.models import Price
from retinue.testing import ScriptedModel, call

paid = []


def refund(ctx: Context, order: str) -> str:
    """Refund an order."""
    if order == "unknown":
        raise ToolError("There is no such order.")
    if order == "locked":
        raise PermissionError("the ledger is locked")
    paid.append(order)
    ctx.state["refunds"] = ctx.state.get("refunds", 0) + 1
    return f"refund {len(paid)} for {order}"


@tool(requires_approval=True)
def close(order: str) -> str:
    """Close an account."""
    paid.append(f"closed {order}")
    return f"closed {order}"


@tool(read_only=True)
def look(order: str) -> dict:
    """Look an order up."""
    paid.append(f"looked {order}")
    return {"order": order}


def obeying(script=None):
    """With a `script`, it follows that in place of the message."""

    def respond(request):
        start = max(n for n, message in enumerate(request.messages) if message.role == "user")
        results = [message.text for message in request.messages[start:] if message.role == "tool"]
        steps = (script or request.messages[start].text).split("; ")
        if len(results) == len(steps):
            return " | ".join(results)
        word, _, order = steps[len(results)].partition(" ")
        if word == "ask":
            return call("ask_user", question="Which order?")
        return call(word, order=order) if word in ("refund", "close", "look") else steps[len(results)]

    return ScriptedModel(respond=respond, price=Price(input=100, output=200))


def clerk(script=None, **options):
    return Agent(name="clerk", tools=[refund, close, look, ask_user], model=obeying(script), **options)


def team(script=None):
    def lead(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else call("ask_clerk", task=last.text)

    return Team(name="desk", members=[clerk(script)], model=ScriptedModel(respond=lead, price=Price(input=1, output=1)))


desk = team()
