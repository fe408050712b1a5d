import pytest

from roundsman import TransientError
from tests.integration.agents.helpers import DONE, calls, for_ever, spy, statuses


@pytest.fixture
def cancel_inside(fleet_of):
    """Cancel while the first call runs; that call then ends with the given error, if any."""

    def play(steps, effect, error=None):
        def cancel():
            fleet.client.run(work.contexts[0].run_id).cancel()
            if error:
                raise error
            return "sent"

        work = spy(effect, cancel)
        fleet = fleet_of(steps, work)
        return fleet, work, fleet.run("Go")

    return play


def test_a_queued_run_never_starts(fleet_of):
    fleet = fleet_of(for_ever, spy("unsafe"))
    run = fleet.client.submit("clerk", "Go")
    assert run.cancel()
    packet = fleet.wait(run.id)
    assert (packet.reason, packet.rounds) == ("user_cancel", 0)
    assert (packet.ok, packet.final, run.cancel()) == (False, True, False)


def test_a_write_under_way_is_recorded_and_the_next_never_begins(cancel_inside):
    _, work, packet = cancel_inside([calls(1, 2)], "unsafe")
    assert (packet.reason, statuses(packet)) == ("user_cancel", ["succeeded", "cancelled"])
    assert (work.seen, packet.actions[0].result) == ([1], "sent")


def test_a_cancelled_call_is_not_retried(cancel_inside):
    _, work, packet = cancel_inside(calls(1), "idempotent", TransientError())
    assert (statuses(packet), work.seen, packet.final) == (["cancelled"], [1], True)


@pytest.mark.parametrize("effect", ["idempotent", "unsafe"])
def test_a_cancel_cannot_hide_a_doubt_and_settling_does_not_revive_the_run(cancel_inside, effect):
    fleet, work, packet = cancel_inside(calls(1, 2), effect, OSError())
    assert (packet.reason, statuses(packet)) == ("user_cancel", ["unknown"])
    assert packet.options == ["settle", "close"]
    end = fleet.resolve(packet, "settle", happened=True)
    assert (end.id, end.final, statuses(end), work.seen) == (packet.id, True, ["succeeded"], [1])


def test_cancelling_a_review_closes_it(fleet_of):
    fleet = fleet_of(calls(1), spy("unsafe", approval=True))
    review = fleet.run("Go")
    fleet.client.run(review.run_id).cancel()
    packet = fleet.wait(review.run_id)
    assert (packet.reason, statuses(packet)) == ("user_cancel", ["cancelled"])
    assert (fleet.client.packet(review.id).resolution, fleet.client.handoffs()) == ("cancel", [])


def test_an_approval_that_races_a_cancel_runs_nothing(fleet_of):
    work = spy("unsafe", approval=True)
    fleet = fleet_of(calls(1), work)
    review = fleet.run("Go")
    fleet.client.resolve(review.id, "approve", by="on-call")
    fleet.client.run(review.run_id).cancel()
    assert (fleet.wait(review.run_id).reason, work.seen) == ("user_cancel", [])


def test_a_finished_run_stays_as_it_is(fleet_of):
    fleet = fleet_of([DONE])
    packet = fleet.run("Go")
    assert not fleet.client.run(packet.run_id).cancel()
    assert fleet.wait(packet.run_id) == packet


def test_a_cancel_right_after_a_message_does_not_pass_off_the_old_ending_as_its_answer(fleet_of):
    fleet = fleet_of([DONE, DONE])
    run = fleet.client.run(fleet.run("Go.").run_id)
    run.send("One more thing.")
    assert run.cancel()
    assert fleet.wait(run.id).reason == "user_cancel"
