"""What a model sees of a value does not depend on what holds the value."""

import dataclasses
import datetime
import json
import math
import uuid
from typing import Annotated, Any, NamedTuple

import msgspec
import numpy as np
import pandas as pd
import pytest
from asyncpg.pgproto import pgproto
from pydantic import Base64Bytes, BaseModel, ConfigDict, Field, PlainSerializer, SecretStr, computed_field
from runtime.support import agent, using

from retinue import File, Pipeline, workflow
from retinue.core.values import freeze, thaw, to_json

ID = "12345678-1234-5678-1234-567812345678"
PLAN = File(media_type="image/png", data=b"\x89PNG plan", name="plan.png")


class Model(BaseModel):
    value: Any


@dataclasses.dataclass
class Data:
    value: Any


@dataclasses.dataclass
class Foreign:
    value: np.ndarray


class Struct(msgspec.Struct):
    value: Any


class Row(NamedTuple):
    value: Any


class Line(BaseModel, extra="forbid"):
    each: int
    count: int

    @computed_field
    def total(self) -> int:
        return self.each * self.count


HOLDERS = [dict, Model, Data, Foreign, Struct]
SEEN = [
    ([math.inf, -math.inf, math.nan], ["inf", "-inf", "nan"]),
    ([np.int64(7), np.float64("nan"), np.bool_(True), np.eye(2)], [7, "nan", True, [[1, 0], [0, 1]]]),
    (b"text", "dGV4dA=="),
    (b"\xff\x00", "/wA="),
    ({"c", "a", "b"}, ["a", "b", "c"]),
    (pd.Timestamp("2031-05-06 07:08:09", tz="UTC"), "2031-05-06T07:08:09Z"),
    (np.array(["2031-05-06T07:08:09", "NaT"], "datetime64[ns]"), ["2031-05-06T07:08:09", None]),
    ([pd.Timedelta(hours=1), np.timedelta64(10**9, "ns")], ["PT1H", "PT1S"]),
    ([pd.NaT, pd.NA], [None, None]),
    (pd.DataFrame({"n": [1]}, index=pd.Index(["Hull"], name="town")), [{"town": "Hull", "n": 1}]),
    (pgproto.UUID(ID), ID),
    (SecretStr("hunter2"), "**********"),
    (Line(each=4, count=3), {"each": 4, "count": 3, "total": 12}),
    (Row(math.inf), ["inf"]),
]


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_value_reads_the_same_in_any_holder(holder):
    for value, seen in SEEN:
        assert to_json(holder(value=value)) == {"value": seen}, value


def test_a_tools_result_and_the_next_members_input_read_the_same():
    value = Data([Line(each=4, count=3), math.inf, np.int64(7), b"\xff", pd.Timestamp("2031-05-06")])

    def fetch():
        return value

    @workflow
    async def source(ctx, _):
        return value

    Pipeline(name="line", members=[source, reader := agent("reader", "ok")]).run("go")
    seen = {"value": [{"each": 4, "count": 3, "total": 12}, "inf", 7, "/w==", "2031-05-06T00:00:00"]}
    assert json.loads(using(fetch).run("go").output) == json.loads(reader.model.requests[0].messages[0].text) == seen


def test_a_class_still_decides_what_is_shown_of_it():
    class Account(BaseModel):
        name: str

    class Stored(Account):
        password: str

    class Card(BaseModel):
        owner: Account
        number: Annotated[str, PlainSerializer(lambda text: text[-2:], when_used="json")] = Field(alias="no")
        pin: bytes = Field(exclude=True)
        photo: bytes
        stamp: Base64Bytes = b"a"

        @computed_field
        def size(self) -> int:
            return len(self.photo)

    class Wallet(BaseModel):
        cards: list[Card]

    card = Card(owner=Stored(name="Ada", password="hunter2"), no="1234", pin=b"1", photo=b"\xff")
    seen = {"owner": {"name": "Ada"}, "no": "34", "photo": "/w==", "stamp": "YQ==", "size": 1}
    assert to_json(Wallet(cards=[card])) == {"cards": [seen]}
    assert thaw(*freeze(card)) == card


class Open(Line):
    model_config = ConfigDict(extra="allow")


@pytest.mark.parametrize(
    "value",
    [Line(each=1, count=2), Open(each=1, count=2, more=3), Model(value=b"\xff"), Data({b"a"}), Struct(1)],
    ids=repr,
)
def test_what_is_shown_differently_still_comes_back_whole(value):
    assert thaw(*json.loads(json.dumps(freeze(value)))) == value


def test_other_libraries_dates_and_ids_come_back_as_the_standard_ones():
    back = thaw(*freeze(Data([pd.Timestamp("2031-05-06"), pgproto.UUID(ID)]))).value
    assert back == [datetime.datetime(2031, 5, 6), uuid.UUID(ID)]


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_file_in_any_holder_is_taken_out_and_mentioned(holder):
    files = []
    assert freeze(holder(value=[PLAN]), "json", files)[0] == {"value": ["[attached file 1: plan.png]"]}
    assert files == [PLAN]
