from retinue import Agent, Caller, Context, tool
from retinue.models import Price
from retinue.testing import ScriptedModel, call

DOLLAR = Price(input=100_000, output=0)  # for each scripted call
ADA = Caller("ada", tenant="acme")
MANAGER = Caller("max", tenant="acme", roles=["manager"])
ADMIN = Caller("root", tenant="acme", roles=["admin"])
HERS = {"tenant": "acme", "user_id": "ada"}


def calling(*calls):
    """A model that makes the calls, and then says what they gave."""

    def respond(request):
        results = [message.text for message in request.messages[-len(calls) :] if message.role == "tool"]
        return " ".join(results) if request.messages[-1].role == "tool" else list(calls)

    return ScriptedModel(respond=respond, price=DOLLAR)


def greeter(**options):
    return Agent(name="desk", model=ScriptedModel(respond=lambda _: "Hello.", price=DOLLAR), **options)


def billing(paid, *, hooks=(), **options):
    @tool(requires_approval=True, **options)
    def refund(ctx: Context, amount: int) -> str:
        """Give money back."""
        paid.append((ctx.tenant, amount))
        return f"refunded {amount}"

    return Agent(name="billing", tools=[refund], hooks=hooks, model=calling(call("refund", amount=900)))


def answering(run, answer=True):
    return {request.id: answer for request in run.pending}
