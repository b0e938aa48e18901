"""Prices: the user's own, or those in the table that genai-prices bundles."""

from dataclasses import dataclass
from typing import Any

# No listed price changes with the length of a prompt shorter than this, so such calls can be priced as one.
SMALLEST_TIER = 16_000


@dataclass(frozen=True, kw_only=True)
class Price:
    """US dollars per million tokens. Cached tokens cost the same as other input unless they have a price."""

    input: float
    output: float
    cached: float | None = None
    cache_write: float | None = None

    def _cost(self, inputs: int, outputs: int, cached: int = 0, written: int = 0) -> float:
        return (
            (inputs - cached - written) * self.input
            + cached * (self.input if self.cached is None else self.cached)
            + written * (self.input if self.cache_write is None else self.cache_write)
            + outputs * self.output
        ) / 1e6


def listed_cost(
    provider: str,
    model: str,
    inputs: int,
    outputs: int,
    cached: int,
    written: int,
    *,
    calls: int = 1,
    at: float | None = None,
) -> float | None:
    """The cost of `calls` calls that used these tokens between them, or None if the model is not listed.

    `provider` is a name, or the host name of a server that Retinue does not know.
    `at` is the time of the calls, if not now.
    """
    from datetime import UTC, datetime
    from decimal import Decimal

    import genai_prices  # slow, so not before someone asks

    calls, model = max(calls, 1), model.removeprefix("models/")  # as Google lists its own
    # The mean call is priced, as the sum of many short prompts would reach a tier that none of them did.
    # Rounded decimals, because the parts must add up to the whole exactly.
    fresh, read, stored, output = (
        round(Decimal(max(count, 0)) / calls, 12) for count in (inputs - cached - written, cached, written, outputs)
    )
    usage = genai_prices.Usage(
        input_tokens=fresh + read + stored, output_tokens=output, cache_read_tokens=read, cache_write_tokens=stored
    )
    sellers: list[dict[str, Any]] = [{"provider_id": "google" if provider == "gemini" else provider}]
    if "." in provider:  # a seller that the table knows by its address, or else a gateway to the model's maker
        sellers = [{"provider_api_url": f"https://{provider}/"}, {}]
    moment = None if at is None else datetime.fromtimestamp(at, UTC)
    for seller in sellers:
        try:
            price = genai_prices.calc_price(usage, model, genai_request_timestamp=moment, **seller)
            return float(price.total_price) * calls
        except LookupError:
            continue
    return None
