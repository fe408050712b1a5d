"""A resume that would stop again at once is refused, and what the packet suggests goes on."""

import pytest

from roundsman import Call, Deny, Packet, Rejected, TransientError
from roundsman.client.refusals import Repeated, read_history
from roundsman.store.redis.connection import run_blocking
from tests.integration.agents.helpers import DONE, calls, rejected, spy
from tests.support.provider import Answer


def refusal(fleet, packet, resolution="resume", by="ann", **details):
    with pytest.raises(Rejected) as raised:
        fleet.client.resolve(packet.id, resolution, by=by, **details)
    return raised.value


def told(fleet, packet):
    return run_blocking(read_history(fleet._store, packet.run_id))


def test_money_must_rise_to_what_the_next_call_needs(fleet_of):
    fleet = fleet_of([*calls(1), DONE], spy("read", cost_usd=2.5), max_cost_usd=1)
    packet = fleet.run("Go")
    assert (packet.needs, packet.suggested_limits) == (2.5, {"max_cost_usd": 5})
    for total in (1, 2, 2.499999):
        assert "at least 2.5" in refusal(fleet, packet, limits={"max_cost_usd": total}).message
    assert fleet.resolve(packet, "resume", by="ann", limits={"max_cost_usd": 2.5}).ok


@pytest.mark.parametrize(("name", "total"), [("max_input_tokens", 10), ("max_cost_usd", 1e-6)])
def test_the_suggestion_pays_for_the_next_model_call(fleet_of, provider, name, total):
    provider.play([Answer("Done")])
    fleet = fleet_of(provider.model(), **{name: total})
    packet = fleet.run("Go")
    assert refusal(fleet, packet, limits={name: 2 * total}).code == "limit_not_raised"
    assert fleet.resolve(packet, "resume", by="ann", limits=packet.suggested_limits).ok


def test_a_limit_that_was_not_hit_may_not_stop_the_run_either(fleet_of):
    work = spy("read", 1, TransientError("down"), 3, retries=0, cost_usd=0.5)
    fleet = fleet_of([*calls(1, 2), DONE], work, max_rounds=2)
    packet = fleet.run("Go")
    assert (packet.reason, packet.suggested_limits) == ("tool_exhausted", {"max_rounds": 4})
    assert "max_rounds to at least 3" in refusal(fleet, packet, retry=False).message
    for lowered in ({"max_cost_usd": 0.5}, {"max_seconds": 0}):
        assert next(iter(lowered)) in refusal(fleet, packet, limits=lowered).message
    assert fleet.resolve(packet, "resume", by="ann").actions[-1].status == "succeeded"


def test_only_the_tenants_cap_lets_a_run_past_it(fleet_of):
    fleet = fleet_of([*calls(1), DONE], spy("read", cost_usd=2.5))
    tenants, tenant = fleet._store.tenants, "Acme; Inc"
    run_blocking(tenants.set(tenant, monthly_usd=1))
    packet = fleet.run("Go", tenant=tenant)
    assert "roundsman tenant set 'Acme; Inc' --monthly-usd" in packet.runbook
    assert packet.suggested_limits == {}
    run_blocking(tenants.set(tenant, monthly_usd=2))
    assert refusal(fleet, packet, limits={"max_cost_usd": 50}).message.endswith("--monthly-usd 4")
    assert list(fleet.client.resolve_all("resume", by="ann").skipped) == [packet.id]
    run_blocking(tenants.set(tenant, monthly_usd=2.5))
    assert fleet.resolve(packet, "resume", by="ann").ok


def test_a_batchs_cap_must_rise_to_what_the_next_call_needs(fleet_of):
    fleet = fleet_of([*calls(1), DONE], spy("read", cost_usd=2.5))
    batch = fleet.client.submit_batch("clerk", [{"prompt": "Go"}], max_cost_usd=1)
    fleet.advance(0)
    with rejected("limit_not_raised"):
        batch.resume(max_cost_usd=2)
    assert batch.resume(max_cost_usd=2.5).packet_id is None


def test_a_tool_that_does_not_exist_cannot_be_allowed(fleet_of):
    fleet = fleet_of([Call("teleport"), DONE], max_unknown_tools=0)
    packet = fleet.run("Go")
    assert packet.allowable == []
    assert "no tool named 'teleport'" in refusal(fleet, packet, allow="1-1").message


def test_advice_promises_no_retry_of_a_call_that_never_began(play):
    packet = play([Call("work", n="many")], spy("read"), max_tool_errors=1)
    assert (packet.reason, packet.retryable) == ("tool_exhausted", [])
    assert "again" not in packet.runbook


def test_a_bulk_resume_lowers_a_limit_only_if_asked(fleet_of):
    fleet = fleet_of([*calls(1), DONE], spy("read", TransientError("down"), retries=0))
    packet, totals = fleet.run("Go"), {"max_rounds": 5, "max_tool_calls": 9, "max_seconds": 9000}
    for lower, kept in [(False, (25, None, 9000)), (True, (5, 9, 9000))]:
        fleet.client.resolve_all("resume", by="ann", limits=totals, lower_limits=lower)
        fleet.advance(0)
        limits = fleet.client.run(packet.run_id).packet().limits
        assert tuple(getattr(limits, name) for name in totals) == kept


def test_whoever_comes_second_is_told_who_decided_what(fleet_of):
    fleet = fleet_of([calls(1, 2), DONE], spy("idempotent", approval=True))
    packet, first = fleet.run("Go"), {"action_id": "1-1", "arguments": {"n": 5}}
    fleet.client.resolve(packet.id, "approve", by="ann", **first)
    assert isinstance(refusal(fleet, packet, "approve", **first), Repeated)
    for other in [{"by": "bob", **first}, {**first, "arguments": {"n": 6}}]:
        lost = refusal(fleet, packet, "approve", **other)
        assert (type(lost), lost.code) == (Rejected, "no_such_action")
        assert "Call 1-1 to work was edited and approved by ann" in lost.message

    assert fleet.resolve(packet, "reject", by="bob").ok
    lost = refusal(fleet, packet, "approve", action_id="1-2")
    assert lost.code == "handoff_closed"
    assert "Call 1-2 to work was rejected by bob" in lost.message
    with pytest.raises(Rejected, match="rejected by bob"):
        fleet.client.claim(packet.id, by="cy")


def test_history_says_that_a_denial_was_overridden(fleet_of):
    fleet = fleet_of([*calls(7), DONE], spy("read"), policy=lambda call, run: Deny("No."))
    packet = fleet.resolve(
        fleet.run("Go"), "resume", by="ann", allow="1-1", limits={"max_rounds": 30}
    )
    item = told(fleet, packet)[1]
    assert (
        item.sentence == "The denial of call 1-1 to work was overridden, and the run resumed by ann"
    )
    assert (item.arguments, item.effects) == ({"n": 7}, ("max_rounds went from 25 to 30.",))


@pytest.mark.parametrize(("happened", "how"), [(True, "as having"), (False, "as not having")])
def test_history_says_which_way_a_call_was_settled(fleet_of, happened, how):
    fleet = fleet_of([*calls(7), DONE], spy("unsafe", OSError("lost")))
    packet = fleet.resolve(fleet.run("Go"), "settle", by="ann", happened=happened)
    assert told(fleet, packet)[1].sentence == f"Call 1-1 to work was settled {how} happened by ann"


def test_a_packet_of_format_1_suggests_a_limit_and_allows_no_missing_tool(play):
    stored = play([Call("teleport")], max_unknown_tools=0).model_dump(mode="json")
    del stored["suggested_limits"], stored["actions"][0]["no_such_tool"]
    stored["actions"][0]["error"] = "Denied: There is no tool named 'teleport'."
    old = Packet.model_validate(stored | {"format": 1, "limit_hit": "max_rounds"})
    assert (old.allowable, old.suggested_limits) == ([], {"max_rounds": 50})
