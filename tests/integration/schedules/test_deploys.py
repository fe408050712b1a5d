"""Deploys add, change and remove schedules, with old and new workers side by side."""

import pytest

from roundsman import Agent, Limits, Rejected, Schedule, Scripted, tool
from roundsman.store.redis.connection import run_blocking
from tests.integration.schedules.site import DAY, HOUR, MINUTE, digest_agent


def hourly(prompt="Go.", cron="0 * * * *", **terms):
    return Schedule(cron, prompt, overlap="allow", **terms)


def test_a_new_schedule_fires_although_an_old_worker_was_the_last_to_start(site):
    site.start("new", hourly())
    site.start("old")
    site.pass_time(HOUR)
    site.stop("old")
    site.pass_time(HOUR)
    assert site.fired() == ["01:00 Go.", "02:00 Go."]


def test_a_removed_schedule_fires_until_its_last_worker_has_gone(site):
    site.start("old", hourly())
    site.start("new")
    site.pass_time(HOUR)
    site.start("old", hourly())
    site.stop("old")
    assert site.states() == {}
    site.pass_time(3 * HOUR)
    assert site.fired() == ["01:00 Go."]
    with pytest.raises(Rejected, match="no schedule 'digest:1'"):
        site.client.fire_schedule("digest:1")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (hourly("Old."), hourly("New.")),
        (hourly("New.", "0 1-9 * * *"), hourly("New.")),
        (hourly("Old.", "0 1-9 * * *", name="am"), hourly("New.", name="am")),
    ],
)
def test_an_edited_schedule_fires_once_as_the_newer_and_keeps_its_pause(site, old, new):
    site.start("old", old)
    (id,) = site.states()
    site.start("new", new)
    site.start("old", old)
    site.pass_time(HOUR)
    site.client.pause_schedule(id, by="ann")
    site.start("old", old)
    site.stop("old")
    site.start("new", new)
    site.pass_time(2 * HOUR)
    assert (site.fired(), site.states()) == (["01:00 New."], {id: "paused"})


def test_a_pause_stays_with_its_schedule_when_others_come_and_go(site):
    a, b, c = hourly("A."), hourly("B."), hourly("B.", "30 1 * * *")
    site.start("worker", a, b)
    site.client.pause_schedule("digest:2")
    site.start("worker", c, b)
    site.pass_time(HOUR)
    assert site.states() == {"digest:2": "paused", "digest:3": "active"}
    assert site.fired() == ["01:30 B."]


def test_a_rollback_finds_the_pause_and_makes_up_for_nothing(site):
    site.start("worker", hourly("A."), hourly("B."))
    site.client.pause_schedule("digest:1")
    site.start("worker")
    site.pass_time(3 * HOUR)
    site.start("worker", hourly("A."), hourly("B."))
    site.pass_time(HOUR)
    assert site.states() == {"digest:1": "paused", "digest:2": "active"}
    assert site.fired() == ["04:00 B."]


def test_the_old_times_apply_again_once_the_new_release_has_gone(site):
    site.start("old", hourly())
    site.start("new", hourly(cron="0 12 * * *"))
    site.pass_time(HOUR)
    site.stop("new")
    site.pass_time(HOUR)
    assert site.fired() == ["02:00 Go."]


def test_a_firing_between_the_old_workers_and_the_new_is_made_up_for(site):
    site.start("old", hourly("Old."))
    site.stop("old")
    site.pass_time(HOUR)
    assert (site.fired(), site.states()) == ([], {"digest:1": "blocked"})
    assert site.fire_due() is None
    site.start("new", hourly("New."))
    assert site.fired() == ["01:00 New."]


def test_a_firing_waits_for_the_only_new_worker_to_be_heard_again(site):
    site.start("old")
    new = site.start("new", hourly(), lease_ms=6000)
    site.pass_time(30 * MINUTE)
    site.pass_time(MINUTE)
    run_blocking(new.renew(site.store, 1))
    site.fire_due()
    assert site.fired() == ["01:00 Go."]


def test_new_times_that_came_before_the_deploy_were_not_missed(site):
    site.start("worker", hourly(cron="0 1 * * *"))
    site.pass_time(3 * HOUR)
    site.start("worker", hourly(cron="0 2 * * *"))
    site.pass_time(HOUR)
    assert (site.fired(), site.counted()) == (["01:00 Go."], {"started": 1})


def test_a_worker_that_runs_only_tools_changes_no_schedule(site):
    far = tool("read", name="far", queue="far")(lambda: 1)
    site.start("home", agent=digest_agent(hourly(), tools=[far]))
    site.start("far", agent=digest_agent(hourly("Other.", "@daily"), tools=[far]), queues=["far"])
    site.stop("home")
    assert site.states() == {"digest:1": "blocked"}


def test_an_older_manifest_with_lower_limits_holds_up_no_firing(site):
    site.start("new", hourly(limits={"max_rounds": 20}))
    site.start("old", agent=digest_agent(limits=Limits(max_rounds=10)))
    site.pass_time(HOUR)
    assert site.fired() == ["01:00 Go."]


def test_a_retired_agents_schedules_leave_the_store(site, server):
    site.start("worker", hourly())
    site.stop("worker")
    server.redis.execute_command(site.store.fleet.command_to_retire("digest"))
    site.start("other", agent=Agent("other", model=Scripted([])))
    assert site.states() == {}
    site.outage(31 * DAY)
    assert server.redis.keys(f"{site.store.db.prefix}:schedule*") == []
