"""Model calls and other paid calls that a tool, a hook or a workflow makes itself."""

import pytest

from retinue import Agent, Hooks, LimitError, Limits, Message, ModelRequest, Runner, Usage, ask_user, workflow
from retinue.models import Price
from retinue.testing import ScriptedModel, call, crash_test


def test_a_tools_own_model_call_has_hooks_and_usage_and_stays_out_of_the_conversation():
    small, seen = ScriptedModel(respond=lambda request: "Urgent."), []

    async def triage(ctx) -> str:
        return (await ctx.call_model(ModelRequest(messages=[Message("user", "Rate it.")]), model=small)).text

    model = ScriptedModel(respond=lambda request: "Done." if request.messages[-1].tool else call("triage"))
    hooks = [Hooks(before_model=lambda ctx, request: seen.append(request.messages[-1].text))]
    with Runner(Agent(name="a", tools=[triage], model=model, hooks=hooks)) as runner:
        result = runner.run("go", session_id="s")
        assert (seen, result.usage.model_calls) == (["go", "Rate it.", "Urgent."], 3)
        assert [message.text for message in runner.history("s")] == ["go", "", "Urgent.", "Done."]


def test_a_workflows_own_model_call_is_not_repeated_after_a_crash():
    @workflow(model=ScriptedModel(respond=lambda request: request.messages[0].text.upper()))
    async def shout(ctx, text: str) -> list[str]:
        return [(await ctx.call_model(ModelRequest(messages=[Message("user", word)]))).text for word in text.split()]

    assert shout.run("a b a").output == ["A", "B", "A"]
    assert crash_test(Runner(shout), "a b a") > 3


def test_added_usage_counts_once_across_a_pause_and_binds_a_limit():
    def transcribe(ctx) -> str:
        ctx.add_usage(Usage(input_tokens=1_000), provider="acme", model="ears", price=Price(input=1, output=0))
        return "Hello."

    def agent():
        replies = call("transcribe"), call("ask_user", question="Go on?"), "Done."
        return Agent(
            name="a", tools=[transcribe, ask_user], model=ScriptedModel(*replies, price=Price(input=0, output=0))
        )

    with Runner(agent()) as runner:
        paused = runner.run("go")
        usage = runner.resume(paused.run_id, answers={paused.pending[0].id: "Yes."}).usage
        assert (usage.input_tokens, usage.cost, usage.by_member["a"].model_calls) == (1_030, 0.001, 4)
    with pytest.raises(LimitError, match="tokens"):
        agent().run("go", limits=Limits(tokens=500))
