"""Money is counted in whole micro-dollars, and shown in dollars."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from functools import lru_cache

MICROS_PER_USD = 1_000_000


@lru_cache(maxsize=256)
def _micros(usd: float, rounding: str) -> int:
    return int((Decimal(str(usd)) * MICROS_PER_USD).to_integral_value(rounding))


def cost_in_micros(usd: float) -> int:
    return _micros(usd, ROUND_CEILING)


def cap_in_micros(usd: float) -> int:
    return _micros(usd, ROUND_FLOOR)


def in_usd(micros: int) -> float:
    return micros / MICROS_PER_USD
