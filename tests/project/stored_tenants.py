"""What format_2.db has beside the runs of stored_team.py.

`python stored_team.py FILE` and then `python stored_tenants.py FILE` wrote it. Never rewrite it.
"""

import sys

from retinue import Agent, Approve, Caller, Quota, Runner, tool, workflow
from retinue.models import Price
from retinue.testing import ScriptedModel, call

MANAGER = Caller("max", tenant="acme", roles=["manager"])


@tool(approvers=["manager"], expires=100 * 365 * 86_400)
def refund(amount: int) -> str:
    return f"refunded {amount}"


def respond(request):
    last = request.messages[-1]
    return last.text if last.role == "tool" else call("refund", amount=900)


billing = Agent(name="billing", tools=[refund], model=ScriptedModel(respond=respond, price=Price(input=1e5, output=0)))


@workflow
async def claim(ctx, text: str) -> list:
    if text == "later":
        await ctx.sleep(100 * 365 * 86_400)
    return [await ctx.call(billing, text), await ctx.receive("paid")]


if __name__ == "__main__":
    with Runner(claim, db=sys.argv[1], quota=Quota(runs=3)) as runner:
        hers = {"tenant": "acme", "user_id": "ada"}
        asked = runner.run("now", run_id="approved", **hers).pending[0]
        runner.resume("approved", answers={asked.id: Approve(arguments={"amount": 4})}, by=MANAGER)
        runner.usage(tenant="acme")  # so that the ledger has lines that are priced, and below some that are not
        runner.run("now", run_id="paused", session_id="s", **hers)
        runner.run("later", run_id="asleep", **hers)
        for run_id in ("approved", "paused"):
            runner.signal(run_id, "paid", run_id, key="once", **hers)
        runner.feedback("approved", 1, "Quick.", **hers)
        runner.schedule("yearly", "now", cron="0 9 1 1 *", timezone="Europe/Paris", **hers)
