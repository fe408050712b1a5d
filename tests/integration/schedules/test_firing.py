"""Each firing starts one run: with rival dispatchers, after outages, and at operators' word."""

import pytest

from roundsman import Limits, Rejected, Schedule, SetupError
from roundsman.core.schedules import plan
from roundsman.store.redis.connection import run_blocking
from roundsman.store.retention.recovery import hold_restored_runs
from roundsman_dispatcher.metrics import exposition
from roundsman_kit.doctor import check_fleet
from tests.integration.schedules.site import HOUR, MINUTE, digest_agent

HOURLY = Schedule("0 * * * *", "Go.", overlap="allow")


def take(site):
    """As a dispatcher that then stalls. Call the result to let it go on."""
    (due,) = run_blocking(site.store.cron.take_due(9)).due
    steps = plan(due.spec, due.after_ms, due.now_ms)
    return lambda: run_blocking(site.store.cron.carry_out(due, steps)).outcome


def test_a_firing_that_one_dispatcher_stalls_on_is_made_by_another_and_only_once(site):
    site.start("worker", HOURLY)
    site.clock.advance(30 * MINUTE * 1000)
    go_on = take(site)
    site.pass_time(1)
    assert site.fired() == []
    site.pass_time(5)
    assert (go_on(), site.fired()) == ("stale", ["01:00 Go."])


def test_a_firing_that_is_sent_twice_counts_once(site):
    site.start("worker", HOURLY)
    site.clock.advance(3 * HOUR * 1000)
    go_on = take(site)
    assert [go_on(), go_on()] == ["started", "stale"]
    assert (site.fired(), site.counted()) == (["03:00 Go."], {"started": 1, "missed": 2})


def test_a_pause_stops_a_firing_that_is_under_way(site):
    site.start("worker", HOURLY)
    site.clock.advance(HOUR * 1000)
    go_on = take(site)
    site.client.pause_schedule("digest:1")
    assert (go_on(), site.fired()) == ("stale", [])


@pytest.mark.parametrize(
    ("missed", "hours"), [("latest", "3"), ("all", "123"), ("skip", "")]
)  # fmt: skip
def test_after_an_outage(site, missed, hours):
    site.start("worker", Schedule("0 * * * *", "Go.", missed=missed, overlap="allow"))
    site.outage(3 * HOUR)
    assert site.fired() == [f"0{hour}:00 Go." for hour in hours]
    assert site.client.schedule("digest:1").firings_missed == 3 - len(hours)


def test_no_firing_since_a_backup_is_made_again_after_its_restore(site):
    site.start("worker", HOURLY)
    site.stop("worker")
    site.outage(3 * HOUR)
    run_blocking(hold_restored_runs(site.store))
    site.start("worker", HOURLY)
    site.pass_time(HOUR)
    assert site.fired() == ["04:00 Go."]


def test_a_firing_is_skipped_while_the_last_run_has_not_ended(site):
    site.start("worker", Schedule("0 * * * *", "Go."))
    site.pass_time(3 * HOUR)
    info = site.client.schedule("digest:1")
    assert (site.fired(), info.firings_skipped) == (["01:00 Go."], 2)
    with pytest.raises(Rejected, match=f"{info.last_run_id}, has not ended"):
        site.client.fire_schedule(info.id)


def test_a_pause_is_not_made_up_for_and_a_paused_schedule_can_be_fired(site):
    site.start("worker", HOURLY)
    paused = site.client.pause_schedule("digest:1", by="ann")
    assert site.client.pause_schedule("digest:1", by="bob") == paused
    assert (paused.paused_by, paused.next_at, site.fire_due()) == ("ann", None, None)
    site.pass_time(2 * HOUR)
    first, again = (site.client.fire_schedule("digest:1", idempotency_key="k") for _ in range(2))
    assert first.id == again.id
    assert f"{site.client.resume_schedule('digest:1').next_at:%H:%M}" == "03:00"
    site.pass_time(HOUR)
    assert site.fired() == ["02:30 Go.", "03:00 Go."]
    assert site.counted() == {"manual": 1, "started": 1}


def test_a_firing_waits_for_room_in_its_tenants_queue_and_says_so(site):
    site.start("worker", HOURLY)
    run_blocking(site.store.tenants.set("default", max_queued=1))
    site.pass_time(2 * HOUR)
    assert "runs queued" in site.client.schedule("digest:1").problem
    assert "schedule digest:1" in [each.check for each in check_fleet(site.store, "", [])]
    with pytest.raises(Rejected, match="runs queued"):
        site.client.fire_schedule("digest:1")
    run_blocking(site.store.tenants.set("default", max_queued=2))
    site.pass_time(5)
    assert (site.fired(), site.states()) == (["01:00 Go.", "02:00 Go."], {"digest:1": "active"})


def test_schedules_that_are_not_due_are_not_read(site, own_server):
    site = type(site)(own_server)

    def commands_for_a_look():
        own_server.redis.config_resetstat()
        site.fire_due()
        return {name: each["calls"] for name, each in own_server.redis.info("commandstats").items()}

    site.start("worker")
    with_none = commands_for_a_look()
    site.start("worker", *(Schedule("@daily", f"Job {n}.") for n in range(100)))
    assert (len(site.states()), commands_for_a_look()) == (100, with_none)
    site.client.close()


def test_the_metrics(site):
    site.start("worker", HOURLY)
    site.outage(2 * HOUR)
    site.client.pause_schedule("digest:1")
    lines = exposition(run_blocking(site.store.fleet.stats())).decode().splitlines()
    assert {
        'roundsman_schedule_firings_total{agent="digest",outcome="started",schedule="1"} 1.0',
        'roundsman_schedule_firings_total{agent="digest",outcome="missed",schedule="1"} 1.0',
        'roundsman_schedule_firings_total{agent="digest",outcome="skipped",schedule="1"} 0.0',
        'roundsman_schedule_delay_seconds_total{agent="digest",schedule="1"} 1800.0',
        'roundsman_schedule_paused{agent="digest",schedule="1"} 1.0',
    } <= set(lines)


def test_a_secret_in_a_prompt_is_never_stored(site, server, monkeypatch):
    monkeypatch.setenv("SHOP_TOKEN", secret := "sk-7f3a9c1e5b2d8f4a6c0e")
    site.start("worker", Schedule("0 * * * *", f"Log in with {secret}."))
    site.pass_time(HOUR)
    assert len(site.fired()) == 1 and secret not in server.stored_text()


@pytest.mark.parametrize(
    ("terms", "why"),
    [
        ({"limits": {"max_rounds": 99}}, "can only tighten"),
        ({"limits": {"rounds": 1}}, "Bad limits"),
        ({"tenant": ""}, "The tenant must be"),
        ({"priority": 101}, "The priority must be"),
        ({"data": "x" * 999}, "over the limit"),
        ({"model": "fast"}, "It names: none"),
        ({"tags": {"schedule": "mine"}}, "sets the tags"),
    ],
)
def test_a_job_that_would_be_refused_stops_the_worker_from_starting(site, terms, why):
    with pytest.raises(SetupError, match=why):
        schedule = Schedule("@daily", "Go.", **terms)
        site.start("worker", agent=digest_agent(schedule, limits=Limits(max_payload_bytes=500)))


@pytest.mark.parametrize("id", ["digest", "digest:9", "", "a:\ud800", None, "x" * 10**6], ids=type)
def test_an_unknown_id_is_refused(site, id):
    site.start("worker", HOURLY)
    client = site.client
    for act in (client.schedule, client.pause_schedule, client.fire_schedule):
        with pytest.raises(Rejected, match="An id is AGENT:NAME"):
            act(id)
