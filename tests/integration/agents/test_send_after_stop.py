"""A message never undoes a stop that its sender had not seen."""

import pytest

from roundsman import Call, Rejected
from tests.integration.agents.helpers import rejected, spy, statuses


def pay_again_and_again(run):
    return Call("work", n=run.rounds)


def test_it_is_refused_while_the_stop_waits_for_a_long_write(fleet_of):
    refusals = []

    def long_write():
        fleet.client.run(run.id).cancel(by="on-call")
        with pytest.raises(Rejected) as refusal:
            fleet.client.run(run.id).send("Any news?", by="support")
        refusals.append((refusal.value.code, run.info().stopping_by))

    work = spy("unsafe", long_write)
    fleet = fleet_of(pay_again_and_again, work)
    run = fleet.client.submit("clerk", "Go.")
    assert (fleet.wait(run.id).reason, work.seen) == ("user_cancel", [0])
    assert refusals == [("stopped", "on-call")]


@pytest.mark.parametrize("stop", ["cancel", "close"])
def test_it_is_refused_from_a_page_that_was_opened_before_the_stop(fleet_of, stop):
    fleet = fleet_of(pay_again_and_again, spy("unsafe", approval=True))
    review = fleet.run("Go.")
    run = fleet.client.run(review.run_id)
    seen = run.info().version
    fleet.client.run(run.id).cancel() if stop == "cancel" else fleet.resolve(review, "close")
    fleet.advance(1)
    with rejected("stopped"):
        run.send("Any news?", seen_version=seen)

    run.send("Start again.", seen_version=run.info().version)
    assert statuses(fleet.wait(run.id)) == ["cancelled", "awaiting_review"]


def test_one_that_was_waiting_does_not_undo_a_close(fleet_of):
    fleet = fleet_of(pay_again_and_again, spy("unsafe", approval=True))
    review = fleet.run("Go.")
    fleet.send(review, "Yes, pay.")
    fleet.resolve(review, "close")
    fleet.advance(60)
    assert (fleet.client.run(review.run_id).packet().id, fleet.client.handoffs()) == (review.id, [])


def test_by_default_only_the_canceller_or_one_who_has_looked_reopens_a_cancelled_run(fleet_of):
    fleet = fleet_of(pay_again_and_again, spy("unsafe", approval=True))
    ids = [fleet.run("Go.").run_id for _ in range(2)]
    for id in ids:
        fleet.client.run(id).cancel(by="on-call", note="A duplicate.")
    fleet.advance(1)
    with rejected("stopped"):
        fleet.client.run(ids[0]).send("Any news?", by="support")

    fleet.client.run(ids[0]).send("My mistake.", by="on-call")
    run = fleet.client.run(ids[1])
    assert run.wait().reason == "user_cancel"
    run.send("Start again.", by="support")
    assert [fleet.wait(id).reason for id in ids] == ["review_required"] * 2


def test_a_handle_that_has_cancelled_does_not_speak_for_another_sender(fleet_of):
    fleet = fleet_of(pay_again_and_again, spy("unsafe"))
    run = fleet.client.submit("clerk", "Go.")
    run.cancel(by="on-call")
    with rejected("stopped"):
        run.send("Any news?", by="support")
