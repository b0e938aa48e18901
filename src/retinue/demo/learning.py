"""Members that improve: one that remembers its user, and two versions of one that is evaluated."""

from retinue import Agent, ModelRequest
from retinue.demo.actor import SMALL, Actor, Line, use
from retinue.evals import Case
from retinue.tools import Memory


def _note(request: ModelRequest) -> Line:
    return use("remember", text=request.messages[-1].text) if request.tools else "I remember only signed-in users."


concierge = Agent(
    name="concierge",
    description="Remembers what its user says. The Memories page has those of the user ada.",
    tools=[Memory()],
    model=Actor(SMALL, _note, "I'll remember that."),
)

CASES = [
    Case("I was charged twice.", expected="billing", id="double-charge"),
    Case("Where is my invoice?", expected="billing", id="invoice"),
    Case("I want a refund.", expected="billing", id="refund"),
    Case("My parcel is late.", expected="shipping", id="late"),
    Case("The box was crushed.", expected="shipping", id="crushed"),
    Case("Is delivery free of charge?", expected="shipping", id="free-delivery"),
    Case("Who signs for the card reader that I ordered?", expected="shipping", id="signature"),
]


def router(*billing_words: str) -> Agent[str]:
    def route(request: ModelRequest) -> str:
        return "billing" if any(word in request.messages[-1].text for word in billing_words) else "shipping"

    return Agent(name="router", description="Chooses a desk.", model=Actor(SMALL, route))


VERSIONS = {"routing-v1": router("charge"), "routing-v2": router("charged", "invoice", "refund", "card")}
