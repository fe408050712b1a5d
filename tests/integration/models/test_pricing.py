import math
import random
from datetime import UTC, datetime
from decimal import Decimal

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot
from hypothesis import given, settings
from hypothesis import strategies as st

from roundsman.core.errors import SetupError
from roundsman.core.log.transcript import Usage
from roundsman.core.model import Model, Price
from roundsman_worker.models.pricing import complete, cost_micros, highest_rates
from roundsman_worker.models.tariffs import cost_usd
from roundsman_worker.models.usage import anthropic_usage, consistent, openai_usage

OWN = Model("openai:own", price=Price(input=0.1, output=3, cache_read=0.01), context_window=4096)
GPT, CLAUDE = "openai:gpt-6.2-sol", "anthropic:claude-opus-5-6"
FOR_AN_HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}


def test_a_listed_model_gets_its_window_and_a_cap():
    model = complete(Model(CLAUDE))
    assert (model.price, model.max_output_tokens) == (None, 8192)
    assert model.context_window >= 200_000
    assert complete(OWN).max_output_tokens == 1024


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (Model("openai:own"), r"price=Price\(.*context_window="),
        (Model("openai:own", context_window=9), r"^No price is.*price=Price\("),
        (Model("openai:own", price=OWN.price), "^No context window is.*context_window="),
        (Model("openai:text-embedding-3-small"), r"price=Price\("),
        (Model(GPT, base_url="https://api.deepseek.com"), r"price=Price\("),
        (Model(GPT, options={"prompt_cache_options": {"ttl": "12h"}}), r"price=Price\("),
        (Model(GPT, context_window=9, max_output_tokens=9), "no room for input"),
        (Model(GPT, options={"max_tokens": 9}), "max_output_tokens="),
        (Model(GPT, options={"extra_body": {"n": 2}}), "cannot set n"),
        (Model(GPT, options={"extra_query": "a=b"}), "must be a dict"),
        (Model(GPT, options={"extra_headers": {"a": "b\n"}}), "one line"),
    ],
)
def test_what_cannot_work_says_what_to_pass(model, advice):
    with pytest.raises(SetupError, match=advice):
        complete(model)


def test_a_given_price_is_exact_and_rounds_up():
    assert cost_micros(OWN, Usage(input_tokens=30)) == 3
    assert cost_micros(OWN, Usage(input_tokens=31)) == 4
    cached = Usage(input_tokens=1000, cache_read_tokens=800, cache_write_tokens=100)
    assert cost_micros(OWN, cached + Usage(output_tokens=5)) == 8 + 10 + 10 + 15
    assert highest_rates(OWN, 1000) == (Decimal("0.1"), 3)


@pytest.mark.parametrize(
    ("model", "tier", "provider", "terms"),
    [
        (Model(GPT, base_url="http://127.0.0.1/v1"), None, "openai", {}),
        (Model(GPT), "priority", "openai", {"service_tier": "priority"}),
        (Model(GPT, options={"service_tier": "priority"}), "default", "openai", {}),
        (Model(CLAUDE, options={"speed": "fast"}), "standard", "anthropic", {"speed": "fast"}),
        (Model("openai-chat:grok-4", base_url="https://api.x.ai/v1"), None, "x-ai", {}),
    ],
)
def test_listed_prices_agree_with_genai_prices(model, tier, provider, terms):
    counts = {"input_tokens": 900, "output_tokens": 70, "cache_read_tokens": 500}
    counts |= {"cache_write_tokens": 200, "cache_write_1h_tokens": 50}
    listed = genai_prices.calc_price(
        genai_prices.Usage(**counts), model.name, provider_id=provider, price_context=terms
    )
    assert cost_micros(model, Usage(**counts), tier) == math.ceil(listed.total_price * 10**6)


def test_inference_in_the_us_alone_costs_a_tenth_more():
    usage = Usage(input_tokens=10_000, output_tokens=10_000)
    anywhere, us = (Model(CLAUDE, options={"inference_geo": geo}) for geo in ("global", "us"))
    assert cost_micros(us, usage) == cost_micros(anywhere, usage) * Decimal("1.1")
    assert highest_rates(us, 9).output == highest_rates(anywhere, 9).output * Decimal("1.1")


def test_dearer_rates_are_held_only_where_they_can_apply():
    assert highest_rates(Model(GPT), 1000).input < highest_rates(Model(GPT), 900_000).input
    for options in (FOR_AN_HOUR, {"speed": "fast"}):
        dearer = highest_rates(Model(CLAUDE, options=options), 1000)
        assert highest_rates(Model(CLAUDE), 1000).input < dearer.input


MODELS = [
    OWN,
    Model(GPT),
    Model(GPT, options={"service_tier": "priority"}),
    Model("openai:gpt-5.5", options={"service_tier": "flex"}),
    Model(CLAUDE, options={"speed": "fast"}),
    Model("anthropic:claude-sonnet-4-5", options=FOR_AN_HOUR),
    Model("openai-chat:deepseek-chat", base_url="https://api.deepseek.com"),
    Model("openai-chat:sonar", base_url="https://api.perplexity.ai"),
    Model("openai-chat:sonar-deep-research", base_url="https://api.perplexity.ai"),
]
counts = st.integers(-5, 600_000)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    model=st.sampled_from(MODELS),
    usage=st.builds(Usage, **dict.fromkeys(Usage.model_fields, counts)),
    slack=st.integers(0, 3),
    tier=st.sampled_from([None, "default"]),
)
def test_no_usage_within_the_bounds_costs_more_than_is_held(model, usage, slack, tier):
    if model.options != FOR_AN_HOUR:
        usage = usage.model_copy(update={"cache_write_1h_tokens": 0})
    bound, cap = max(1, usage.input_tokens) + slack, max(1, usage.output_tokens)
    rates = highest_rates(model, bound)
    held = math.ceil(bound * rates.input + cap * rates.output)
    assert 0 <= cost_micros(model, usage, tier) <= held


@pytest.mark.parametrize("count", [None, -1, "9", True, math.nan, 10**30, 0])
def test_a_senseless_count_is_no_usage(count):
    reported = {"input_tokens": count, "output_tokens": 0}
    assert openai_usage(reported, "input_tokens", "output_tokens") is None
    assert anthropic_usage(reported) is None


def test_thinking_that_only_the_total_counts_is_output():
    reported = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 115}
    assert openai_usage(reported, "prompt_tokens", "completion_tokens").output_tokens == 105


def test_hour_long_writes_and_thinking_are_counted_apart():
    usage = anthropic_usage(
        {
            "input_tokens": 0,
            "output_tokens": 9,
            "cache_creation_input_tokens": 50,
            "cache_creation": {"ephemeral_1h_input_tokens": 20},
            "output_tokens_details": {"thinking_tokens": 4},
        }
    )
    assert (usage.input_tokens, usage.cache_write_1h_tokens, usage.reasoning_tokens) == (50, 20, 4)


def test_a_cost_is_what_the_price_library_works_out_for_every_listed_model():
    dice, priced = random.Random(1), 0
    for known in (each for provider in get_snapshot().providers for each in provider.models):
        prices = known.get_prices(datetime(2027, 1, 1, tzinfo=UTC))
        if prices.input_mtok is None or (priced := priced + 1) % 3:
            continue
        for most in (1000, 10**6):
            usage = consistent(Usage(**{kind: dice.randrange(most) for kind in Usage.model_fields}))
            counts = dict(usage)
            counts["output_reasoning_tokens"] = counts.pop("reasoning_tokens")
            expected = prices.calc_price(genai_prices.Usage(**counts))["total_price"]
            assert cost_usd(prices, usage) == expected, known.id
    assert priced > 500
