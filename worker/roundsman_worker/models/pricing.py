"""Prices model calls: the actual cost afterwards, and the highest possible rates beforehand."""

import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import ROUND_CEILING, Context, Decimal
from functools import lru_cache
from typing import NamedTuple

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

from roundsman.core.errors import SetupError
from roundsman.core.log.transcript import Usage
from roundsman.core.model import Model, Price
from roundsman.core.money import MICROS_PER_USD
from roundsman.core.values import Json
from roundsman_worker.models.clouds import cloud_of
from roundsman_worker.models.clouds.base import Listing
from roundsman_worker.models.config import body_options, check_options, vendor
from roundsman_worker.models.tariffs import cost_usd
from roundsman_worker.models.thinking import thinking_budget
from roundsman_worker.models.usage import consistent

DEFAULT_MAX_OUTPUT_TOKENS = 8192
US_ONLY_PREMIUM = Decimal("1.1")
_PRICE_ADVICE = "price=Price(input=..., output=...) in USD per million tokens"
_WINDOW_ADVICE = "context_window=... in tokens"


class Rates(NamedTuple):
    """Prices in micro-dollars per token, which is also USD per million tokens."""

    input: Decimal
    output: Decimal


def complete(model: Model) -> Model:
    """Fill in the model's context window and output cap, or raise `SetupError` with advice."""
    check_options(model)
    window = model.context_window
    if window is None and (known := _find_model(_listing(model))):
        window = known.context_window
    unknown = {} if _has_price(model) else {"price": _PRICE_ADVICE}
    if not window:
        unknown["context window"] = _WINDOW_ADVICE
    if unknown or not window:
        raise _unknown_error(model, unknown)
    usual_cap = DEFAULT_MAX_OUTPUT_TOKENS + thinking_budget(body_options(model))
    cap = model.max_output_tokens or max(1, min(usual_cap, window // 4))
    if cap >= window:
        raise SetupError(
            f"{model.spec}: max_output_tokens={cap} leaves no room for input "
            f"in a context window of {window} tokens."
        )
    return model.model_copy(update={"context_window": window, "max_output_tokens": cap})


def cost_micros(model: Model, usage: Usage, service_tier: str | None = None) -> int:
    """Price one call, on the tier that the provider says it used, else the one asked for."""
    if model.price:
        prices, premium = _custom_price(model.price), Decimal(1)
    else:
        asked_tier, speed = _tier_and_speed(model)
        conditions = {"service_tier": service_tier or asked_tier, "speed": speed}
        listing, premium = _require_listing(model)
        prices = _prices_at(listing, datetime.now(UTC), conditions)
    return math.ceil(cost_usd(prices, consistent(usage)) * premium * MICROS_PER_USD)


def highest_rates(model: Model, input_bound: int) -> Rates:
    """The highest rates that can apply to a request of at most `input_bound` input tokens."""
    if model.price:
        candidates, premium = [_custom_price(model.price)], Decimal(1)
    else:
        today = datetime.now(UTC).date()
        listing, premium = _require_listing(model)
        candidates = _possible_prices(listing, *_tier_and_speed(model), today)

    def highest(*kinds: str) -> Decimal:
        rates = (_top_rate(vars(p).get(kind), input_bound) for p in candidates for kind in kinds)
        return max(rates) * premium

    input_rate = highest("input_mtok", "cache_read_mtok", "cache_write_mtok")
    if _ttl(model, "cache_control") == "1h":
        input_rate = max(input_rate, highest("cache_write_1h_mtok"))
    if fee_micros := highest("requests_kcount") * MICROS_PER_USD / 1000:
        # A fee per request is spread over the input, which is held in full.
        upwards = Context(prec=12, rounding=ROUND_CEILING)
        input_rate += upwards.divide(fee_micros, max(1, input_bound))
    return Rates(input_rate, highest("output_mtok", "output_reasoning_mtok"))


def _top_rate(price: Decimal | TieredPrices | None, input_bound: int) -> Decimal:
    if isinstance(price, TieredPrices):
        return max([price.base, *(tier.price for tier in price.tiers if input_bound > tier.start)])
    return price or Decimal(0)


def _tier_and_speed(model: Model) -> tuple[str, str]:
    options = body_options(model)
    return str(options.get("service_tier", "")), str(options.get("speed", ""))


def _ttl(model: Model, option: str) -> Json:
    value = body_options(model).get(option)
    return value.get("ttl") if isinstance(value, dict) else None


def _caches_for_long(model: Model) -> bool:
    return _ttl(model, "prompt_cache_options") not in (None, "30m")


def _has_price(model: Model) -> bool:
    if model.price:
        return True
    listing = _listing(model)
    prices = _prices_at(listing, datetime.now(UTC)) if listing.premium else ModelPrice()
    return prices.input_mtok is not None and prices.output_mtok is not None


@lru_cache(maxsize=256)
def _custom_price(price: Price) -> ModelPrice:
    rates = {f"{kind}_mtok": Decimal(str(rate)) for kind, rate in price if rate is not None}
    return ModelPrice(**rates)


@lru_cache(maxsize=256)
def _possible_prices(listing: Listing, tier: str, speed: str, day: date) -> list[ModelPrice]:
    """Every price list that can apply to a call that starts on this day.

    Some prices depend on the time, and a provider may serve a call on its standard tier instead.
    """
    midnight = datetime.combine(day, time(), UTC)
    found: list[ModelPrice] = []
    for half_hours in range(96):
        moment = midnight + timedelta(minutes=30 * half_hours)
        for served_on in (tier, ""):
            prices = _prices_at(listing, moment, {"service_tier": served_on, "speed": speed})
            if prices not in found:
                found.append(prices)
    return found


def _prices_at(
    listing: Listing, moment: datetime, conditions: dict[str, str] | None = None
) -> ModelPrice:
    known = _find_model(listing)
    return known.get_prices(moment, conditions) if known else ModelPrice()


def _require_listing(model: Model) -> tuple[Listing, Decimal]:
    listing = _listing(model)
    if listing.premium and _find_model(listing):
        return listing, listing.premium
    raise _unknown_error(model, {"price": _PRICE_ADVICE})


def _listing(model: Model) -> Listing:
    if cloud := cloud_of(model):
        listing = cloud.listing()
    else:
        listing = Listing(_provider_at(model.base_url) or vendor(model), model.name)
    if _caches_for_long(model):
        return listing._replace(premium=None)  # such writes cost more, and no price is listed
    if listing.premium and body_options(model).get("inference_geo") == "us":
        return listing._replace(premium=max(listing.premium, US_ONLY_PREMIUM))
    return listing


@lru_cache(maxsize=256)
def _provider_at(base_url: str | None) -> str | None:
    try:
        return get_snapshot().find_provider(None, None, base_url).id
    except LookupError:
        return None


@lru_cache(maxsize=256)
def _find_model(listing: Listing) -> ModelInfo | None:
    snapshot = get_snapshot()
    provider = snapshot.find_provider(None, listing.provider, None)
    return provider.find_model(listing.name, all_providers=snapshot.providers)


def _unknown_error(model: Model, advice: dict[str, str]) -> SetupError:
    cloud = cloud_of(model)
    return SetupError(
        f"No {' or '.join(advice)} is known for {model.spec}: "
        f"use Model({model.spec!r}, ...) and pass {', and '.join(advice.values())}."
        + (f" {cloud.price_note}" if cloud else "")
        + (" The cache's ttl changes the price." if _caches_for_long(model) else "")
    )
