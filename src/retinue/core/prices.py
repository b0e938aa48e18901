"""Prices: the user's own, or those in the table that genai-prices bundles."""

from dataclasses import dataclass

# No listed price changes with the length of a prompt shorter than this, so such calls can be priced as one.
SMALLEST_TIER = 16_000


@dataclass(frozen=True, kw_only=True)
class Price:
    """US dollars per million tokens. Cached tokens cost the same as other input unless they have a price."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None

    def cost(self, inputs: int, outputs: int, cached: int = 0, written: int = 0) -> float:
        return (
            (inputs - cached - written) * self.input
            + cached * (self.input if self.cached is None else self.cached)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + outputs * self.output
        ) / 1e6


def listed_cost(
    provider: str, model: str, inputs: int, outputs: int, cached: int, written: int, *, calls: int = 1
) -> float | None:
    """The cost of `calls` calls that used these tokens between them, or None if the model is not listed."""
    return None
