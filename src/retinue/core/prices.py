"""Prices: the user's own, or those in the table that genai-prices bundles."""

import time
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache

# No listed price changes with the length of a prompt shorter than this, so such calls can be priced as one.
SMALLEST_TIER = 16_000
_SELLERS = {"gemini": "google", "vertex": "google", "bedrock": "aws"}  # as the table names them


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
    from genai_prices.data_snapshot import get_snapshot  # slow, so not before someone asks

    table, model = get_snapshot().timestamp, model.removeprefix("models/")  # as Google lists its own
    if (seller := _seller(table, provider, model)) is None:
        return None
    minute = int(time.time() if at is None else at) // 60  # no listed price changes within one
    return _cost(table, minute, seller, model, inputs, outputs, cached, written, max(calls, 1))


# Both are cached, as each takes about 0.4 ms, and a call is priced again for each event and result that includes it.
# `table` is there only so that a program which updates the price table gets new answers.


@lru_cache(maxsize=256)
def _seller(table: object, provider: str, model: str) -> tuple[str | None, str | None] | None:
    """The provider's id or URL under which the table lists the model."""
    from genai_prices.data_snapshot import get_snapshot

    sellers: list[tuple[str | None, str | None]] = [(_SELLERS.get(provider, provider), None)]
    if "." in provider:  # a seller that the table knows by its address, or else a gateway to the model's maker
        sellers = [(None, f"https://{provider}/"), (None, None)]
    for seller in sellers:
        with suppress(LookupError):
            get_snapshot().find_provider_model(model, None, *seller)
            return seller
    return None


@lru_cache(maxsize=4096)
def _cost(
    table: object,
    minute: int,
    seller: tuple[str | None, str | None],
    model: str,
    inputs: int,
    outputs: int,
    cached: int,
    written: int,
    calls: int,
) -> float:
    from datetime import UTC, datetime
    from decimal import Decimal

    import genai_prices
    from genai_prices.data_snapshot import get_snapshot

    # The mean call is priced, as the sum of many short prompts would reach a tier that none of them did.
    # Rounded decimals, because the parts must add up to the whole exactly.
    fresh, read, stored, output = (
        round(Decimal(max(count, 0)) / calls, 12) for count in (inputs - cached - written, cached, written, outputs)
    )
    usage = genai_prices.Usage(
        input_tokens=fresh + read + stored, output_tokens=output, cache_read_tokens=read, cache_write_tokens=stored
    )
    price = get_snapshot().calc(usage, model, *seller, datetime.fromtimestamp(minute * 60, UTC))
    return float(price.total_price) * calls
