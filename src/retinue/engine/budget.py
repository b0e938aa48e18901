"""Counts what a run and everything beneath it use, and holds that against their limits."""

import asyncio

from retinue.core.limits import DEFAULT_LIMITS
from retinue.core.usage import NO_USAGE, Charge, Usage, total

Bounds = dict[str, float | None]

_STOPPED_BY = {"model_calls": ("model_calls", "tokens", "cost"), "tool_calls": ("tool_calls",)}


class Tally:
    __slots__ = ("_charges", "_cost", "_unpriced", "model_calls", "tokens", "tool_calls")

    def __init__(self) -> None:
        self.model_calls = 0  # with those in flight, and those that a hook answered
        self.tool_calls = 0
        self.tokens = 0
        self._charges: dict[object, Charge] = {}
        self._cost = 0.0
        self._unpriced = False

    def add(self, usage: Usage, priced: bool = False) -> None:
        self.tokens += usage.input_tokens + usage.output_tokens
        charges = self._charges
        for charge in usage._charges:
            key = (
                len(charges)
                if charge.tiered
                else (charge.member, charge.provider, charge.model, charge.fixed_cost is None)
            )
            charges[key] = charges[key] + charge if key in charges else charge
            if priced:
                self._cost += charge.cost or 0.0
            else:
                self._unpriced = True

    @property
    def cost(self) -> float:
        if self._unpriced:
            self._cost, self._unpriced = sum(charge.cost or 0.0 for charge in self._charges.values()), False
        return self._cost

    def usage(self) -> Usage:
        return total(self._charges.values(), self.tool_calls) if self._charges or self.tool_calls else NO_USAGE

    def copy(self) -> "Tally":
        other = Tally()
        other.model_calls, other.tool_calls, other.tokens = self.model_calls, self.tool_calls, self.tokens
        other._charges, other._unpriced = dict(self._charges), True
        return other


class Budget:
    """The limits that one member, or the tree, set on a tally."""

    __slots__ = ("bounds", "breach", "depth", "owner", "slots", "tally")

    def __init__(self, owner: str, bounds: Bounds, tally: Tally, depth: int) -> None:
        self.owner = owner
        self.bounds = {name: bound for name, bound in bounds.items() if bound is not None}
        self.tally = tally
        self.depth = depth
        self.slots = asyncio.Semaphore(int(self.bounds["concurrency"])) if "concurrency" in self.bounds else None
        # Once set, nothing at or beneath the owner can contain a failure or begin a step.
        self.breach: Exception | None = None

    def spent(self, counter: str) -> str | None:
        """The name of a limit that leaves no room for one more of `counter`."""
        bounds = self.bounds
        for name in _STOPPED_BY[counter]:
            if name in bounds and getattr(self.tally, name) >= bounds[name]:
                return name
        return None

    def describe(self, name: str) -> str:
        return f"{self.owner} reached its limit of {name}={self.bounds[name]:g}. Raise it with Limits({name}=...)."


def tree_bounds(root: Bounds, asked: Bounds) -> Bounds:
    """The defaults give way to the run's and the runner's limits, and to those that the root member sets itself."""
    defaults = {name: bound for name, bound in DEFAULT_LIMITS.items() if name not in root} if root else DEFAULT_LIMITS
    return {**defaults, **asked}
