"""A monthly cap holds however many runs want its money at once."""

import asyncio
from collections import Counter

import pytest

from tests.integration.tenants.billing import Biller, priced
from tests.simulation.timeline import here
from tests.support.stage import agent, chore, open_stage, tasks, working


def endings(stage, runs):
    return Counter((packet.reason, packet.limit_hit) for packet in map(stage.wait, runs))


FINISHED, CAPPED = ("end_turn", None), ("budget_exhausted", "monthly_usd")


def test_of_twenty_model_calls_at_thirty_cents_under_a_dollar_three_are_sent(stage):
    writer, biller = priced(holds_usd=0.3), Biller(usd=0.3)
    stage.serve(writer, workers=4, provider=biller)
    stage.cap(monthly_usd=1)
    runs = [stage.submit(writer) for _ in range(20)]

    assert endings(stage, runs) == {FINISHED: 3, CAPPED: 17}
    assert (len(biller.times), stage.tenant().spent_usd) == (3, 0.9)


@pytest.mark.long
def test_so_with_tools_and_no_other_tenant_is_touched(stage):
    work = chore(cost_usd=0.3)
    clerk = agent("clerk", working(1), work)
    stage.serve(clerk, workers=4)
    stage.cap("*", monthly_usd=1)
    stage.cap("big", monthly_usd="none")
    for tenant, finished in (("acme", 3), ("globex", 3), ("big", 8)):
        runs = [stage.submit(clerk, tenant=tenant) for _ in range(8)]
        assert endings(stage, runs) == Counter({FINISHED: finished, CAPPED: 8 - finished})
    assert len(work.begun) == 14


def test_ten_runs_that_each_hold_three_dollars_and_spend_a_cent_all_finish_under_25(stage):
    writer, biller = priced(holds_usd=3), Biller(usd=0.01, seconds=5)
    stage.serve(writer, workers=2, provider=biller)
    stage.cap(monthly_usd=25)
    runs = [stage.submit(writer) for _ in range(10)]
    stage.pass_time(0.1)
    assert (stage.tenant().held_usd, stage.tenant().running) == (24, 8)

    assert endings(stage, runs) == {FINISHED: 10}
    assert (stage.tenant().spent_usd, stage.tenant().held_usd) == (0.1, 0)


def test_a_reply_that_is_paid_for_but_not_yet_stored_still_counts(stage):
    """Its run holds money for the tool before it stores the reply, and stalls between the two."""
    writer, biller = priced("writer", chore(cost_usd=0.01), holds_usd=0.6), Biller(usd=0.6)

    async def stall(side, command=None):
        if (side, command.name, command.args.get("most")) == ("after", "tenants/reserve", 10_000):
            await asyncio.sleep(10)

    stage.cluster.faults.hazard = stall
    stage.serve(writer, provider=biller)
    stage.cap(monthly_usd=1)
    endings(stage, [stage.submit(writer) for _ in range(2)])
    assert 0.6 < biller.billed_usd <= stage.tenant().spent_usd <= 1


def test_a_dead_workers_hold_counts_as_spent(stage):
    async def die(side, command=None):
        if biller.times and (side, command.name, here().name) == (
            "before",
            "runs/commit",
            "worker-1",
        ):
            await here().crash()

    writer, biller = priced(holds_usd=0.6), Biller(usd=0.01)
    stage.cluster.faults.hazard = die
    stage.serve(writer, provider=biller)
    stage.cap(monthly_usd=0.7)
    assert endings(stage, [stage.submit(writer)]) == {CAPPED: 1}
    assert (len(biller.times), stage.tenant().spent_usd) == (1, 0.6)


def test_a_capped_tree_opens_one_handoff_which_goes_on_once_the_cap_is_raised(stage):
    child = agent("child", working(0), chore(cost_usd=0.3))
    stage.cap(monthly_usd=0.5)
    packet = stage.run(agent("root", [tasks(child, 3), tasks(child, 1)], child))
    assert ((packet.reason, packet.limit_hit), stage.client.handoffs()) == (CAPPED, [packet])

    stage.cap(monthly_usd=1)
    stage.resolve(packet, "resume")
    assert stage.wait(stage.client.run(packet.run_id)).spend.usd == 0.6


def test_a_new_month_has_new_money_less_what_was_held_across_its_start():
    work = chore(cost_usd=0.4)
    quick, slow = agent("quick", working(0), work), agent("slow", working(20), work)
    with open_stage(month_left_s=10) as stage:
        stage.serve(quick, slow)
        stage.cap(monthly_usd=1)
        assert stage.wait(stage.submit(quick)).ok
        across = stage.submit(slow)
        stage.pass_time(11)
        assert (stage.tenant().spent_usd, stage.tenant().held_usd) == (0, 0.4)

        runs = [across, *(stage.submit(quick) for _ in range(3))]
        assert endings(stage, runs) == {FINISHED: 2, CAPPED: 2}
        months = [stage.client.usage(month=month) for month in ("2027-01", "2027-02")]
        assert [sum(row.usd for row in rows) for rows in months] == pytest.approx([0.4, 0.8])


def test_a_request_for_money_that_is_delayed_past_midnight_is_judged_by_the_new_month():
    clerk, delays_s = agent("clerk", working(0), chore(cost_usd=0.6)), [8]

    async def delay(side, command=None):
        if (side, command.name) == ("before", "tenants/reserve") and delays_s:
            await asyncio.sleep(delays_s.pop())

    with open_stage(month_left_s=2) as stage:
        stage.cluster.faults.hazard = delay
        stage.serve(clerk)
        stage.cap(monthly_usd=1)
        late = stage.submit(clerk)
        stage.pass_time(3)
        assert endings(stage, [stage.submit(clerk), late]) == {FINISHED: 1, CAPPED: 1}
