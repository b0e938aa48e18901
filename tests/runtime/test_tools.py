import asyncio
import contextvars
import datetime
import enum
import functools
import threading
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
import pytest
from pydantic import BaseModel, Field
from runtime.support import PATIENCE, agent, calling, forever, of_type, sent, using

from retinue import Agent, Context, ErrorPolicy, RunError, StuckError, ToolError, tool
from retinue.testing import ScriptedModel, call


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Address(BaseModel):
    city: str
    title: str = ""


@dataclass
class Item:
    size: Size
    count: int = 1


def test_arguments_arrive_as_their_declared_types(run):
    got = []

    def ship(ctx: Context, to: Address, items: list[Item], on: datetime.date, speed: Literal["slow", "fast"] = "slow"):
        got.append((ctx.path, to, items, on, speed))

    run(agent("a", call("ship", to={"city": "Oslo"}, items=[{"size": "large"}], on="2026-01-02"), "ok", tools=[ship]))
    assert got == [(("a",), Address(city="Oslo"), [Item(Size.LARGE)], datetime.date(2026, 1, 2), "slow")]


@pytest.mark.parametrize(
    "docstring",
    [
        "Find a book.\n\nArgs:\n    title: Its\n        name.",
        "Find a book.\n\n:param title: Its name.",
        "Find a book.\n\nParameters\n----------\ntitle : str\n    Its name.",
    ],
)
def test_the_signature_and_docstring_give_the_schema(docstring):
    def find(ctx, title: str, limit=3): ...

    find.__doc__ = docstring
    spec = tool(find).spec
    assert (spec.name, spec.description, spec.parameters["required"]) == ("find", "Find a book.", ["title"])
    assert spec.parameters["properties"] == {
        "title": {"type": "string", "description": "Its name."},
        "limit": {"type": "integer", "default": 3},
    }


def test_annotations_may_describe_and_constrain_a_parameter():
    @tool
    def find(a: Annotated[str, "Plain."], b: Annotated[int, Field(gt=0)], c: int = Field(5, description="Field.")):
        return c

    assert find.spec.parameters["properties"] == {
        "a": {"type": "string", "description": "Plain."},
        "b": {"type": "integer", "exclusiveMinimum": 0},
        "c": {"type": "integer", "description": "Field.", "default": 5},
    }
    assert Agent(name="a", tools=[find], model=calling(call("find", a="x", b=1))).run("go").output == "5"


def test_parameters_may_have_names_that_pydantic_reserves():
    def odd(schema: str, /, model_config: int, _private: bool, *, p0: str, json: "list[Size]"):
        return [schema, model_config, _private, p0, json]

    model = calling(call("odd", schema="s", model_config=1, _private=True, p0="p", json=["small"]))
    assert Agent(name="a", tools=[odd], model=model).run("go").output == '["s",1,true,"p",["small"]]'


def test_an_optional_parameter_is_never_filled_from_another_one():
    def odd(first: str = "default", p0: str = "other"):
        return f"{first} {p0}"

    assert Agent(name="a", tools=[odd], model=calling(call("odd", p0="given"))).run("go").output == "default given"


def test_methods_partials_wrapped_functions_and_callable_objects_are_tools():
    class Shop:
        """Count the stock."""

        def price(self, item: str):
            return f"{item}=3"

        async def __call__(self):
            return "stock=9"

    def greet(greeting: str, name: str):
        return f"{greeting}-{name}"

    @functools.lru_cache
    def square(n: int):
        return n * n

    model = calling(call("price", item="tea"), call("Shop"), call("greet", name="Ada"), call("square", n=3))
    tools = [Shop().price, Shop(), functools.partial(greet, greeting="hi"), square]
    assert Agent(name="a", tools=tools, model=model).run("go").output == "tea=3 stock=9 hi-Ada 9"
    assert model.requests[0].tools[1].description == "Count the stock."


def test_a_tool_can_still_be_called_as_a_function():
    @tool(name="sum up", description="Adds.")
    def add(a: int, b: int):
        return a + b

    assert (add(1, b=2), add.name, add.spec.description) == (3, "sum_up", "Adds.")


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (None, "null"),
        (0, "0"),
        (False, "false"),
        ("", ""),
        ([], "[]"),
        ({"a": 1}.keys(), '["a"]'),
        ({1: "é"}, '{"1":"é"}'),
        (Item(Size.SMALL), '{"size":"small","count":1}'),
        ([Address(city="Oslo")], '[{"city":"Oslo","title":""}]'),
        (datetime.date(2026, 1, 2), "2026-01-02"),
    ],
)
def test_any_json_able_result_reaches_the_model(value, text):
    worker = agent("a", call("get"), "ok", tools=[tool(lambda: value, name="get")])
    worker.run("go")
    assert sent(worker)[-1] == text


def test_a_result_with_no_json_form_fails_and_is_not_run_again():
    calls = []

    def get():
        calls.append(1)
        return object()

    with pytest.raises(RunError, match=r"'get'.*cannot be stored"):
        using(get, on_error=ErrorPolicy(retries=2)).run("go")
    assert calls == [1]


@pytest.mark.parametrize(
    ("slip", "hint"),
    [
        (call("halve", n="many"), "n: Input should be a valid integer"),
        (call("halve"), "n: Field required"),
        (call("halve", n=2, by=3), "by: Extra"),
        (call("halv", n=2), "Did you mean 'halve'"),
        (call("halve", n=3), "It is odd."),
    ],
)
def test_a_slip_goes_back_to_the_model_and_is_no_failure(run, slip, hint):
    def halve(n: int):
        if n % 2:
            raise ToolError("It is odd.")
        return n // 2

    worker = agent("a", slip, call("halve", n=4), "2", tools=[halve])
    result = run(worker)
    assert (result.output, result.errors) == ("2", [])
    assert hint in sent(worker, 1)[-1]


def test_slips_in_a_row_are_bounded_and_a_good_call_resets_the_count():
    def ok():
        return "fine"

    bad = call("nothing")
    assert agent("a", bad, call("ok"), bad, "done", tools=[ok], corrections=1).run("go").output == "done"
    with pytest.raises(StuckError, match="nothing"):
        agent("a", bad, bad, tools=[ok], corrections=1).run("go")


def test_many_sync_calls_of_one_reply_run_at_once_and_answer_in_order(run):
    barrier = threading.Barrier(40)

    def meet(n: int):
        barrier.wait(PATIENCE)
        return n

    worker = Agent(name="a", tools=[meet], model=calling(*[call("meet", n=n) for n in range(40)]))
    assert run(worker).output.split() == [str(n) for n in range(40)]


def test_a_sequential_call_overlaps_no_other():
    log = []

    async def work(name: str):
        log.append(f"+{name}")
        await asyncio.sleep(0)
        log.append(f"-{name}")

    calls = [call("work", name="a"), call("alone", name="b"), call("work", name="c")]
    agent("a", calls, "ok", tools=[work, tool(work, name="alone", sequential=True)]).run("go")
    assert log == ["+a", "-a", "+b", "-b", "+c", "-c"]


def test_a_sync_tool_has_the_callers_context_variables(run):
    tenant = contextvars.ContextVar("tenant")
    tenant.set("acme")
    assert run(using(tool(lambda: tenant.get(), name="who"))).output == "acme"


@pytest.mark.parametrize("style", ["sync", "async"])
def test_a_timeout_is_a_failure_whose_outcome_is_unknown(style):
    release = threading.Event()
    slow = tool(forever if style == "async" else lambda: release.wait(PATIENCE), name="slow", timeout=0.01)
    with pytest.raises(RunError, match="may still take effect") as caught:
        using(slow).run("go")
    assert isinstance(caught.value.__cause__, TimeoutError)
    assert "unknown" in using(slow, on_error="ignore").run("go").output
    release.set()


@pytest.mark.parametrize(("idempotent", "starts"), [(False, 1), (True, 3)])
def test_a_timed_out_call_is_retried_only_if_it_is_idempotent(run, idempotent, starts):
    run(using(tool(forever, timeout=0.01, idempotent=idempotent), on_error=ErrorPolicy("report", retries=2)))
    assert len(of_type(run.events, "tool_call_started")) == starts


@pytest.mark.parametrize(
    "predicate",
    [
        lambda amount: amount > 100,
        lambda ctx, amount: amount > ctx.dependencies["cap"],
        lambda arguments: arguments["amount"] > 100,
        lambda **arguments: arguments["amount"] > 100,
    ],
)
@pytest.mark.parametrize(("amount", "status"), [(5, "completed"), (500, "paused")])
def test_an_approval_predicate_takes_what_it_names(predicate, amount, status):
    @tool(requires_approval=predicate)
    def pay(amount: int):
        return "paid"

    model = ScriptedModel(call("pay", amount=amount), "ok")
    assert Agent(name="a", tools=[pay], model=model).run("go", dependencies={"cap": 100}).status == status


@pytest.mark.parametrize("annotation", [Context, Context | None, Annotated[Context, "x"], "Context"])
def test_the_context_is_found_by_its_type_under_any_name(annotation):
    def where(place):
        return place.path[0]

    where.__annotations__["place"] = annotation
    assert using(where).run("go").output == "worker"


def test_numpy_values_are_plain_numbers_and_lists():
    def measure() -> dict:
        return {"mean": np.float32(1.5), "count": np.int64(3), "rows": np.arange(2)}

    clerk = agent("clerk", call("measure"), "done", tools=[measure])
    clerk.run("go")
    assert clerk.model.requests[-1].messages[-1].text == '{"mean":1.5,"count":3,"rows":[0,1]}'
