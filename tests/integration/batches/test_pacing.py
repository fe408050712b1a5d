"""A batch takes the slots that nobody else wants, and only a few of its runs are active at once."""

from datetime import timedelta

import pytest

from roundsman import Call, WaitFor, ask_user, tool
from roundsman.core.values import as_datetime
from roundsman.store.redis.connection import run_blocking
from roundsman.store.retention.packing import pack_some
from roundsman.store.retention.recovery import hold_run
from tests.integration.tenants.billing import Biller, priced
from tests.support.stage import agent, chore, tasks, working


def test_a_job_of_the_same_tenant_waits_for_one_round_at_most(stage, batches):
    clerk = agent("clerk", working(*[1] * 5), chore())
    quick = agent("quick", [])
    stage.serve(clerk, quick, slots=2)
    stage.cap(max_queued=30)
    batch = batches.submit(clerk, [{"prompt": "Go.", "priority": 100}] * 30)
    stage.cap(max_queued=1)
    stage.pass_time(1.5)

    began_s = stage.now_s
    assert stage.wait(stage.submit(quick, priority=-100)).ok
    assert stage.now_s - began_s <= 1.5
    assert batch.progress().live == 30


def test_batches_and_tenants_take_turns(stage, batches):
    work = chore()
    clerk = agent("clerk", working(1), work)
    stage.serve(clerk, slots=2)
    large = batches.submit(clerk, 40)
    for small in (batches.submit(clerk, 2), batches.submit(clerk, 2, tenant="globex")):
        assert batches.wait(small).by_reason == {"end_turn": 2}
    assert large.progress().live > 25


def test_it_uses_every_slot_and_the_rest_count_as_ready(stage, batches):
    work = chore()
    clerk = agent("clerk", working(100), work)
    stage.serve(clerk, slots=20)
    batch = batches.submit(clerk, 30)
    stage.pass_time(1)

    def ready():
        return sum(q.queued for q in run_blocking(stage.cluster.sound_store.fleet.stats()).queues)

    assert (len(work.begun), ready()) == (20, 10)
    batches.do(batch, "cancel")
    batches.wait(batch)
    assert ready() == 0


@pytest.mark.parametrize(("per_minute", "most_wait_s"), [(2, 60), (10, 2)])
def test_behind_a_rate_limit_other_jobs_go_first_and_none_runs_out_of_time(
    stage, batches, per_minute, most_wait_s
):
    writer, biller = priced(holds_usd=0.3, requests_per_minute=per_minute), Biller(usd=0.01)
    stage.serve(writer, slots=8, provider=biller)
    batch = batches.submit(writer, [{"prompt": "Go.", "limits": {"max_seconds": 30}}] * 25)
    stage.pass_time(10)
    assert sum(run.version > 1 for run in stage.client.runs()) <= per_minute + 8

    assert stage.wait(stage.submit(writer)).ok
    assert stage.now_s <= 10.1 + most_wait_s
    assert batches.wait(batch).by_reason == {"end_turn": 25}
    assert biller.most_within(60) <= per_minute


def test_jobs_start_by_priority_then_in_order_and_none_before_its_time(stage, batches):
    work = chore()
    clerk = agent("clerk", working(1), work)
    stage.serve(clerk, slots=1)
    later = as_datetime(stage.cluster.timeline.now_ms()) + timedelta(seconds=60)
    options = [{"start_at": later, "priority": 9}, {}, {"priority": 1}, {}]
    jobs = [{"prompt": "Go.", "data": n, **each} for n, each in enumerate(options)]
    batches.wait(batches.submit(clerk, jobs))
    assert [ctx.data for ctx in work.begun] == [2, 1, 3, 0]
    assert work.times[-1] >= 60


def test_a_cancel_reaches_runs_that_work_wait_for_a_person_or_have_not_begun(stage, batches):
    work, guarded = chore(effect="read"), chore(name="guarded", approval=True)
    clerk = agent("clerk", lambda run: working(500, name=run.data or "work")[0], work, guarded)
    stage.serve(clerk, slots=2)
    batch = batches.submit(
        clerk, [{"prompt": "Go.", "data": "guarded"}, *[{"prompt": "Go."}] * 219]
    )
    stage.pass_time(1)

    assert batches.do(batch, "cancel", by="ann")
    over = batches.wait(batch)
    assert (over.state, over.by_reason) == ("finished", {"user_cancel": 220})
    assert (len(work.begun), stage.client.handoffs()) == (2, [])
    assert stage.now_s < 30
    assert not batches.do(batch, "cancel")


def test_it_is_at_rest_while_only_a_sub_agents_approval_is_missing(stage, batches):
    clerk = agent("clerk", working(0), chore(approval=True))
    boss = agent("boss", [tasks(clerk, 1)], clerk)
    stage.serve(boss)
    batch = batches.submit(boss, 1)
    waiting = batches.wait(batch)
    assert (waiting.state, waiting.live, waiting.open_handoffs) == ("running", 1, 1)

    stage.resolve(stage.client.handoffs()[0], "approve")
    assert batches.wait(batch).by_reason == {"end_turn": 1}


def test_a_packed_run_that_is_reopened_counts_again_and_a_fork_does_not(stage, batches):
    clerk = agent("clerk", working(0), chore(cost_usd=1))
    stage.serve(clerk)
    batch = batches.submit(clerk, 2)
    batches.wait(batch)
    stage.do(pack_some(stage.cluster.connect(), after_ms=0))
    first, second = batch.packets()

    fork = stage.do(stage.cluster.client.run(second.run_id).fork(round=0))
    assert stage.wait(stage.client.run(fork.id)).batch_id is None
    stage.send(first.run_id, "And again.")
    stage.pass_time(5)
    assert stage.client.run(first.run_id).info().batch_id == batch.id
    after = batch.progress()
    assert (sum(after.by_reason.values()), after.spend_usd) == (2, 2)


def test_runs_that_wait_for_a_signal_make_room_for_the_rest(stage, batches):
    @tool(effect="read")
    async def export() -> WaitFor:
        return WaitFor("export", timeout_s=100)

    clerk = agent("clerk", [Call("export")], export)
    stage.serve(clerk, slots=1)
    batch = batches.submit(clerk, 5)
    stage.pass_time(1)
    assert [len(run.waits) for run in stage.client.runs()] == [1] * 5
    assert not batch.progress().at_rest

    for left, job in zip(range(5, 0, -1), batch.jobs(), strict=True):
        assert batch.progress().waiting == left
        stage.do(stage.cluster.client.run(job.run_id).signal("export", "ready"))
        stage.pass_time(1)
    over = batches.wait(batch)
    assert (over.by_reason, over.waiting) == ({"end_turn": 5}, 0)


def test_a_job_whose_sub_agents_wait_counts_as_waiting_once(stage, batches):
    clerk = agent("clerk", [Call("ask_user", question="Which?")], ask_user)
    boss = agent("boss", [tasks(clerk, 3)], clerk)
    stage.serve(boss)
    batch = batches.submit(boss, 2)
    stage.pass_time(1)
    assert batch.progress().waiting == 2

    batches.do(batch, "cancel")
    assert batches.wait(batch).waiting == 0


def test_after_a_restore_the_jobs_that_had_not_begun_are_held_too(stage, batches):
    """They may have been done since the backup was taken."""
    clerk = agent("clerk", working(0), chore(cost_usd=1))
    stage.serve(clerk, slots=1)
    batch = batches.submit(clerk, 4, max_cost_usd=0)
    batches.wait(batch)
    store = stage.cluster.connect()
    for run_id in stage.do(store.schedule.due_runs()):
        stage.do(hold_run(store, run_id))
    assert batch.progress().by_reason == {"effect_unknown": 3}
