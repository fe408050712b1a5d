"""The cap holds, and a job that it or an outage cuts short gets no verdict."""

import time

import pytest

import roundsman
from roundsman.store.redis.clock import Clock
from tests.integration.evaluation.shop import FIND, clerk, compared, evaluated
from tests.support.provider import Answer, Call, Failure, Provider, Tokens

BILL = Tokens(input=500, output=500)
BILL_USD = 0.0015


class HurriedClock(Clock):
    """Makes a breaker's minute a fraction of a second."""

    SPEED = 300

    def __init__(self):
        self._began_s = time.time()

    def now_ms(self):
        return int((self._began_s + (time.time() - self._began_s) * self.SPEED) * 1000)

    def seconds_until(self, at_ms):
        return super().seconds_until(at_ms) / self.SPEED

    def override(self):
        return str(self.now_ms())


@pytest.fixture
def fleet(serve):
    """It has a run that failed and one that succeeded, so either verdict is there to be had."""
    fleet = serve(clerk(FIND))
    fleet.run("Go.", limits={"max_rounds": 1})
    fleet.run("Go.", tenant="acme")
    return fleet


def test_the_cap_holds_across_jobs_and_sub_agents(serve):
    def script(seen):
        if seen.tools and not seen.texts("result"):
            return Answer(calls=[Call("aide", {"task": f"Part {n}."}) for n in (1, 2)], usage=BILL)
        return Answer("Done.", usage=BILL)

    fleet = serve(clerk())
    for tenant in "abcde":
        fleet.run("Go.", tenant=tenant)
    with Provider(script) as provider:
        model = provider.model(max_output_tokens=500)
        today = clerk(model=model, tools=[clerk(model=model, name="aide", tools=[])])
        found = evaluated(fleet, today, max_cost_usd=0.02, concurrency=2)
    assert found.spent_usd == pytest.approx(len(provider.requests) * BILL_USD)
    assert 0.015 < found.spent_usd <= 0.02
    assert {run.verdict for run in found.runs} <= {"same", "inconclusive"}
    assert found.counts["inconclusive"] >= 2
    assert all("max_cost_usd" in run.why for run in found.runs if not run.after)
    assert not found.ok


def test_a_reply_that_the_cap_cuts_off_is_not_judged(fleet):
    with Provider(lambda seen: Answer("I have", finish="cut")) as provider:
        found = evaluated(fleet, clerk(model=provider.model()), max_cost_usd=0.004)
    assert provider.requests
    assert found.counts["inconclusive"] == 2


def test_an_agents_own_budget_is_judged(fleet):
    with Provider() as provider:
        today = clerk(model=provider.model(), max_cost_usd=0.0001)
        run = compared(fleet, today, tenant="acme")
    assert (run.verdict, run.after.reason) == ("worse", "budget_exhausted")


@pytest.mark.parametrize(
    ("trouble", "why"), [("unavailable", "circuit_breaker"), ("billing", "quota")]
)
def test_an_outage_is_neither_better_nor_worse(fleet, monkeypatch, trouble, why):
    monkeypatch.setattr("roundsman_kit.evaluation.fleet.Clock", HurriedClock)
    with Provider(lambda seen: Failure(trouble)) as provider:
        found = evaluated(fleet, clerk(model=provider.model(), max_seconds=1e6))
    assert [(run.verdict, why in run.why) for run in found.runs] == [("inconclusive", True)] * 2


def test_an_outage_is_found_in_a_sub_agent_and_behind_a_fallback(fleet):
    with Provider(lambda seen: Failure("auth")) as down, Provider([Answer("Done.")]) as spare:
        aide = clerk(model=down.model(), name="aide")
        lead = clerk(roundsman.Call("aide", task="Help."), tools=[aide])
        assert compared(fleet, lead, tenant="acme").verdict == "inconclusive"
        fell_back = clerk(model=down.model(), fallback=[spare.model()])
        assert "fallback" in compared(fleet, fell_back, tenant="acme").why


def test_a_request_that_the_provider_refuses_is_the_agents_fault(fleet):
    with Provider([Failure("no_such_model")]) as provider:
        assert compared(fleet, clerk(model=provider.model()), tenant="acme").verdict == "worse"
