"""A person who has fixed a tool and resumes expects the failed call to be made."""

from roundsman import ToolError, TransientError
from tests.integration.agents.helpers import DONE, calls, spy, statuses

DOWN = TransientError("the shop is down")


def test_the_failed_call_gets_all_its_attempts_again_under_the_same_key(fleet_of):
    work = spy("idempotent", DOWN, DOWN, DOWN, "saved", retries=1)
    fleet = fleet_of([*calls(1), DONE], work)
    stopped = fleet.run("Go.")
    packet = fleet.resolve(stopped, "resume")
    assert (stopped.reason, packet.reason) == ("tool_exhausted", "end_turn")
    assert (packet.actions[0].result, packet.actions[0].attempts) == ("saved", 4)
    assert len({context.idempotency_key for context in work.contexts}) == 1


def test_if_it_still_fails_the_run_stops_again(fleet_of):
    fleet = fleet_of([*calls(1), DONE], spy("read", DOWN, retries=0))
    packet = fleet.resolve(fleet.run("Go."), "resume")
    assert (packet.reason, packet.actions[0].attempts) == ("tool_exhausted", 2)


def test_so_is_the_last_of_too_many_errors_in_a_row(fleet_of):
    locked = ToolError("the account is locked")
    work = spy("unsafe", locked, locked, "paid")
    fleet = fleet_of([*calls(1, 2), DONE], work, max_tool_errors=2)
    packet = fleet.resolve(fleet.run("Go."), "resume")
    assert (statuses(packet), work.seen) == (["failed", "succeeded"], [1, 2, 2])


def test_a_person_may_leave_it_failed(fleet_of):
    work = spy("read", DOWN, retries=0)
    fleet = fleet_of([*calls(1), DONE], work)
    packet = fleet.resolve(fleet.run("Go."), "resume", retry=False)
    assert (packet.reason, statuses(packet), work.seen) == ("end_turn", ["failed"], [1])
