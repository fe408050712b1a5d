"""Caps on running and queued runs, fair turns among tenants, and priorities within one."""

import pytest

from roundsman import Call, Rejected
from tests.support.stage import agent, chore, open_stage, working


def start(stage, *seconds, slots):
    work = chore()
    clerk = agent("clerk", working(*seconds), work)
    stage.serve(clerk, slots=slots)
    return clerk, work


def test_one_job_starts_promptly_behind_another_tenants_thousand():
    with open_stage(wind_down=False) as stage:
        clerk, work = start(stage, 1, 1, 1, slots=4)
        for _ in range(1000):
            stage.client.submit("clerk", "Go.", tenant="big")
        stage.until(lambda: work.begun)
        submitted_s = stage.now_s

        assert stage.wait(stage.submit(clerk, tenant="small")).ok
        assert stage.now_s - submitted_s < 5
        assert stage.tenant("big").queued > 980


def test_tenants_take_turns_round_by_round_whatever_their_priorities(stage):
    clerk, work = start(stage, *[1] * 6, slots=1)
    for tenant, priority in [("a", 100)] * 3 + [("b", 0), ("c", -100)]:
        stage.submit(clerk, tenant=tenant, priority=priority)
    stage.until(lambda: len(work.begun) >= 13)
    order = "".join(ctx.tenant for ctx in work.begun[1:13])
    assert (order, set(order)) == (order[:3] * 4, {"a", "b", "c"})


@pytest.mark.parametrize(("slots", "max_running"), [(1, "none"), (8, 1)])
def test_within_a_tenant_priority_goes_first_and_takes_over_between_rounds(
    stage, slots, max_running
):
    stage.cap(max_running=max_running)
    clerk, work = start(stage, 1, 1, slots=slots)
    stage.submit(clerk, data="first")
    stage.until(lambda: work.begun)
    for name, priority in (("low", -100), ("second", 0), ("high", 100), ("higher than most", 99)):
        stage.submit(clerk, data=name, priority=priority)
    stage.until(lambda: len(work.begun) == 10)

    assert [ctx.data for ctx in work.begun] == [
        "first", *["high"] * 2, *["higher than most"] * 2, "first", *["second"] * 2, *["low"] * 2
    ]  # fmt: skip


def test_a_tenant_at_its_cap_on_running_leaves_the_other_slots_to_others(stage):
    stage.cap("acme", max_running=2)
    clerk, work = start(stage, 10, slots=8)
    runs = [stage.submit(clerk, tenant=tenant) for tenant in ["acme"] * 5 + ["globex"] * 3]
    stage.pass_time(1)
    acme, globex = stage.tenant("acme"), stage.tenant("globex")
    assert (acme.running, acme.queued, globex.running, globex.queued) == (2, 3, 3, 0)

    assert all(stage.wait(run).ok for run in runs)
    assert [round(at_s) for at_s in work.times] == [0] * 5 + [10, 10, 20]


@pytest.mark.parametrize("tenant", ["default", "*"])
def test_a_cap_of_zero_pauses_runs_between_rounds_until_it_is_lifted(stage, tenant):
    clerk, work = start(stage, 1, 1, slots=8)
    runs = [stage.submit(clerk) for _ in range(2)]
    stage.until(lambda: len(work.begun) == 2)
    stage.cap(tenant, max_running=0)
    stage.pass_time(30)
    assert (len(work.begun), stage.tenant().running, stage.tenant().queued) == (2, 0, 2)

    stage.cap(tenant, max_running="default")
    assert all(stage.wait(run).ok for run in runs)


@pytest.mark.parametrize(("home", "far"), [("aa", "zz"), ("zz", "aa")])
def test_a_capped_tenants_backlog_does_not_starve_its_runs_in_another_queue(stage, home, far):
    steps = [Call("work", seconds=1), Call("far")]
    clerk = agent("clerk", steps, chore(), chore(name="far", queue=far), queue=home)
    stage.cap(max_running=1)
    for queue in (home, far):
        stage.serve(clerk, queues=[queue])
    first, *_ = (stage.submit(clerk) for _ in range(20))
    assert stage.wait(first).ok
    assert stage.now_s < 5


def test_a_job_past_the_cap_on_queued_is_refused_and_stores_nothing(stage):
    stage.cap("acme", max_queued=2)
    clerk, _ = start(stage, 10, slots=1)
    runs = []
    for n in range(3):
        runs.append(stage.submit(clerk, tenant="acme", idempotency_key=str(n)))
        stage.pass_time(0.1)

    with pytest.raises(Rejected, match="2 runs queued") as refusal:
        stage.submit(clerk, tenant="acme", idempotency_key="3")
    assert (refusal.value.code, len(stage.client.runs())) == ("queue_full", 3)
    assert stage.submit(clerk, tenant="acme", idempotency_key="2").id == runs[2].id
    stage.submit(clerk, tenant="globex")
    stage.cancel(runs[2].id)
    stage.wait(runs[2])
    stage.submit(clerk, tenant="acme", idempotency_key="3")
