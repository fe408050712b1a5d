"""A thread outlives its call's time-out. Nothing overtakes it, and the person is told."""

import threading

import pytest

from roundsman import Agent, Call, Scripted, ToolContext, tool
from roundsman_kit import testing
from tests.agents.props import DONE, rejected, statuses
from tests.support.processes import until

HOLD, SHIP = Call("set_status", status="held"), Call("set_status", status="shipped")


class Shop:
    """The first write hangs until the test lets it land."""

    def __init__(self):
        self.landed, self.gate, self._first = [], threading.Event(), threading.Lock()

    def tool(self, effect):
        @tool(effect=effect, timeout_s=0.2)
        def set_status(ctx: ToolContext, status: str):
            if self._first.acquire(blocking=False):
                self.gate.wait(60)
            self.landed.append(status)
            return status

        return set_status

    def let_it_land(self, fleet, packet):
        self.gate.set()
        until(lambda: fleet.client.packet(packet.id).late_results, "the late result")


@pytest.fixture
def shop(monkeypatch):
    monkeypatch.setattr(testing, "LATE_WRITE_S", 0.05, raising=False)
    shop = Shop()
    yield shop
    shop.gate.set()


def test_a_retry_and_a_later_write_wait_for_the_old_thread(fleet_of, shop, monkeypatch):
    monkeypatch.setattr(testing, "LATE_WRITE_S", 30)
    fleet = fleet_of([HOLD, SHIP, DONE], shop.tool("idempotent"))
    threading.Timer(0.8, shop.gate.set).start()
    assert fleet.run("Go.").reason == "end_turn"
    assert shop.landed == ["held", "held", "shipped"]


def test_one_that_hangs_is_handed_to_a_person_and_even_a_resume_waits(fleet_of, shop):
    fleet = fleet_of([HOLD, SHIP, DONE], shop.tool("idempotent"))
    packet = fleet.run("Go.")
    assert (packet.reason, shop.landed) == ("effect_unknown", [])
    assert "may still be running on test-fleet" in packet.detail

    packet = fleet.resolve(packet, "settle", happened=True)
    assert (packet.limit_hit, shop.landed) == ("still_running", [])
    shop.let_it_land(fleet, packet)
    assert fleet.resolve(packet, "resume").reason == "end_turn"
    assert shop.landed == ["held", "shipped"]


def test_nobody_can_say_that_it_did_not_happen_while_it_runs(fleet_of, shop):
    fleet = fleet_of([HOLD, DONE], shop.tool("unsafe"))
    packet = fleet.run("Go.")
    with rejected("still_running"):
        fleet.resolve(packet, "settle", happened=False)
    assert (packet.reason, packet.actions[0].may_still_act) == ("effect_unknown", True)

    shop.let_it_land(fleet, packet)
    packet = fleet.client.packet(packet.id)
    assert (packet.actions[0].may_still_act, packet.late_results[0].result) == (False, "held")
    assert fleet.resolve(packet, "settle", happened=True).reason == "end_turn"
    assert shop.landed == ["held"]


def test_no_success_is_told_while_it_runs(fleet_of, shop):
    fleet = fleet_of([HOLD, DONE], shop.tool("unsafe"))
    packet = fleet.resolve(fleet.run("Go."), "settle", happened=True)
    assert (packet.ok, packet.limit_hit) == (False, "still_running")
    shop.let_it_land(fleet, packet)
    assert fleet.resolve(packet, "resume").ok


def test_a_parent_does_not_overtake_its_sub_agents_thread(fleet_of, shop):
    set_status = shop.tool("idempotent")
    child = Agent("helper", model=Scripted([HOLD, DONE]), tools=[set_status])
    fleet = fleet_of([Call("helper", task="Hold it."), SHIP, DONE], child, set_status)
    packet = fleet.run("Go.")
    assert (packet.agent, statuses(packet), shop.landed) == ("helper", ["unknown"], [])


def test_a_message_to_a_cancelled_run_does_not_overtake_it(fleet_of, shop):
    fleet = fleet_of([HOLD, SHIP, DONE], shop.tool("idempotent"))
    packet = fleet.resolve(fleet.run("Go."), "close")
    assert (fleet.send(packet, "Ship it.").limit_hit, shop.landed) == ("still_running", [])
