"""A batch spends no more than its cap, stops as one handoff, and goes on with nothing lost."""

from dataclasses import replace

import pytest

from roundsman import Call, Limits, Rejected
from tests.integration.tenants.billing import Biller, priced
from tests.support.stage import agent, chore, tasks, working


def test_it_stops_as_one_handoff_and_its_runs_lose_neither_work_nor_time(stage, batches):
    work = chore(cost_usd=1)
    clerk = agent("clerk", working(1, 1), work, max_seconds=5)
    stage.serve(clerk, slots=4)
    batch = batches.submit(clerk, 10, max_cost_usd=11)

    stopped = batches.wait(batch)
    (handoff,) = stage.client.handoffs()
    assert (stopped.state, stopped.spend_usd, len(work.begun)) == ("stopped", 11, 11)
    assert (stopped.live, stopped.by_reason) == (6, {"end_turn": 4})
    assert (handoff.id, handoff.batch_id) == (stopped.packet_id, batch.id)
    assert (handoff.reason, handoff.limit_hit) == ("budget_exhausted", "batch_cost_usd")
    assert len(batch.packets()) == 4

    stage.pass_time(5)
    versions = [run.version for run in stage.client.runs()]
    stage.pass_time(1000)
    assert [run.version for run in stage.client.runs()] == versions

    batches.do(batch, "resume", max_cost_usd=20)
    done = batches.wait(batch)
    assert (done.state, done.by_reason, done.spend_usd) == ("finished", {"end_turn": 10}, 20)
    assert len({ctx.idempotency_key for ctx in work.begun}) == len(work.begun) == 20
    assert stage.client.handoffs() == []


def test_on_call_staff_resume_it_as_any_handoff_and_must_raise_its_cap(stage, batches):
    clerk = agent("clerk", working(0), chore(cost_usd=1), max_cost_usd=1)
    stage.serve(clerk, slots=2)
    batch = batches.submit(clerk, 5, max_cost_usd=2)
    first = stage.client.packet(batches.wait(batch).packet_id)

    for limits in ({}, {"max_cost_usd": 2}, {"max_cost_usd": 1}):
        with pytest.raises(Rejected, match="batch's max_cost_usd above 2"):
            stage.resolve(first, "resume", limits=limits)
    stage.client.claim(first.id, by="on-call")
    with pytest.raises(Rejected, match="has claimed"):
        batches.do(batch, "resume", max_cost_usd=50)
    assert batch.progress().max_cost_usd == 2

    stage.resolve(first, "resume", limits={"max_cost_usd": 3})
    again = batches.wait(batch)
    assert (again.spend_usd, again.open_handoffs, again.live) == (3, 1, 2)
    assert {packet.limits.max_cost_usd for packet in batch.packets()} == {1}


def test_closing_its_handoff_cancels_it(stage, batches):
    work = chore(cost_usd=1)
    clerk = agent("clerk", working(0), work)
    stage.serve(clerk, slots=2)
    batch = batches.submit(clerk, 8, max_cost_usd=2)
    handoff = stage.client.packet(batches.wait(batch).packet_id)
    assert list(stage.client.resolve_all("close", by="hasty").skipped) == [handoff.id]
    stage.resolve(handoff, "close")

    over = batches.wait(batch)
    assert over.by_reason == {"end_turn": 2, "budget_exhausted": 1, "user_cancel": 5}
    assert (over.cancelled_by, over.open_handoffs, len(work.begun)) == ("on-call", 0, 2)


@pytest.mark.parametrize("verb", ["cancel", "erase"])
def test_if_the_run_with_its_handoff_is_taken_away_another_has_one(stage, batches, verb):
    clerk = agent("clerk", working(0), chore(cost_usd=1))
    stage.serve(clerk, slots=1)
    batch = batches.submit(clerk, 4, max_cost_usd=1)
    first = stage.client.packet(batches.wait(batch).packet_id)
    stage.client.erase(first.run_id) if verb == "erase" else stage.cancel(first.run_id)
    stage.pass_time(15)

    after = batches.wait(batch)
    assert (after.state, after.live, after.open_handoffs) == ("stopped", 2, 1)
    assert [handoff.id for handoff in stage.client.handoffs()] == [after.packet_id] != [first.id]


def test_sub_agents_spend_under_its_cap_and_stop_with_it(stage, batches):
    work = chore(cost_usd=1)
    clerk = agent("clerk", working(1), work)
    boss = agent("boss", [tasks(clerk, 2)], clerk, max_seconds=20)
    stage.serve(boss, slots=2)
    batch = batches.submit(boss, 4, max_cost_usd=3)

    stopped = batches.wait(batch)
    (handoff,) = stage.client.handoffs()
    assert (stopped.spend_usd, stopped.packet_id, handoff.agent) == (3, handoff.id, "clerk")
    stage.pass_time(100)
    batches.do(batch, "resume", max_cost_usd=8)
    assert batches.wait(batch).by_reason == {"end_turn": 4}
    assert [packet.spend.usd for packet in batch.packets()] == [2] * 4


def test_its_tenants_cap_stops_it_as_one_handoff_too(stage, batches):
    clerk = agent("clerk", working(0), chore(cost_usd=1))
    stage.serve(clerk, slots=3)
    stage.cap(monthly_usd=2)
    batch = batches.submit(clerk, 7)
    batches.wait(batch)
    assert [handoff.limit_hit for handoff in stage.client.handoffs()] == ["batch_monthly_usd"]

    stage.cap(monthly_usd=7)
    batches.do(batch, "resume")
    assert batches.wait(batch).by_reason == {"end_turn": 7}


def test_runs_that_wait_for_held_money_use_no_time_and_do_not_keep_asking(stage, batches):
    writer = replace(priced(holds_usd=1), limits=Limits(max_seconds=15))
    biller = Biller(usd=0.01, seconds=10)
    stage.serve(writer, slots=16, provider=biller)
    batch = batches.submit(writer, 24, max_cost_usd=2.5)

    assert batches.wait(batch).by_reason == {"end_turn": 24}
    assert biller.most_within(9) == 2
    asked = [c for c in stage.cluster.network.carried if c.name == "tenants/reserve"]
    assert len(asked) < 3 * 24


def test_a_reply_that_the_cap_cut_off_is_asked_for_again(stage, batches):
    class Wordy(Biller):
        async def ask(self, request, on_delta):
            reply = await super().ask(request, on_delta)
            finish = "cut" if request.max_output_tokens < 1000 else reply.turn.finish
            return replace(reply, turn=reply.turn.model_copy(update={"finish": finish}))

    writer, biller = priced(holds_usd=1), Wordy(usd=1)
    stage.serve(writer, slots=1, provider=biller)
    batch = batches.submit(writer, 3, max_cost_usd=1.5)
    assert (batches.wait(batch).spend_usd, len(stage.client.handoffs())) == (1.5, 1)

    batches.do(batch, "resume", max_cost_usd=3.5)
    assert batches.wait(batch).spend_usd == pytest.approx(biller.billed_usd)
    assert [(packet.ok, packet.rounds) for packet in batch.packets()] == [(True, 1)] * 3


def test_a_runs_own_cap_stops_only_that_run_and_a_retry_is_under_the_batchs(stage, batches):
    clerk = agent("clerk", [Call("work")], chore(cost_usd=1))
    stage.serve(clerk)
    jobs = [{"prompt": "Go.", "limits": {"max_cost_usd": usd}} for usd in (0.5, 1, 0.5)]
    batch = batches.submit(clerk, jobs, max_cost_usd=2)
    outsider = stage.submit(clerk, limits={"max_cost_usd": 0.5})
    assert batches.wait(batch).by_reason == {"end_turn": 1, "budget_exhausted": 2}

    assert len(batches.do(batch, "retry_failed").skipped) == 2
    assert len(batches.do(batch, "retry_failed", limits={"max_cost_usd": 1}).resolved) == 2
    after = batches.wait(batch)
    assert (after.state, after.by_reason, after.spend_usd) == ("stopped", {"end_turn": 2}, 2)
    assert outsider.packet().reason == "budget_exhausted"
