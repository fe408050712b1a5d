"""What a model call holds and costs, through the real round and the real SDKs."""

import pytest

from roundsman import Agent, Limits, Model, Price, Rejected, SetupError, tool
from roundsman_kit.testing import TestFleet
from tests.support.provider import PROTOCOLS, Answer, Call, Failure, Tokens

DEAR = {"price": Price(input=10, output=100)}


@tool(effect="read")
def page(number: int) -> str:
    return f"page {number} " + "é" * 500


def fleet_on(model, **limits):
    return TestFleet(Agent("reader", model=model, tools=[page], limits=Limits(**limits)))


@pytest.mark.parametrize(
    ("protocol", "name", "usd"),
    [
        ("anthropic", "claude-haiku-4-5", (200 * 1 + 700 * 0.1 + 100 * 1.25 + 50 * 5) / 1e6),
        ("openai", "gpt-5.4-mini", (300 * 0.75 + 700 * 0.075 + 50 * 4.5) / 1e6),
    ],
)
def test_cached_tokens_are_charged_at_their_listed_rates(provider, protocol, name, usd):
    provider.play([Answer("Hi", usage=Tokens(1000, 50, cache_read=700, cache_write=100))])
    spend = fleet_on(provider.model(protocol, name, price=None)).run("Hello").spend
    assert spend.usd == spend.model_usd == pytest.approx(usd, abs=1e-6)
    assert (spend.input_tokens, spend.cache_read_tokens, spend.output_tokens) == (1000, 700, 50)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_provider_that_bills_all_it_may_never_takes_the_run_past_its_cap(provider, protocol):
    bills = []

    def greedy(seen):
        said = sum(len((said.text + str(said.arguments)).encode()) for said in seen.history)
        usage = Tokens(input=said + 700, output=seen.max_output_tokens)  # a token a byte
        bills.append(usage.input * 10 + usage.output * 100)
        return Answer(calls=[Call("page", {"number": len(bills)})], usage=usage)

    provider.play(greedy)
    model = provider.model(protocol, max_output_tokens=1000, **DEAR)
    packet = fleet_on(model, max_cost_usd=0.46).run("Read on")

    assert (packet.reason, packet.limit_hit) == ("budget_exhausted", "max_cost_usd")
    assert packet.spend.usd == sum(bills) / 1e6 <= 0.46
    caps = [seen.max_output_tokens for seen in provider.requests]
    assert caps[0] == 1000 > caps[-1] >= 256


def test_a_call_that_cannot_be_afforded_is_never_sent_until_the_cap_is_raised(provider):
    provider.play([Answer("Hi")])
    fleet = fleet_on(provider.model(**DEAR), max_cost_usd=0.01)
    packet = fleet.run("Hello")
    assert (packet.reason, packet.spend.usd, provider.requests) == ("budget_exhausted", 0, [])
    assert fleet.resolve(packet, "resume", limits={"max_cost_usd": 1}).output == "Hi"


def test_a_reply_that_money_cut_short_is_no_answer(provider):
    provider.play([Answer("The first half", finish="cut")])
    packet = fleet_on(provider.model(**DEAR), max_cost_usd=0.1).run("Hello")
    assert (packet.reason, packet.output) == ("budget_exhausted", None)
    assert packet.needs > 0


def test_an_overrun_is_counted_in_full(provider):
    provider.play([Answer(calls=[Call("page", {"number": 1})], usage=Tokens(500_000, 1))])
    packet = fleet_on(provider.model(**DEAR), max_cost_usd=1).run("Hello")
    assert (packet.reason, packet.spend.usd, packet.remaining.usd) == (
        "budget_exhausted",
        5.0001,
        0,
    )
    assert len(provider.requests) == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_lost_usage_counts_in_full_and_an_http_error_is_free(provider, protocol):
    provider.play([Failure(), Answer("Hal", breaks="drop"), Answer("Hi", usage=None)])
    spend = fleet_on(provider.model(protocol, max_output_tokens=1000, **DEAR)).run("Hello").spend
    assert 0.1 < spend.retry_usd == spend.model_usd < 0.12


def test_input_tokens_stop_before_their_limit(provider):
    provider.play(lambda seen: Answer(calls=[Call("page", {"number": len(seen.history)})]))
    packet = fleet_on(provider.model(), max_input_tokens=4000).run("Read on")
    assert (packet.reason, packet.limit_hit) == ("budget_exhausted", "max_input_tokens")
    assert 0 < packet.spend.input_tokens <= 4000


@pytest.mark.parametrize("role", ["model", "fallback"])
def test_a_model_with_no_known_price_is_refused_when_the_agent_loads(provider, role):
    unpriced = Model("openai-chat:home-made", base_url=provider.url, context_window=4096)
    models = {"model": unpriced} if role == "model" else {"fallback": [unpriced]}
    with pytest.raises(SetupError, match=r"Agent reader: No price .*home-made.*price=Price"):
        TestFleet(Agent("reader", **{"model": provider.model(), **models}))


def test_a_prompt_too_long_for_the_window_is_refused_whole(provider):
    fleet = fleet_on(provider.model(context_window=4096))
    with pytest.raises(Rejected) as refusal:
        fleet.run("word " * 1200)
    assert (refusal.value.code, fleet.client.runs()) == ("prompt_too_long", [])
