"""Applies a price list to token counts.

genai-prices takes longer over that than the rest of a round's accounting. But within one tier a
cost is linear in the counts, so the library is asked once for what each kind of token adds.
"""

from decimal import Decimal
from functools import lru_cache

import genai_prices
from genai_prices.types import ModelPrice, TieredPrices

from roundsman.core.log.transcript import Usage

_LIBRARY_NAMES = {"reasoning_tokens": "output_reasoning_tokens"}
_PARTS = {
    "input_tokens": (),
    "cache_read_tokens": ("input_tokens",),
    "cache_write_tokens": ("input_tokens",),
    "cache_write_1h_tokens": ("input_tokens", "cache_write_tokens"),
    "output_tokens": (),
    "reasoning_tokens": ("output_tokens",),
}
"""Each count, and the counts that include it."""


def cost_usd(prices: ModelPrice, usage: Usage) -> Decimal:
    listed = vars(prices).items()
    fee, rates = _tariff(
        *((unit, _in_tier(price, usage)) for unit, price in listed if price is not None)
    )
    return sum((rates[kind] * count for kind, count in vars(usage).items() if count), fee)


def _in_tier(price: Decimal | TieredPrices, usage: Usage) -> Decimal:
    if not isinstance(price, TieredPrices):
        return price
    reached = [tier.price for tier in price.tiers if usage.input_tokens > tier.start]
    return reached[-1] if reached else price.base


@lru_cache(maxsize=1024)
def _tariff(*listed: tuple[str, Decimal]) -> tuple[Decimal, dict[str, Decimal]]:
    """The fee for a request, and what a token adds, beyond the counts that include it."""
    prices = ModelPrice(**dict(listed))

    def cost_of(*kinds: str) -> Decimal:
        counts = {_LIBRARY_NAMES.get(kind, kind): 1 for kind in kinds}
        return prices.calc_price(genai_prices.Usage(**counts))["total_price"]

    rates = {kind: cost_of(kind, *within) - cost_of(*within) for kind, within in _PARTS.items()}
    return cost_of(), rates
