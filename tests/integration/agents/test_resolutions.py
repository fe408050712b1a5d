import pytest

from tests.integration.agents.helpers import (
    DONE,
    calls,
    done_after,
    for_ever,
    rejected,
    spy,
    statuses,
)
from tests.support.provider import Answer, Call


def test_resume_takes_new_totals_and_keeps_spend_and_evidence(fleet_of):
    work = spy("unsafe", cost_usd=1)
    fleet = fleet_of(for_ever, work, max_rounds=2, done_when=done_after(9))
    first = fleet.run("Go")
    second = fleet.resolve(first, "resume", limits={"max_rounds": 3})
    assert (second.run_id, second.rounds, second.spend.usd) == (first.run_id, 3, 3)
    assert (work.seen, len(second.covered)) == ([0, 1, 2], 3)
    assert fleet.client.handoffs() == [second]
    with rejected("handoff_closed"):
        fleet.resolve(first, "close")


def test_resume_runs_the_call_that_money_stopped_without_asking_the_model_again(fleet_of):
    work = spy("unsafe", cost_usd=3)
    fleet = fleet_of([calls(1, 2), DONE], work)
    packet = fleet.resolve(fleet.run("Go"), "resume", limits={"max_cost_usd": 6})
    assert (packet.reason, packet.rounds, work.seen) == ("end_turn", 2, [1, 2])


def test_resume_can_lift_a_limit(fleet_of):
    fleet = fleet_of([*calls(1), DONE], spy("read"), max_tool_calls=0)
    assert fleet.resolve(fleet.run("Go"), "resume", limits={"max_tool_calls": None}).ok


@pytest.mark.parametrize(
    "resolution, details, code",
    [
        ("retry", {}, "not_an_option"),
        ("resume", {}, "limit_not_raised"),
        ("resume", {"limits": {"max_rounds": 1}}, "limit_not_raised"),
        ("resume", {"limits": {"rounds": 5}}, "invalid_limits"),
        ("resume", {"limits": {"max_rounds": 5}, "allow": "1-1"}, "no_such_action"),
        ("resume", {"limits": 5}, "invalid_resolution"),
        ("close", {"message": "Not for close."}, "invalid_resolution"),
        ("close", {"by": ""}, "invalid_resolution"),
        ("close", {"note": object()}, "invalid_resolution"),
        ("close", {"note": "x" * 2000}, "too_large"),
    ],
)
def test_a_refused_resolution_changes_nothing(fleet_of, resolution, details, code):
    fleet = fleet_of(for_ever, spy("read"), max_rounds=1, max_payload_bytes=1000)
    packet = fleet.run("Go")
    before = fleet.client.run(packet.run_id).info()
    with rejected(code):
        fleet.resolve(packet, resolution, **details)
    assert fleet.client.run(packet.run_id).info() == before


@pytest.mark.parametrize("happened, status", [(True, "succeeded"), (False, "failed")])
def test_settling_never_runs_the_call_and_frees_the_rest_of_the_turn(fleet_of, happened, status):
    work = spy("unsafe", OSError(), "ok")
    fleet = fleet_of([calls(1, 2), DONE], work)
    packet = fleet.resolve(fleet.run("Go"), "settle", action_id="1-1", happened=happened)
    assert (packet.ok, statuses(packet), work.seen) == (True, [status, "succeeded"], [1, 2])


@pytest.mark.parametrize("happened, runs", [(True, 1), (False, 2)])
def test_the_model_can_repeat_a_settled_write_only_if_it_did_not_happen(fleet_of, happened, runs):
    work = spy("unsafe", OSError(), "ok")
    fleet = fleet_of([*calls(1, 1), DONE], work)
    fleet.resolve(fleet.run("Go"), "settle", happened=happened)
    assert len(work.seen) == runs


@pytest.mark.parametrize("details", [{}, {"happened": "no"}])
def test_settle_needs_a_plain_yes_or_no(fleet_of, details):
    fleet = fleet_of(calls(1), spy("unsafe", OSError()))
    packet = fleet.run("Go")
    with rejected("invalid_resolution"):
        fleet.resolve(packet, "settle", **details)


@pytest.mark.parametrize(
    "outcome, rules, resolution, details, told",
    [
        ("ok", {"approval": True}, "reject", {"message": "Too dear."}, "Too dear."),
        ("ok", {"approval": True}, "approve", {"message": "Just once."}, "Just once."),
        ("ok", {"approval": True}, "approve", {"arguments": {"n": 42}}, '{"n": 42}'),
        (OSError(), {}, "settle", {"happened": True, "result": "Receipt 9"}, "Receipt 9"),
        (OSError(), {}, "settle", {"happened": False}, "no effect"),
        ("ok", {"cost_usd": 6}, "resume", {"limits": {"max_cost_usd": 9}, "message": "On."}, "On."),
    ],
)
def test_the_model_is_told_what_a_person_decided(
    fleet_of, provider, outcome, rules, resolution, details, told
):
    provider.play([Answer(calls=[Call("work")]), Answer("Done.")])
    fleet = fleet_of(provider.model("anthropic"), spy("unsafe", outcome, **rules))
    assert fleet.resolve(fleet.run("Go"), resolution, **details).ok
    assert any(told in said.text for said in provider.requests[-1].history)
