import dataclasses
import json
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, PlainValidator, RootModel, field_validator, model_validator
from runtime.support import agent

from retinue import Pipeline


class Triage(BaseModel):
    urgent: bool = False
    queues: list[str] = []


@dataclasses.dataclass
class Verdict:
    urgent: bool = False


ANSWER = {"urgent": True, "queues": ["billing"]}


@pytest.mark.parametrize(
    "reply",
    [
        {"output": ANSWER},
        {"Triage": ANSWER},
        {"response": {"data": ANSWER}},
        {"output": json.dumps(ANSWER)},
        {"name": "Triage", "arguments": ANSWER},
        {"urgent": True, "queues": '["billing"]'},
    ],
)
@pytest.mark.parametrize("kind", [Triage, Triage | None])
def test_an_output_in_an_envelope_is_read_at_the_first_try(reply, kind):
    assert agent("a", reply, output_type=kind).run("go").output == Triage(**ANSWER)


@pytest.mark.parametrize(
    ("kind", "reply", "output"),
    [
        (list[Triage], {"output": [{"item": ANSWER}]}, [Triage(**ANSWER)]),
        (int, {"output": 4}, 4),
        (Verdict, {"output": {"urgent": True}}, Verdict(True)),
        (dict[str, Verdict], {"output": {"urgent": True}}, {"output": Verdict(True)}),
        (Triage, {}, Triage()),
    ],
)
def test_only_what_cannot_be_the_answer_is_taken_for_an_envelope(kind, reply, output):
    assert agent("a", reply, output_type=kind).run("go").output == output


@pytest.mark.parametrize("kind", [Triage, Verdict])
@pytest.mark.parametrize("reply", [{"output": "It is urgent."}, {"Urgent": True}, {"a": ANSWER, "b": ANSWER}])
def test_a_reply_with_none_of_the_fields_is_sent_back_and_does_not_become_the_defaults(kind, reply):
    triage = agent("a", reply, {"urgent": True}, output_type=kind)
    assert triage.run("go").output.urgent
    assert "none of the schema's fields" in triage.model.requests[1].messages[-1].text


def test_each_validator_of_an_output_runs_once():
    seen = []

    def noting(name):
        return lambda value: seen.append(name) or value

    @dataclasses.dataclass
    class Part:
        size: Annotated[int, PlainValidator(noting("plain"))]

        def __post_init__(self):
            seen.append("post_init")

    class Tags(RootModel[list[Annotated[str, AfterValidator(noting("root"))]]]):
        pass

    class Price(BaseModel):
        pence: int
        part: Part
        tags: Tags

        @field_validator("pence")
        @classmethod
        def _add_tax(cls, pence):
            seen.append("field")
            return pence * 2

        @model_validator(mode="after")
        def _check(self):
            seen.append("model")
            return self

    quoter = agent("quoter", {"pence": 5, "part": {"size": 1}, "tags": ["a"]}, output_type=Price)
    checker = agent("checker", "fine", input_type=Price)
    assert quoter.run("go").output.pence == 10
    assert sorted(seen) == ["field", "model", "plain", "post_init", "root"]
    seen.clear()
    quoter = agent("quoter", {"pence": 5, "part": {"size": 1}, "tags": ["a"]}, output_type=Price)
    Pipeline(name="line", members=[quoter, checker]).run("go")
    assert len(seen) == 5


@pytest.mark.parametrize("wrap", [lambda a: a, lambda a: Pipeline(name="line", members=[a])], ids=["alone", "inside"])
def test_a_validator_on_a_plain_type_is_applied_once(wrap):
    doubled = list[Annotated[int, AfterValidator(lambda number: 2 * number)]]
    assert wrap(agent("a", {"result": [1, 2]}, output_type=doubled)).run("go").output == [2, 4]
