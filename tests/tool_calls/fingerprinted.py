"""Values whose fingerprints are pinned. Run as a program, it prints them."""

import collections
import dataclasses
import datetime
import decimal
import enum
import json
import math
import pathlib
import types
import uuid
from typing import Any, NamedTuple

import msgspec
import numpy as np
from pydantic import BaseModel, Field, SecretStr, computed_field, field_serializer

from retinue import File, Message
from retinue.core.fingerprint import fingerprint


class Colour(enum.Enum):
    RED = "red"
    GREEN = "green"
    BLUE = "blue"


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 8


class Model(BaseModel, frozen=True):
    value: Any


class Typed(BaseModel):
    numbers: set[int] = set()
    tags: frozenset[str] = Field(frozenset(), alias="labels")
    raw: bytes = b"text"
    limit: float = math.inf
    key: SecretStr = SecretStr("k")

    @computed_field
    def count(self) -> int:
        return len(self.numbers)


class Joined(BaseModel):
    tags: set[str]

    @field_serializer("tags")
    def _join(self, tags):
        return ",".join(tags)


@dataclasses.dataclass(frozen=True)
class Data:
    value: Any


@dataclasses.dataclass
class Keyed:
    id: int
    name: str

    def __hash__(self):
        return hash(self.id)


class Struct(msgspec.Struct, frozen=True):
    value: Any


class Pair(NamedTuple):
    value: Any
    other: int = 0


class Moment(datetime.datetime):
    pass


class Live:
    pass


WORDS = {"red", "green", "blue", "black", "white"}
NOON = datetime.datetime(2031, 5, 6, 12, tzinfo=datetime.UTC)
HOLDERS = {
    "bare": lambda value: value,
    "dict": lambda value: {"b": value, "a": [value]},
    "model": lambda value: Model(value=value),
    "dataclass": Data,
    "struct": Struct,
    "tuple in a deque": lambda value: collections.deque([Pair(value)]),
    "mapping": lambda value: types.MappingProxyType({2: value, (1, "a"): None}),
}

# The first release gave each of these one fingerprint in every process, in any holder.
STEADY = {
    "plain": ["é\ud7ff", 1, True, None, 2.5, 2**70],
    "infinity": [math.inf, math.nan],
    "bytes": b"text",
    "binary": b"\xff\x00",
    "scalars": [NOON, NOON.date(), decimal.Decimal("1.50"), uuid.UUID(int=5), pathlib.PurePosixPath("a/b"), Colour.RED],
    "integers": {8, 1, 10, 100},
    "pairs": {(8, 1), (1, 8), (10, 2.5), (3, 3)},
    "decimals": {decimal.Decimal(n) for n in (8, 1, 10)},
    "ids": {uuid.UUID(int=n) for n in (8, 1, 10)},
    "levels": {Level.HIGH, Level.LOW},
    "moments": {NOON + datetime.timedelta(days=n) for n in range(5)},
    "records": {Data(n) for n in range(9)},
    "models": frozenset(Model(value=n) for n in range(9)),
    "keyed": {Keyed(n, "name") for n in (8, 1, 10)},
    "one word": {"red"},
    "typed": Typed(numbers={8, 1, 10}),
    "numpy": np.int64(7),
    "array": np.arange(3) / 2,
    "nanoseconds": np.datetime64("2031-05-06T07:08:09", "ns"),
    "subclass": Moment(2031, 5, 6),
    "file": File(media_type="image/png", data=b"\x89PNG"),
    "message": Message("user", "Hi"),
    "secret": SecretStr("k"),
    "live": Live(),
}
# And these, in a class, went by the hash seed.
SEEDED = {
    "words": WORDS,
    "colours": set(Colour),
    "dates": {datetime.date(2031, 5, day) for day in range(1, 6)},
    "mixed": {"a", 1, None, b"b", (2, "c")},
    "nested": {frozenset(WORDS), frozenset("abc")},
    "one nested": {Data(frozenset(WORDS))},
    "records": {Data(word) for word in WORDS},
    "aliased": Typed(labels=WORDS),
    "joined": Joined(tags=WORDS),
}


def fingerprints(values):
    return {name: " ".join(fingerprint(hold(value)) for hold in HOLDERS.values()) for name, value in values.items()}


def steady():
    bare = {"bare sets": fingerprint(WORDS, [set(Colour), {1, 10, 1.5, "1", "a b", "a", None, (1,)}])}
    keys = {1: 1, (2, "a"): 2, Colour.RED: 3, frozenset({8, 1}): 4, None: 5, NOON: 6}
    return {**fingerprints(STEADY), **bare, "keys": fingerprint(keys)}


def seeded():
    return {**fingerprints(SEEDED), "keys": fingerprint({frozenset(WORDS): 1, (frozenset("abc"), 1): 2, object(): 3})}


if __name__ == "__main__":
    print(json.dumps({"steady": steady(), "seeded": seeded()}))
