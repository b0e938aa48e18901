"""Tokens and what they cost."""

from collections.abc import Iterable
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from retinue.core.prices import SMALLEST_TIER, Price, listed_cost


class Charge(Struct, frozen=True, array_like=True):
    """What one member bought from one model.

    The price table is slow to import, so a charge keeps what is needed to look its cost up when someone asks.
    """

    member: str
    provider: str
    model: str
    calls: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    fixed_cost: float | None  # from the user's own prices

    @property
    def cost(self) -> float | None:
        if self.fixed_cost is not None:
            return self.fixed_cost
        tokens = self.input_tokens, self.output_tokens, self.cached_tokens, self.cache_write_tokens
        return listed_cost(self.provider, self.model, *tokens, calls=self.calls)

    @property
    def tiered(self) -> bool:
        """Whether the prompt was long enough that its price may depend on its length."""
        return self.fixed_cost is None and self.input_tokens > SMALLEST_TIER * self.calls

    def __add__(self, other: "Charge") -> "Charge":
        return Charge(
            self.member,
            self.provider,
            self.model,
            self.calls + other.calls,
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            None if self.fixed_cost is None else self.fixed_cost + (other.fixed_cost or 0),
        )


class Usage(Struct, frozen=True, kw_only=True, omit_defaults=True, gc=False):
    """What a call or a run used. `input_tokens` includes cached tokens, and `output_tokens` includes reasoning."""

    model_calls: int = 0
    tool_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    _charges: tuple[Charge, ...] = ()

    @property
    def total_tokens(self) -> int:
        """Input and output tokens together."""
        return self.input_tokens + self.output_tokens

    @property
    def cost(self) -> float | None:
        """US dollars, or None if any call went to a model with no known price."""
        if not self._charges:
            return None if self.model_calls or self.total_tokens else 0.0
        costs = [charge.cost for charge in self._charges]
        return None if None in costs else sum(cost or 0.0 for cost in costs)

    @property
    def known_cost(self) -> float:
        """US dollars, leaving out the calls to models with no known price."""
        return sum(charge.cost or 0.0 for charge in self._charges)

    @property
    def by_member(self) -> dict[str, "Usage"]:
        """The usage of each member's own model calls, by member name."""
        groups: dict[str, list[Charge]] = {}
        for charge in self._charges:
            groups.setdefault(charge.member, []).append(charge)
        return {member: total(charges) for member, charges in groups.items()}

    def __add__(self, other: "Usage") -> "Usage":
        if not isinstance(other, Usage):
            return NotImplemented
        return Usage(**{name: getattr(self, name) + getattr(other, name) for name in self.__struct_fields__})

    def to_dict(self) -> dict[str, Any]:
        """The counts and the cost, as JSON values."""
        counts = {name: getattr(self, name) for name in self.__struct_fields__ if name != "_charges"}
        cost = self.cost
        known = self.known_cost if cost is None else cost
        return {**counts, "total_tokens": self.total_tokens, "cost": cost, "known_cost": known}

    def __repr__(self) -> str:
        names = "model_calls", "tool_calls", "input_tokens", "output_tokens"
        return f"Usage({', '.join(f'{name}={getattr(self, name)}' for name in names)})"


NO_USAGE = Usage()


def billed(usage: Usage, provider: str, model: str, price: Price | None = None, member: str = "") -> Usage:
    """The usage of one call, with the model that is to be paid for it."""
    tokens = usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.cache_write_tokens
    charge = Charge(
        member, provider, model, 1, *tokens, usage.reasoning_tokens, price._cost(*tokens) if price else None
    )
    return replace(usage, model_calls=1, _charges=(charge,))


def repriced(usage: Usage, price: Price) -> Usage:
    def cost(charge: Charge) -> float:
        return price._cost(charge.input_tokens, charge.output_tokens, charge.cached_tokens, charge.cache_write_tokens)

    return replace(usage, _charges=tuple(replace(charge, fixed_cost=cost(charge)) for charge in usage._charges))


def spent_by(usage: Usage, member: str) -> Usage:
    return replace(usage, _charges=tuple([replace(charge, member=member) for charge in usage._charges]))


def total(charges: Iterable[Charge], tool_calls: int = 0) -> Usage:
    charges = tuple(charges)
    calls = inputs = outputs = cached = written = reasoning = 0
    for charge in charges:
        calls += charge.calls
        inputs += charge.input_tokens
        outputs += charge.output_tokens
        cached += charge.cached_tokens
        written += charge.cache_write_tokens
        reasoning += charge.reasoning_tokens
    return Usage(
        model_calls=calls,
        tool_calls=tool_calls,
        input_tokens=inputs,
        output_tokens=outputs,
        cached_tokens=cached,
        cache_write_tokens=written,
        reasoning_tokens=reasoning,
        _charges=charges,
    )
