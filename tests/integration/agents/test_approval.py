import json
from datetime import timedelta
from typing import Annotated

import pytest
from pydantic import Field

from roundsman import Allow, Call, Review, tool
from roundsman.store.runs.journal import Journal
from tests.integration.agents.helpers import DONE, calls, done_after, rejected, spy, statuses


@pytest.fixture
def work():
    return spy("unsafe", approval=lambda n: n > 100)


def test_only_calls_that_meet_the_rule_wait(play, work):
    packet = play(calls(100, 101), work)
    assert (statuses(packet), work.seen) == (["succeeded", "awaiting_review"], [100])
    assert packet.expires_at - packet.ended_at == timedelta(days=7)


def test_a_rule_that_raises_asks_a_person(play):
    assert play(calls(0), spy("unsafe", approval=lambda n: 1 / n)).reason == "review_required"


def test_a_rule_whose_answer_is_neither_yes_nor_no_asks_a_person(play):
    class Array:
        def __bool__(self):
            raise ValueError("ambiguous")

    assert play(calls(0), spy("unsafe", approval=lambda n: Array())).reason == "review_required"


def test_an_approval_runs_the_call_once(fleet_of, work):
    fleet = fleet_of([*calls(200), DONE], work)
    packet = fleet.run("Go")
    assert fleet.resolve(packet, "approve", by="on-call", action_id="1-1").reason == "end_turn"
    with rejected("handoff_closed"):
        fleet.resolve(packet, "approve", action_id="1-1")
    old = fleet.client.packet(packet.id)
    assert work.seen == [200]
    assert (old.final, old.options, old.resolved_by) == (True, [], "on-call")


def test_an_approval_does_not_carry_over_to_an_equal_call(fleet_of, work):
    fleet = fleet_of(calls(200, 1, 200), work)
    packet = fleet.resolve(fleet.run("Go"), "approve")
    assert (packet.reason, work.seen) == ("review_required", [200, 1])


def test_an_edit_is_what_runs(fleet_of, work):
    fleet = fleet_of([*calls(900), DONE], work)
    packet = fleet.resolve(fleet.run("Go"), "approve", arguments={"n": 150})
    assert (work.seen, packet.actions[0].arguments) == ([150], {"n": 150})


def test_an_edit_is_checked_with_no_backtracking(fleet_of):
    @tool(effect="unsafe", approval=True)
    def tag(code: Annotated[str, Field(pattern="^(a+)+$")]):
        return code

    fleet = fleet_of([Call("tag", code="a"), DONE], tag)
    with rejected("invalid_arguments"):
        fleet.resolve(fleet.run("Go"), "approve", arguments={"code": "a" * 100 + "!"})


def test_an_edit_that_does_not_fit_is_refused_and_the_review_stays_open(fleet_of, work):
    fleet = fleet_of(calls(900), work)
    packet = fleet.run("Go")
    with rejected("invalid_arguments"):
        fleet.resolve(packet, "approve", arguments={"n": "less"})
    assert fleet.client.handoffs() == [packet]


def test_one_handoff_covers_a_turn_and_nothing_runs_until_all_is_decided(fleet_of, work):
    fleet = fleet_of([calls(200, 1, 300), DONE], work)
    packet = fleet.run("Go")
    with rejected("no_such_action"):
        fleet.resolve(packet, "approve")
    halfway = fleet.resolve(packet, "reject", action_id="1-1")
    assert (halfway.id, halfway.final, work.seen) == (packet.id, False, [])
    assert fleet.client.handoffs() == [halfway]
    for decided_or_needless in ("1-1", "1-2"):
        with rejected("no_such_action"):
            fleet.resolve(packet, "approve", action_id=decided_or_needless)
    end = fleet.resolve(packet, "approve", action_id="1-3")
    assert (statuses(end), work.seen) == (["denied", "succeeded", "succeeded"], [1, 300])


def test_a_call_of_the_last_round_still_runs_when_approved(fleet_of, work):
    fleet = fleet_of(calls(200), work, max_rounds=1, done_when=done_after(1))
    assert fleet.resolve(fleet.run("Go"), "approve").reason == "completed"


def test_time_with_a_person_does_not_count(fleet_of, work):
    fleet = fleet_of([*calls(200), DONE], work, max_seconds=10)
    packet = fleet.run("Go")
    fleet.advance(86_400)
    end = fleet.resolve(packet, "approve")
    assert (end.reason, end.remaining.seconds) == ("end_turn", 10)


def test_an_expired_review_closes_and_its_call_never_runs(fleet_of, work):
    fleet = fleet_of(calls(200), work, review_ttl_s=60)
    packet = fleet.run("Go")
    fleet.advance(59.999)
    assert fleet.client.handoffs() == [packet]
    fleet.advance(0.001)
    expired = fleet.client.run(packet.run_id).wait(0, final=True)
    assert (expired.resolution, statuses(expired)) == ("expire", ["cancelled"])
    with rejected("handoff_closed"):
        fleet.resolve(packet, "approve")
    assert (fleet.client.handoffs(), work.seen) == ([], [])


def test_a_rejected_call_cannot_be_allowed_later(fleet_of):
    work = spy("unsafe", approval=True)
    fleet = fleet_of([[*calls(1), Call("unheard_of")], DONE], work, max_unknown_tools=0)
    denied = fleet.resolve(fleet.run("Go."), "reject")
    assert (statuses(denied), denied.allowable) == (["denied", "denied"], [])
    with rejected("no_such_action"):
        fleet.resolve(denied, "resume", allow="1-1")
    assert work.seen == []


def test_each_waiting_call_has_its_own_reason(play, work):
    def policy(call, run):
        return Review("It looks like fraud.") if call.arguments["n"] == 7 else Allow()

    packet = play([calls(200, 7)], work, policy=policy)
    reasons = [action.review_reason for action in packet.actions]
    assert reasons == ["It needs approval.", "It looks like fraud."]


def test_a_call_is_durable_before_a_packet_shows_it(fleet_of, monkeypatch):
    fleet, commits = fleet_of([*calls(1), DONE], spy("unsafe", approval=True)), []
    send = Journal.send

    async def noting(journal, commit):
        kinds = {entry["kind"] for _, entry in json.loads(commit.payloads[0])["entries"]}
        commits.append((kinds & {"replied", "ended"}, commit.durable))
        return await send(journal, commit)

    monkeypatch.setattr(Journal, "send", noting)
    assert fleet.run("Go.").reason == "review_required"
    assert commits[-2:] == [({"replied"}, True), ({"ended"}, False)]
