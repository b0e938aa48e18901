"""A class's JSON may leave out or reword its fields. The value must still come back whole."""

import dataclasses
import datetime
import math
from typing import Any

import pytest
from durable.support import agent, approve, results
from pydantic import BaseModel, ConfigDict, Field, HttpUrl, RootModel, SecretStr, field_serializer, model_validator

from retinue import ConfigError, Hooks, RunError, Team, workflow
from retinue.testing import ScriptedModel, call, replay


class Reasoned(BaseModel):
    why: str = Field(exclude=True)
    source: HttpUrl | None = None
    answer: int


class Renamed(BaseModel):
    total: int = Field(validation_alias="in", serialization_alias="out")


class Priced(BaseModel, frozen=True):
    amount: float

    @field_serializer("amount")
    def _show(self, amount):
        return f"${amount:.0f}"


class Patch(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str = ""
    age: int = 0
    _initial: str = ""

    @model_validator(mode="after")
    def _index(self):
        self._initial = self.name[:1]
        return self


class Pet(BaseModel):
    name: str


class Dog(Pet):
    tricks: int


class Home(BaseModel):
    pets: list[Pet]
    notes: Any = None
    budget: float = 0.0


@dataclasses.dataclass(frozen=True, slots=True)
class Visit:
    when: Any
    price: Priced


class Login(BaseModel):
    password: SecretStr


VALUES = [
    Reasoned(why="it adds up", answer=4, source="https://example.com/sums"),
    Renamed(**{"in": 3}),
    Priced(amount=1.25),
    Patch(name="Ada", born=datetime.date(1815, 12, 10)),
    Home(pets=[Dog(name="Rex", tricks=2)], notes=(Pet(name="Tom"),), budget=math.inf),
    Visit(datetime.date(2026, 1, 2), Priced(amount=0.5)),
    RootModel[list[Priced]]([Priced(amount=2.5)]),
]


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_an_input_a_result_an_answer_and_an_output_come_back_whole(make, value):
    seen = []

    @workflow
    async def flow(ctx, input):
        seen.extend([input, await ctx.step(lambda: value)])
        return await ctx.ask("Which?")

    runner = make(flow)
    result = approve(runner, runner.run(value), value)
    assert [*seen, result.output, runner.get(result.run_id).output] == [value] * 6


def test_an_output_knows_which_fields_the_model_gave():
    output = agent({"name": "Ada"}, output_type=Patch).run("Rename her.").output
    assert (output.model_dump(exclude_unset=True), output._initial) == ({"name": "Ada"}, "A")


def test_a_leader_is_shown_the_json_and_can_still_pass_the_whole_value_on():
    solver = agent({"why": "it adds up", "answer": 4}, name="solver", output_type=Reasoned)
    model = ScriptedModel(call("ask_solver", task="2+2"))
    events = list(stream := Team(name="lead", members=[solver], verbatim=True, model=model).run("go", stream=True))
    assert [event.result for event in events if event.type == "tool_call_completed"] == [{"source": None, "answer": 4}]
    assert stream.result.output.why == "it adds up"


def test_a_hook_gets_a_tools_result_whole_and_the_model_gets_its_json(make):
    def quote() -> Priced:
        return Priced(amount=1.25)

    seen = []
    clerk = agent(call("quote"), "done", tools=[quote], hooks=[Hooks(after_tool=lambda _, __, got: seen.append(got))])
    make(clerk).run("go")
    assert (seen, results(clerk.model.requests[-1].messages)) == ([Priced(amount=1.25)], ['{"amount":"$1"}'])


def test_what_a_tool_hides_from_the_model_stays_out_of_the_journal(opened, file, tmp_path):
    def look() -> list[Any]:
        return [Reasoned(why="hunter2", answer=1), Login(password="hunter2")]

    with opened(agent(call("look"), "done", tools=[look]), db=file) as runner:
        run_id = runner.run("go").run_id
    assert not any(b"hunter2" in path.read_bytes() for path in tmp_path.iterdir() if path.is_file())
    assert replay(runner, run_id).output == "done"


def test_a_secret_is_refused_where_its_mask_would_be_taken_for_it(make):
    @workflow
    async def flow(ctx, input):
        await ctx.step(lambda: [Login(password="hunter2")])

    with pytest.raises(ConfigError, match="holds a SecretStr"):
        make(flow).run(Login(password="hunter2"))
    with pytest.raises(RunError, match=r"holds a SecretStr.*dependency"):
        make(flow).run("go")
