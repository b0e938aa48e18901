import dataclasses
import enum
import gc
import weakref
from typing import Annotated

import pytest
from pydantic import AfterValidator, AliasChoices, BaseModel, Field
from runtime.support import calling

from retinue import Agent, ConfigError, Context, Runner, tool
from retinue.testing import call
from retinue.tools.function import as_tool


def result(function, /, **arguments):
    return Agent(name="a", tools=[function], model=calling(call(as_tool(function).name, **arguments))).run("go").output


class Stop(BaseModel):
    towns: list[str]
    note: str = None


def test_lists_and_objects_written_as_json_text_are_read_at_any_depth():
    def plan(stops: list[Stop], label: str | list[str], more: dict[str, int] | None = None):
        return [stops[0].towns, label, more]

    got = result(plan, stops=[{"towns": '["Hull"]'}], label='["kept"]', more=' {"a": 1}')
    assert got == r'[["Hull"],"[\"kept\"]",{"a":1}]'
    assert result(plan, stops="[broken", label="").startswith("Invalid arguments: stops")


def test_null_is_taken_wherever_the_default_is_none():
    def browse(stop: Stop, cursor: str = None, page: int = Field(None, gt=0), size: int = 5):  # noqa: RUF013
        return [stop.note, cursor, page]

    assert result(browse, stop={"towns": [], "note": None}, cursor=None, page=None) == "[null,null,null]"
    assert result(browse, stop={"towns": []}, size=None).startswith("Invalid arguments: size")


def annotated_alias(start: Annotated[int, Field(alias="from")]):
    return start


def default_alias(start: int = Field(alias="from")):
    return start


def alias_choices(start: Annotated[int, Field(validation_alias=AliasChoices("from", "since"))]):
    return start


@pytest.mark.parametrize("function", [annotated_alias, default_alias, alias_choices])
def test_a_parameter_is_shown_by_its_alias_and_taken_by_that_or_its_name(function):
    assert list(as_tool(function).spec.parameters["properties"]) == ["from"]
    assert [result(function, **{key: 3}) for key in ("from", "start")] == ["3", "3"]


def test_a_parameters_validator_runs_once():
    seen = []

    def pack(items: Annotated[list[str], AfterValidator(lambda items: seen.append(items) or items)], more: list[int]):
        return more

    assert (result(pack, items=["map"], more="[1]"), seen) == ("[1]", [["map"]])


class Till:
    def __init__(self):
        self.taken = 0

    @tool(requires_approval=lambda pence: pence > 500)
    async def take(self, ctx: Context, pence: int):
        self.taken += pence
        return self.taken

    @tool
    @classmethod
    def kind(cls):
        return cls.__name__

    @classmethod
    @tool
    def brand(cls):
        return cls.__name__

    @tool
    @staticmethod
    def double(pence: int):
        return 2 * pence


def test_a_decorated_method_belongs_to_the_object_that_it_is_taken_from():
    one, other = Till(), Till()
    assert [result(one.take, pence=2), result(other.take, pence=5), result(one.take, pence=2)] == ["2", "5", "4"]
    assert [result(Till.kind), result(one.brand), result(one.double, pence=2), one.kind()] == [
        "Till",
        "Till",
        "4",
        "Till",
    ]
    agent = Agent(name="a", tools=[one.take], model=calling(call("take", pence=900)))
    assert Runner(agent).run("go").status == "paused"


def test_a_decorated_method_without_its_object_is_refused():
    with pytest.raises(ConfigError, match="needs an object"):
        Agent(name="a", tools=[Till.take])


@pytest.mark.parametrize(
    ("arguments", "rest"),
    [
        ("Args:\n    parcel: Its\n        label.\n", "Returns:\n    Grams.\n\nWarning:\n    It reads high."),
        ("Args:\n    parcel (str): Its label.\n", "Never weigh a parcel twice."),
        ("Parameters\n----------\nparcel : str\n    Its label.\n", "Notes\n-----\nIt reads high."),
        (":param parcel: Its\n    label.\n:type parcel: str", ":returns: Grams.\n:raises ValueError: If wet."),
    ],
)
def test_all_of_a_docstring_reaches_the_model_once(arguments, rest):
    def weigh(parcel: str): ...

    weigh.__doc__ = f"Weigh a parcel.\n\n{arguments}\n{rest}"
    spec = as_tool(weigh).spec
    assert spec.description == f"Weigh a parcel.\n\n{rest}"
    assert spec.parameters["properties"]["parcel"]["description"] == "Its label."


def test_descriptions_on_enum_and_nested_fields_are_in_the_schema():
    class Size(enum.Enum):
        SMALL = 1

    @dataclasses.dataclass
    class Box:
        size: Annotated[Size, "by volume"]

    class Load(BaseModel):
        box: Box = Field(description="the outer one")
        grams: Annotated[int, "without the pallet"]

    def ship(load: Load, size: Annotated[Size, "of the van"] | None = None): ...

    schema = str(as_tool(ship).spec.parameters)
    assert [
        text for text in ("by volume", "the outer one", "without the pallet", "of the van") if text not in schema
    ] == []


def test_a_function_is_read_once_and_is_not_kept_alive():
    def make(answer):
        def look(stop: Stop):
            return answer

        return look

    first, second = make("one"), make("two")
    assert as_tool(first).spec is as_tool(first).spec
    assert as_tool(first).spec.parameters is as_tool(second).spec.parameters
    assert [result(function, stop={"towns": []}) for function in (first, second)] == ["one", "two"]
    as_tool(third := make("three"))
    gone = weakref.ref(third)
    del third
    gc.collect()
    assert gone() is None
