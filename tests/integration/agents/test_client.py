import pytest

from roundsman import Call
from roundsman.authoring.agent import Agent
from roundsman.authoring.scripted import Say, Scripted
from roundsman_kit.testing import TestFleet
from tests.integration.agents.helpers import DONE, for_ever, rejected, spy


@pytest.fixture
def fleet(fleet_of):
    return fleet_of(for_ever, spy("read"), max_rounds=3, max_tool_calls=9, max_payload_bytes=1000)


@pytest.mark.parametrize(
    "job, code",
    [
        ({"agent": "nobody"}, "no_such_agent"),
        ({"prompt": " "}, "invalid_prompt"),
        ({"prompt": None}, "invalid_prompt"),
        ({"prompt": "é" * 501}, "too_large"),
        ({"data": "x" * 1001}, "too_large"),
        ({"data": {"when": object()}}, "invalid_data"),
        ({"data": float("nan")}, "invalid_data"),
        ({"tenant": ""}, "invalid_tenant"),
        ({"tenant": "a\nb"}, "invalid_tenant"),
        ({"priority": 101}, "invalid_priority"),
        ({"idempotency_key": ""}, "invalid_key"),
        ({"limits": {"max_rounds": 4}}, "invalid_limits"),
        ({"limits": {"max_tool_calls": None}}, "invalid_limits"),
        ({"limits": {"max_round": 1}}, "invalid_limits"),
        ({"limits": {"max_cost_usd": float("nan")}}, "invalid_limits"),
        ({"limits": 3}, "invalid_limits"),
    ],
)
def test_a_refused_job_stores_nothing(fleet, job, code):
    with rejected(code):
        fleet.client.submit(**{"agent": "clerk", "prompt": "Go"} | job)
    assert fleet.client.runs() == []


def test_a_prompt_that_would_crowd_the_window_is_refused(fleet_of, provider):
    fleet = fleet_of(provider.model(context_window=4000))
    with rejected("prompt_too_long"):
        fleet.client.submit("clerk", "word " * 3000)


def test_a_job_can_tighten_limits(fleet):
    assert fleet.run("Go", limits={"max_rounds": 1, "max_stalled_rounds": 5}).rounds == 1


def test_odd_text_survives_the_trip(fleet_of):
    packet = fleet_of([DONE]).run("a\0b \ud800 🙂", tenant="münchen: {1}", data={"\ud800": []})
    assert (packet.prompt, packet.tenant) == ("a\0b \ufffd 🙂", "münchen: {1}")


def test_a_key_names_one_job_of_one_tenant(fleet):
    def submit(prompt="Go", **job):
        return fleet.client.submit("clerk", prompt, idempotency_key="ticket-77", **job).id

    first = submit(data={"a": 1, "b": 2})
    fleet.wait(first)
    assert submit(data={"b": 2, "a": 1}) == first != submit(tenant="other")
    for other_job in ({"prompt": "Stop"}, {"data": 1}, {"limits": {"max_rounds": 1}}):
        with rejected("key_reused"):
            submit(**{"data": {"a": 1, "b": 2}} | other_job)
    assert len(fleet.client.runs()) == 2


def test_a_higher_priority_starts_first(fleet_of):
    started = []
    fleet = fleet_of(lambda run: started.append(run.prompt) or DONE)
    for prompt, priority in (("low", -1), ("first", 0), ("second", 0), ("high", 1)):
        fleet.client.submit("clerk", prompt, priority=priority)
    fleet.advance(0)
    assert started == ["high", "first", "second", "low"]


def test_handoffs_come_oldest_first_and_can_be_filtered(fleet_of):
    fleet = fleet_of(lambda run: Call(run.prompt), spy("unsafe", approval=True))
    jobs = [("work", "acme"), ("launch", "acme"), ("work", "zeta"), *[("launch", "zeta")] * 5]
    packets = [fleet.run(prompt, tenant=tenant) for prompt, tenant in jobs]
    handoffs = fleet.client.handoffs
    assert handoffs() == handoffs(agent="clerk") == packets
    assert handoffs(reason="review_required") == [packets[0], packets[2]]
    assert handoffs(reason="policy_denied", tenant="acme") == [packets[1]]
    assert handoffs(agent="other") == []


def test_runs_come_newest_first_and_can_be_filtered(fleet):
    ended = fleet.run("Go", tenant="acme").run_id
    queued = fleet.client.submit("clerk", "Go").id

    def ids(**filters):
        return [info.id for info in fleet.client.runs(**filters)]

    assert (ids(), ids(limit=1)) == ([queued, ended], [queued])
    assert ids(tenant="acme") == ids(state="max_rounds") == [ended]


def test_wait_times_out_on_a_live_run_and_with_final_on_an_open_handoff(fleet):
    run = fleet.client.submit("clerk", "Go")
    with pytest.raises(TimeoutError, match="still ready"):
        run.wait(timeout=0.01)
    assert fleet.wait(run.id) == run.wait(timeout=0)
    with pytest.raises(TimeoutError):
        run.wait(timeout=0.01, final=True)


@pytest.mark.parametrize("method", ["info", "cancel", "packet", "wait", "trace", "events"])
def test_a_run_that_does_not_exist(fleet, method):
    with rejected("no_such_run"):
        list(getattr(fleet.client.run("run_none"), method)())


def test_a_packet_that_does_not_exist(fleet):
    with rejected("no_such_packet"):
        fleet.resolve("run_none-p1", "close")


def test_a_worker_keeps_no_run_in_memory_once_it_has_ended():
    with TestFleet(Agent("clerk", model=Scripted([Say("Done.")]))) as fleet:
        assert fleet._worker.cache.take(fleet.run("Go.").run_id) is None
