"""Runs that wait for their start."""

from datetime import timedelta

from roundsman import Agent, Call, Say, Scripted
from roundsman.core.values import as_datetime
from roundsman.store.redis.connection import run_blocking
from tests.integration.agents.helpers import DONE, rejected

DAY_S = 86_400


def in_days(fleet, days):
    return as_datetime(fleet.store.clock.now_ms()) + timedelta(days=days)


def test_a_run_holds_nothing_until_its_start_and_then_has_all_its_time(site):
    helper = Agent("helper", model=Scripted([Say("Found.")]))
    fleet = site([Call("helper", task="Look."), DONE], helper, max_seconds=60)
    start = in_days(fleet, 3)
    run = fleet.client.submit("clerk", "Go.", start_at=start)
    fleet.advance(3 * DAY_S - 0.001)

    info, tenant = run.info(), run_blocking(fleet.store.tenants.info("default"))
    assert (info.state, info.start_at, info.version) == ("waiting", start, 1)
    assert (tenant.running, tenant.queued) == (0, 0)
    assert fleet.stats()["runs_scheduled", "clerk"] == 1
    next_due_ms = run_blocking(fleet.store.schedule.admit(most=1)).next_due_ms
    assert as_datetime(next_due_ms) == start

    packet = fleet.wait(run.id)
    assert (packet.reason, packet.ended_at, packet.remaining.seconds) == ("end_turn", start, 60)
    assert fleet.stats()["runs_scheduled", "clerk"] == 0


def test_a_start_in_the_past_is_now(site):
    fleet = site([DONE])
    now = in_days(fleet, 0)
    assert fleet.run("Go.", start_at="2001-01-01T00:00:00+02:00").ended_at == now


def test_it_is_cancelled_at_once_and_no_message_starts_it_early(site):
    fleet = site(lambda run: Say(" ".join(run.messages)))
    now, start = in_days(fleet, 0), in_days(fleet, 1)
    run = fleet.client.submit("clerk", "Go.", start_at=start)
    run.send("One.")
    run.cancel()
    cancelled = fleet.wait(run.id)
    assert (cancelled.reason, cancelled.ended_at) == ("user_cancel", now)
    assert fleet.stats()["runs_scheduled", "clerk"] == 0
    assert fleet.wait(run.fork().id).ended_at == now

    packet = fleet.send(cancelled, "Two.")
    assert (packet.output, packet.ended_at) == ("One. Two.", start)


def test_it_still_waits_in_the_store_that_imports_it(site, tmp_path):
    source, target = site([DONE]), site([DONE])
    start = in_days(source, 2)
    source.client.submit("clerk", "Go.", start_at=start).export(tmp_path / "run.json")
    packet = target.wait(target.client.import_run(tmp_path / "run.json").id)
    assert (packet.reason, packet.ended_at) == ("end_turn", start)


def test_a_tenants_cap_bounds_its_later_runs_apart_from_those_in_line(site):
    fleet = site([DONE])
    run_blocking(fleet.store.tenants.set("default", max_queued=1))
    for start in (in_days(fleet, 1), None):
        fleet.client.submit("clerk", "Go.", start_at=start)
        with rejected("queue_full"):
            fleet.client.submit("clerk", "Go.", start_at=start)
    fleet.advance(DAY_S)
    assert fleet.run("Go.", start_at=in_days(fleet, 1)).ok
