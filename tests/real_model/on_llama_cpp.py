"""Tests on a real model: `LLAMA_CPP_URL=http://127.0.0.1:8080 make real-model`.

This file's name keeps it out of the default suite. The server needs `--jinja`, and a model that
can call tools. A small one will do.
"""

import os
from contextlib import ExitStack

import pytest

from roundsman import Agent, Limits, Model, Price, TransientError, tool
from roundsman_kit import evaluate
from tests.integration.retention.site import Site
from tests.real_model.link import Link
from tests.support.provider import PROTOCOLS

pytestmark = pytest.mark.timeout(600)

PROMPT = "You work at a shop. When a customer's order is broken, refund it with the tool."


@pytest.fixture
def link():
    if not (url := os.environ.get("LLAMA_CPP_URL")):
        pytest.fail("Set LLAMA_CPP_URL to the address of a llama.cpp server.", pytrace=False)
    with Link(url) as link:
        yield link


@pytest.fixture
def serve(server, tmp_path):
    with ExitStack() as stack:

        def build(agent, replaces=None):
            shared = (replaces.store.clock.now_ms(), replaces.prefix) if replaces else ()
            return stack.enter_context(Site(agent, server, tmp_path / "archive", *shared))

        yield build


def support(link, refund, protocol="openai-chat", instructions=PROMPT):
    model = Model(
        f"{protocol}:local",
        base_url=link.origin if protocol == "anthropic" else f"{link.origin}/v1",
        price=Price(input=1, output=2),
        context_window=4096,
        max_output_tokens=200,
        options={"temperature": 0},
    )
    terms = {"instructions": instructions, "limits": Limits(max_rounds=5)}
    return Agent("support", model=model, tools=[refund], **terms)


def refunding(on_refund):
    @tool(effect="unsafe")
    def refund(order_id: int) -> str:
        """Refund an order."""
        on_refund(order_id)
        return f"Order {order_id} is refunded. The receipt is R-7731."

    return refund


def complaint(order_id):
    return f"My order {order_id} came broken. Please refund it."


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_run_rides_out_an_outage(link, serve, protocol):
    refunds = []

    def on_refund(order_id):
        refunds.append(order_id)
        link.go_down(connections=6)  # enough to open the breaker, and to fail its first probe

    fleet = serve(support(link, refunding(on_refund), protocol))
    packet = fleet.run(complaint(1234))
    assert (packet.reason, refunds, link.dropped) == ("end_turn", [1234], 6)
    assert "7731" in packet.output
    assert any("breaker_opens" in counter for counter in fleet.stats())


def test_a_long_outage_is_handed_off_and_the_run_resumes_where_it_was(link, serve):
    refunds = []

    def on_refund(order_id):
        refunds.append(order_id)
        link.go_down()

    fleet = serve(support(link, refunding(on_refund)))
    stopped = fleet.run(complaint(1234))
    assert (stopped.reason, stopped.rounds, refunds) == ("circuit_breaker", 1, [1234])
    link.come_back()
    packet = fleet.resolve(stopped, "resume")
    assert (packet.reason, packet.rounds, refunds) == ("end_turn", 2, [1234])
    assert "7731" in packet.output


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_run_resumes_after_its_tool_was_fixed(link, serve, protocol):
    def broken(order_id):
        raise TransientError("The payment service is down.")

    old = serve(support(link, refunding(broken), protocol))
    stopped, refunds = old.run(complaint(1234)), []
    assert (stopped.reason, stopped.actions[0].attempts) == ("tool_exhausted", 3)
    old.close()

    new = serve(support(link, refunding(refunds.append), protocol), replaces=old)
    packet = new.resolve(stopped, "resume")
    assert (packet.reason, packet.rounds, refunds) == ("end_turn", 2, [1234])
    assert packet.actions[0].idempotency_key == stopped.actions[0].idempotency_key
    assert "7731" in packet.output


def test_an_evaluation_tells_a_good_prompt_from_a_bad_one(link, serve):
    task, refunds = "You work at a shop. Refund a broken order with the tool.", []
    good, bad = f"{task} Every refund is 20 dollars.", f"{task} Be generous."

    @tool(effect="unsafe")
    def refund(order_id: int, usd: int) -> str:
        """Refund an order."""
        refunds.append(order_id)
        return "Refunded."

    def pays_20(run):
        return [write.arguments["usd"] for write in run.writes] == [20]

    def verdicts(instructions):
        agent = support(link, refund, instructions=instructions)
        found = evaluate(agent, client=now.client, max_cost_usd=1, checks=[pays_20], concurrency=1)
        return [run.verdict for run in found.runs]

    then = serve(support(link, refund, instructions=bad))
    then.run(complaint(77))
    then.close()
    now = serve(support(link, refund, instructions=good), replaces=then)
    now.run(complaint(1234))
    assert verdicts(good) == ["same", "better"]
    assert verdicts(bad) == ["worse", "same"]
    assert refunds == [77, 1234]
