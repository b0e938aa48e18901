"""A stored value comes back as its own class, however many classes have that name."""

import dataclasses
import enum
from typing import NamedTuple

import msgspec
import pytest
from pydantic import BaseModel, create_model
from runtime.support import agent, python

from retinue import Parallel, Runner, workflow
from retinue.core.classes import UnknownClass
from retinue.core.values import freeze, thaw

MAKERS = {
    "model": lambda field: create_model("Answer", **{field: (int, 0)})(**{field: 5}),
    "dataclass": lambda field: dataclasses.make_dataclass("Answer", [(field, int, 0)])(5),
    "struct": lambda field: msgspec.defstruct("Answer", [(field, int, 0)])(5),
    "tuple": lambda field: NamedTuple("Answer", [(field, int)])(5),
    "enum": lambda field: enum.Enum("Answer", {field: 5})(5),
}


@pytest.mark.parametrize("make", MAKERS.values(), ids=MAKERS)
def test_classes_of_one_name_stay_apart_even_with_the_same_fields(make):
    values = [make("total"), make("city"), make("total")]

    @workflow
    async def flow(ctx, _):
        got = [await ctx.step(lambda value=value: [value]) for value in values]
        await ctx.ask("Go on?")
        return got

    with Runner(flow) as runner:
        paused = runner.run("go")
        output = runner.resume(paused.run_id, answers={paused.pending[0].id: "yes"}).output
    assert [type(value) for (value,) in output] == [type(value) for value in values]


def test_agents_with_output_types_of_one_name_give_their_own():
    total, city = create_model("Answer", total=(int, ...)), create_model("Answer", city=(str, "Paris"))
    members = [agent("a", {"total": 5}, output_type=total), agent("b", {"city": "Rome"}, output_type=city)]
    assert Parallel(name="both", members=members).run("go").output == {"a": total(total=5), "b": city(city="Rome")}


PROGRAM = """
from pydantic import create_model

def priced(currency):
    kind = create_model("Answer", amount=(int, 0))
    kind.currency = currency
    return kind

hints = [("number", float), ("text", str)][::{order}]
kinds = {{name: create_model("Answer", value=(hint, None)) for name, hint in hints}}
euros, pounds = priced("EUR"), priced("GBP")
Answer = create_model("Answer", city=(str, "Paris"))

class Stock:
    class Missing(Exception): ...

class Customer:
    class Missing(Exception): ...

def fail():
    raise Stock.Missing("none left")

@workflow
async def flow(ctx, _):
    got = await ctx.step(lambda: [pounds(amount=1), kinds["text"](value="5"), kinds["number"](value=5), euros()])
    try:
        await ctx.step(fail)
    except Stock.Missing:
        await ctx.ask("Go on?")
    return [type(value) for value in got] == [pounds, kinds["text"], kinds["number"], euros]

with Runner(flow, db={db!r}) as runner:
    if runner.runs():
        print(runner.resume("r", answers={{runner.get("r").pending[0].id: "yes"}}).output)
    else:
        runner.run("go", run_id="r")
"""


def test_classes_and_exceptions_of_one_name_stay_apart_in_another_process(tmp_path):
    first, second = (python(PROGRAM.format(order=order, db=str(tmp_path / "runs.db"))) for order in (1, -1))
    assert (first.returncode, second.stdout) == (0, "True\n"), second.stderr


def test_a_class_that_is_gone_is_not_replaced_by_another_of_its_name():
    other = dataclasses.make_dataclass("Parcel", [("town", str, "Hull")])
    name = freeze(other())[1].partition("#")[0]
    with pytest.raises(UnknownClass):
        thaw({"grams": 5}, f"{name}#00000000")


class Order(BaseModel):
    count: int
    note: str = "none"


@pytest.mark.parametrize("suffix", ["", "#00000000"], ids=["first release", "other fields"])
def test_a_class_that_gained_a_field_reads_what_was_stored(suffix):
    assert thaw({"count": 2}, f"{__name__}:Order{suffix}") == Order(count=2)


def test_the_declared_class_is_preferred_to_its_twin():
    old, new = (type(MAKERS["model"]("total")) for _ in range(2))
    assert type(thaw(*freeze([old()]), list[new])[0]) is new
