"""A model class of the user's own, and options that are functions of the run."""

import asyncio

import pytest
from providers.dialects import says
from providers.server import Reply, complete

from retinue import Agent, ConfigError, Limits, ModelError, ModelResponse, RunError, Runner, ToolCall, Usage
from retinue.models import Fallback, Model, OpenAIChat, Price, get_reply

CHAT = "openai-chat"


def busy():
    return ModelError("Busy.", kind="overloaded", retry_after=0)


class Gateway(Model):
    provider, name, price = "acme", "large", Price(input=1e6, output=0)

    def __init__(self, *faults):
        self.faults, self.attempts = list(faults), 0

    async def complete(self, request, deltas):
        self.attempts += 1
        if deltas:
            deltas.text("Hel")
        if self.faults:
            raise self.faults.pop(0)
        if deltas:
            deltas.text("lo.")
        return ModelResponse(text="Hello.", usage=Usage(input_tokens=3, output_tokens=2))


class Wrapper(Model):
    provider, name = "own", "wrapper"

    def __init__(self, inner):
        self.wrapped = [inner]

    async def complete(self, request, deltas):
        return await asyncio.create_task(get_reply(self.wrapped[0], request, deltas))


def test_an_own_model_is_retried_from_a_clean_slate_and_billed_once():
    stream = Agent(name="a", model=Gateway(busy())).run("go", stream=True)
    assert "".join(getattr(e, "text", "|") for e in stream if e.type.startswith("text_")) == "Hel|Hello."
    assert (stream.result.usage.model_calls, stream.result.usage.cost) == (1, 3)


@pytest.mark.parametrize(
    ("error", "attempts"),
    [
        (busy(), 3),
        (ModelError("No.", kind="authentication"), 1),
        (ModelError("No.", kind="overloaded", retryable=False), 1),
        (ModelError("No.", kind="overloaded", retry_after=3600), 1),
        (ModelError("Again.", kind="protocol", retryable=True, retry_after=0), 3),
        (ValueError("A bug."), 1),
    ],
)
@pytest.mark.parametrize("wrap", [lambda model: model, Wrapper, lambda model: Wrapper(Wrapper(model))])
def test_only_a_passing_failure_is_retried_and_a_wrapper_adds_no_retries(error, attempts, wrap):
    model = Gateway(*[error] * 30)
    with pytest.raises(RunError) as caught:
        Agent(name="a", model=wrap(model)).run("go")
    assert (model.attempts, caught.value.__cause__) == (attempts, error)


def test_a_wrapper_is_billed_as_the_model_inside_unless_it_has_a_price():
    model = Wrapper(Gateway())
    usage = Runner(Agent(name="a", model=model), limits=Limits(cost=10)).run("go").usage
    assert (usage.model_calls, usage.cost) == (1, 3)
    model.price = Price(input=2e6, output=0)
    assert Agent(name="a", model=model).run("go").usage.cost == 6


def test_a_wrapper_that_asks_twice_pays_twice():
    class Twice(Wrapper):
        async def complete(self, request, deltas):
            first, second = [await get_reply(self.wrapped[0], request) for _ in range(2)]
            return ModelResponse(text=second.text, usage=first.usage + second.usage)

    usage = Agent(name="a", model=Twice(Gateway())).run("go").usage
    assert (usage.model_calls, usage.input_tokens, usage.cost) == (2, 6, 6)


def test_a_fallback_names_the_model_that_answered_and_the_one_that_failed(server):
    first = server.model(CHAT, Reply("Down", 503, {"Retry-After": "0"}), name="first", retries=1)
    response = complete(Fallback(first, Gateway()))
    assert (response.provider, response.model, len(server.requests)) == ("acme", "large", 2)
    assert [(f.model, f.kind, f.status) for f in response.failed_models] == [("first", "overloaded", 503)]


def test_a_reply_lists_the_attempts_that_were_retried():
    failed = complete(Wrapper(Gateway(busy(), busy()))).failed_models
    assert [(f.model, f.kind, f.message) for f in failed] == [("large", "overloaded", "Busy.")] * 2


def test_a_fallback_takes_functions_of_the_run_under_a_cost_limit():
    async def first(ctx):
        return Gateway(ModelError(f"No plan for {ctx.user_id}.", kind="authentication"))

    runner = Runner(Agent(name="a", model=Fallback(Fallback(first, first), Gateway())), limits=Limits(cost=10))
    (reply,) = [e.response for e in runner.run("go", user_id="u", stream=True) if e.type == "model_call_completed"]
    assert reply.text == "Hello." and "No plan for u." in reply.failed_models[0].message
    with pytest.raises(RunError, match="must return a Model"):
        Agent(name="a", model=Fallback(lambda ctx: None, Gateway())).run("go")


def test_a_fallback_that_runs_out_does_not_start_again():
    models = Gateway(*[busy()] * 30), Gateway(*[busy()] * 30)
    with pytest.raises(ModelError, match="Every model"):
        complete(Fallback(*models))
    assert [model.attempts for model in models] == [3, 3]


def returning(value):
    async def complete(self, request, deltas):
        return value

    return {"complete": complete}


async def yielding(self, request, deltas):
    yield "Hello."


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"complete": None}, "async def complete"),
        ({"name": None}, "`name`"),
        ({"provider": None}, "`provider`"),
        ({"price": 3}, "Price"),
        ({"retries": "2"}, "whole number"),
        ({"complete": lambda self, request, deltas: ModelResponse()}, "async def"),
        ({"complete": yielding}, "must not yield"),
        (returning("Hello."), "must return a ModelResponse"),
        (returning(ModelResponse(text=None)), "text is None"),
        (returning(ModelResponse(tool_calls=[ToolCall("f", "{}")])), "arguments is a dict"),
        (returning(ModelResponse(reasoning="Hm.")), "list of Reasoning"),
        (returning(ModelResponse(usage=Usage(input_tokens=None))), "whole numbers"),
        (returning(ModelResponse(finish_reason="tool_calls")), "'stop'"),
    ],
)
def test_a_wrong_subclass_is_named_and_told_what_to_do(changes, message):
    fields = {"name": "n", "provider": "p", **returning(ModelResponse(text="Hi")), **changes}
    model = type("Mine", (Model,), {name: value for name, value in fields.items() if value is not None})()
    with pytest.raises((ConfigError, RunError), match=f"Mine.*{message}"):
        Agent(name="a", model=Fallback(model, Gateway())).run("go")


def test_each_run_sends_its_own_key_and_headers(server):
    async def headers(ctx):
        return {"X-Member": ctx.path[-1]}

    options = {"api_key": lambda ctx: f"key-{ctx.user_id}", "extra_body": lambda ctx=None: {"user": ctx.user_id}}
    agent = Agent(name="a", model=server.model(CHAT, says(CHAT, "Hi"), extra_headers=headers, **options))

    async def main():
        await asyncio.gather(*(agent.run_async("go", user_id=user) for user in "xyz"))

    asyncio.run(main())
    sent = {(seen.headers["Authorization"], seen.headers["X-Member"], seen.body["user"]) for seen in server.requests}
    assert sent == {(f"Bearer key-{user}", "a", user) for user in "xyz"}


def test_a_key_function_that_cannot_be_called_says_why(server):
    with pytest.raises(ConfigError, match=r"api_key must be a function of \(ctx\)"):
        OpenAIChat("m", api_key=lambda ctx, other: "k")
    with pytest.raises(ConfigError, match="only be called in a run"):
        complete(server.model(CHAT, api_key=lambda ctx: "k"))


def test_a_new_model_for_each_run_opens_no_new_connection(server):
    server.replies = [says(CHAT, "Hi")]

    async def main():
        for key in "xyz":
            await Agent(name="a", model=server.model(CHAT, api_key=key)).run_async("go")

    asyncio.run(main())
    assert len({seen.peer for seen in server.requests}) == 1
