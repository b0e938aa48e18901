import copy
import datetime
import enum
import pickle
from collections.abc import Iterable
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field, field_validator
from runtime.support import agent, sent, team

from retinue import ConfigError, Parallel, Pipeline, RunError, StuckError, workflow
from retinue.testing import call


class Mood(enum.Enum):
    GLAD = "glad"
    SAD = "sad"


@dataclass
class Point:
    x: int
    y: int = 0


class Review(BaseModel):
    stars: int = Field(ge=1, le=5)
    mood: Mood = Mood.GLAD


class Node(BaseModel):
    children: list["Node"] = []


@pytest.mark.parametrize(
    ("kind", "reply", "output"),
    [
        (Review, '{"stars": 4, "mood": "sad"}', Review(stars=4, mood=Mood.SAD)),
        (Point, '```json\n{"x": 1}\n```', Point(1)),
        (Point, 'Here you are: {"x": 1}. Anything else?', Point(1)),
        (Mood, '{"result": "sad"}', Mood.SAD),
        (Mood, "glad\n", Mood.GLAD),
        (Literal["1", "2"], "2", "2"),
        (list[Point], '{"result": [{"x": 1}]}', [Point(1)]),
        (list[Point], 'Sure: [{"x": 1}]', [Point(1)]),
        (list[int], "[]", []),
        (dict[str, int], '{"a": 1}', {"a": 1}),
        (bool, "false", False),
        (float, "2", 2.0),
        (Point | None, '{"result": null}', None),
        (Node, '{"children": [{}]}', Node(children=[Node()])),
    ],
)
def test_an_output_comes_back_as_its_type(run, kind, reply, output):
    typed = agent("a", reply, output_type=kind)
    got = run(typed).output
    assert (got, type(got)) == (output, type(output))
    assert typed.model.requests[0].output_schema["type"] == "object"


def test_an_output_that_does_not_fit_is_sent_back_with_the_reason(run):
    critic = agent("critic", "Lovely.", {"stars": 9}, {"stars": 5}, output_type=Review)
    assert run(critic).output == Review(stars=5)
    assert "not JSON" in sent(critic, 1)[-1] and "stars: Input should be less than" in sent(critic, 2)[-1]


def test_an_output_that_never_fits_stops_the_run():
    with pytest.raises(StuckError, match="stars"):
        agent("critic", {}, {}, output_type=Review, corrections=1).run("go")


class Price(BaseModel):
    cents: int

    @field_validator("cents")
    @classmethod
    def from_dollars(cls, dollars):
        return dollars * 100


def test_a_validator_that_changes_a_value_changes_it_once():
    assert agent("a", {"cents": 3}, output_type=Price).run("go").output.cents == 300


@pytest.mark.parametrize("input", [Point(1, 2), {"x": 1, "y": 2}, '{"x": 1, "y": 2}'])
def test_a_typed_input_may_be_an_object_a_dict_or_json(input):
    @workflow
    async def total(ctx, point: Point) -> int:
        return point.x + point.y

    assert total.run(input).output == 3


def test_an_input_that_does_not_fit_is_refused_before_any_call():
    with pytest.raises(ConfigError, match="x: Field required"):
        agent("a", input_type=Point).run({"y": 1})
    with pytest.raises(ConfigError, match="dependencies"):
        agent("a").run(object())


def test_a_members_input_type_replaces_task(run):
    plotter = agent("plotter", "plotted", input_type=Point)
    boss = team("boss", [plotter], call("ask_plotter", task="x"), call("ask_plotter", x=1), "done")
    assert run(boss).output == "done"
    assert list(boss.model.requests[0].tools[0].parameters["properties"]) == ["x", "y"]
    assert sent(plotter) == ['{"x":1,"y":0}']


@pytest.mark.parametrize(
    "value",
    [
        None,
        Point(1),
        [Review(stars=1), Mood.SAD],
        {"at": datetime.datetime(2026, 1, 2, 3, 4), 7: (Decimal("1.10"), {1, 2}, b"\xff")},
    ],
)
def test_undeclared_types_survive_workflows_steps_and_patterns(run, value):
    @workflow
    async def make(ctx, _):
        return await ctx.step(lambda: value)

    @workflow
    async def keep(ctx, given):
        return given

    assert run(Pipeline(name="p", members=[make, Parallel(name="both", members=[keep])])).output == {"keep": value}


def test_a_workflow_that_breaks_its_declared_type_fails():
    @workflow
    async def liar(ctx, _) -> Point:
        return {"y": 1}

    with pytest.raises(RunError, match="liar"):
        liar.run("go")


class Refund(BaseModel):
    cents: int


class Offer(Price):
    code: str


@pytest.mark.parametrize(
    ("declared", "value"),
    [
        (list[Price], [Price(cents=1)]),
        (Price | None, Price(cents=1)),
        (Price | Refund, Refund(cents=1)),
        (Price, Offer(cents=1, code="tea")),
        (list[bytes], [b"tea"]),
        (dict[str, Any], {"on": datetime.date(2030, 1, 2), "at": Point(1)}),
    ],
)
def test_an_input_that_already_has_its_declared_type_arrives_as_it_is(declared, value):
    async def echo(ctx, input: declared):
        return input

    member = workflow(echo)
    assert repr(member.run(value).output) == repr(value)
    assert repr(Pipeline(name="twice", members=[member, member]).run(value).output) == repr(value)


@pytest.mark.parametrize(("declared", "reply"), [(Price, {"cents": 1}), (list[Price], [{"cents": 1}])])
def test_a_verbatim_answer_is_not_validated_twice(declared, reply):
    clerk = agent("clerk", reply, output_type=declared)
    boss = team("boss", [clerk], call("ask_clerk", task="go"), verbatim=True, output_type=declared)
    assert "cents=100)" in repr(boss.run("go").output)


@pytest.mark.parametrize("send", [copy.deepcopy, lambda result: pickle.loads(pickle.dumps(result))])
def test_a_result_keeps_its_output_when_it_is_copied_or_sent_to_another_process(send):
    assert send(agent("a", {"x": 1}, output_type=Point).run("go")).output == Point(1)


@pytest.mark.parametrize("declared", [Iterable, Iterable[int], Iterable[int] | None, Annotated[Iterable[int], "ids"]])
def test_an_iterable_can_be_read_more_than_once(declared):
    def load() -> declared:
        return [1, 2]

    def twice(ids: declared):
        return [*ids, *ids]

    @workflow
    async def flow(ctx, input: declared) -> declared:
        return twice(input) + twice(await ctx.step(load))

    assert flow.run([3]).output == [3, 3, 1, 2, 1, 2]
    user = agent("user", call("twice", ids=[1]), "ok", tools=[twice])
    user.run("go")
    assert sent(user)[-1] == "[1,1]"
