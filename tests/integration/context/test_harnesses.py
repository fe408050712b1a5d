"""A harness proposes; limits, verdicts and packets stay the fleet's."""

import re

import pytest

from roundsman import Ask, Call, Deny, PlanFirst, Say, Scripted, tool
from roundsman_kit.testing import TestFleet
from tests.integration.context.reading import Reader, page
from tests.support import provider as wire
from tests.support.processes import ROOT
from tests.support.provider import Answer

PAYING = Answer(calls=[wire.Call("pay", {"usd": 5})])


@tool(effect="unsafe")
async def pay(usd: int) -> str:
    return f"paid {usd}"


class Proposing:
    def __init__(self, propose):
        self.propose = propose


def statuses(packet):
    return [(action.tool, action.status) for action in packet.actions]


def test_a_harness_mixes_its_own_calls_with_the_models_turns(fleet_of, provider, protocol):
    steps = [Call("page", number=1, chars=3), Ask(say="Draft it.", final=False), Ask(say="Check.")]
    provider.play([Answer("Draft", thinking="Hmm"), Answer("Final")])
    harness = Proposing(lambda run: steps[run.rounds])
    packet = fleet_of(provider.model(protocol), page, harness=harness).run("Write.")
    assert (packet.reason, packet.output, packet.rounds) == ("end_turn", "Final", 3)
    assert provider.requests[1].texts("user") == ["Write.", "Draft it.", "Check."]
    assert provider.requests[1].texts("result") == ["Page 1: the End of 1."]


def test_what_it_says_is_said_once_though_the_call_is_retried(fleet_of, provider):
    provider.play([wire.Failure("unavailable"), Answer("Done")])
    fleet_of(provider.model(), harness=Proposing(lambda run: Ask(say="Be quick."))).run("Go.")
    assert provider.requests[1].texts("user") == ["Go.", "Be quick."]


@pytest.mark.parametrize(
    ("propose", "settings", "reason"),
    [
        (lambda run: Say("Mine"), {}, "end_turn"),
        (lambda run: Call("pay", usd=run.rounds), {"max_rounds": 3}, "max_rounds"),
        (lambda run: Call("page", number=1, chars=1), {}, "non_progress"),
        (lambda run: Call("pay", usd=1), {"policy": lambda *_: Deny("No.")}, "policy_denied"),
        (lambda run: Ask(final=False), {"max_rounds": 3}, "max_rounds"),
    ],
)
def test_the_rules_bind_a_harness_too(fleet_of, propose, settings, reason):
    fleet = fleet_of(Scripted([]), page, pay, harness=Proposing(propose), **settings)
    assert fleet.run("Go.").reason == reason


@pytest.mark.parametrize(
    ("propose", "words"),
    [
        (lambda run: 1 / 0, "ZeroDivisionError"),
        (lambda run: None, "must propose"),
        (lambda run: [Ask()], "not Ask"),
        (lambda run: Ask(tools="pay"), "list of tools' names"),
        (lambda run: Ask(say=7), "takes text"),
    ],
)
def test_a_broken_harness_ends_its_run_and_says_why(fleet_of, propose, words):
    packet = fleet_of(Scripted([]), harness=Proposing(propose)).run("Go.")
    assert packet.reason == "fatal_error"
    assert words in packet.detail


def test_the_manuals_example():
    manual = (ROOT / "docs/how-to/conversations.md").read_text()
    [source] = [c for c in re.findall(r"```python\n(.*?)```", manual, re.S) if "def propose" in c]
    exec(source, example := {})
    with TestFleet(example["writer"], model=Scripted([Say("Rough"), Say("Polished")])) as fleet:
        packet = fleet.run("Write a notice.")
    assert (packet.output, statuses(packet)) == ("Polished", [("style_guide", "succeeded")])


@pytest.fixture
def planner(fleet_of, provider, protocol):
    return fleet_of(provider.model(protocol), page, pay, harness=PlanFirst(research=["page"]))


def test_plan_first_acts_only_once_the_plan_is_confirmed(planner, provider):
    research = Answer(calls=[wire.Call("page", {"number": 1, "chars": 3})])
    provider.play([research, PAYING, Answer("1. Pay 5.", thinking="Hmm"), PAYING, Answer("Paid")])
    review = planner.run("Settle the bill.")
    assert (review.reason, review.output) == ("review_required", None)
    assert review.actions[-1].arguments == {"plan": "1. Pay 5."}
    assert "may not be used" in provider.requests[-1].texts("result")[-1]
    assert review.actions[1].attempts == 0

    packet = planner.resolve(review, "approve")
    assert packet.output == "Paid"
    assert statuses(packet)[-2:] == [("confirm_plan", "succeeded"), ("pay", "succeeded")]


def test_plan_first_follows_an_amended_plan(planner, provider):
    provider.play([Answer("1. Pay 50."), PAYING, Answer("Paid")])
    packet = planner.resolve(planner.run("Settle."), "approve", arguments={"plan": "1. Pay 5."})
    assert packet.output == "Paid"
    assert provider.requests[1].texts("result")[0].endswith("\n1. Pay 5.")


def test_plan_first_plans_again_after_a_rejection(planner, provider):
    provider.play([Answer("1. Pay 50."), PAYING, Answer("1. Pay 5.")])
    again = planner.resolve(planner.run("Settle."), "reject", message="Too much.")
    assert (again.reason, again.actions[-1].arguments) == ("review_required", {"plan": "1. Pay 5."})
    assert "Too much." in provider.requests[1].texts("result")[0]
    assert ("pay", "succeeded") not in statuses(again)


def test_the_confirmed_plan_outlives_compaction(fleet_of, provider):
    fleet = fleet_of(provider.model(), page, harness=PlanFirst())
    provider.play([Answer("1. Skim.")])
    review = fleet.run("Read.")
    provider.play(Reader(30, 200, summary=Answer("")))
    plan = "1. Read every page. " * 12 + "2. Never skim."
    assert fleet.resolve(review, "approve", arguments={"plan": plan}).ok
    assert plan in str(provider.requests[-1].history)
