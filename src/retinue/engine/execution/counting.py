"""Tells `state["n"] += 1` from `state["n"] = 7`, which a dict sees as the same call.

It matters when another step's write is undone: an increment must then be applied to the older value, while an
assignment must stay as it was written. So, where that can happen, the state hands out numbers that remember which key
they were read from, and that pass this on through addition and subtraction only.
"""

import operator
from collections.abc import Callable, Hashable
from typing import Any


def remembering(number: Any, sources: dict[Hashable, Any]) -> Any:
    """The same number, which knows that it is one of `sources` plus some amount. Other values are left alone."""
    if type(number) not in (int, float):
        return number
    marked = _Int(number) if type(number) is int else _Float(number)
    marked.sources = sources
    return marked


def sources_of(value: object) -> dict[Hashable, Any]:
    """The places that a number was computed from by addition or subtraction, each with the value read there."""
    return value.sources if isinstance(value, _Remembers) else {}


def plain(value: Any) -> Any:
    return int(value) if isinstance(value, _Int) else float(value) if isinstance(value, _Float) else value


def _sum(operation: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    added = sources_of(right) if operation is operator.add else {}
    both = sources_of(left).keys() & sources_of(right).keys()  # n + n is a doubling
    sources = {place: read for place, read in (sources_of(left) | added).items() if place not in both}
    return remembering(operation(plain(left), plain(right)), sources)


class _Remembers:
    sources: dict[Hashable, Any]

    def __add__(self, other: Any) -> Any:
        return _sum(operator.add, self, other)

    def __radd__(self, other: Any) -> Any:
        return _sum(operator.add, other, self)

    def __sub__(self, other: Any) -> Any:
        return _sum(operator.sub, self, other)

    def __round__(self, digits: Any = None) -> Any:
        return remembering(round(plain(self), digits), self.sources)  # as in round(total + price, 2)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(plain(self)), (plain(self),)


class _Int(_Remembers, int):
    pass


class _Float(_Remembers, float):
    pass
