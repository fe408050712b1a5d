"""The outbox's scripts on a real server, with a set clock."""

from dataclasses import replace

import pytest

from roundsman import Client, Exchange
from roundsman.store.redis.clock import SetClock
from roundsman.store.redis.connection import finish
from roundsman.store.store import Store

HOLD_MS = 15_000
LONGEST_SINK_PAUSE_MS = 30_000
SINK = Exchange("packets")


@pytest.fixture(autouse=True)
def set_clock(depot):
    depot.store = Store(replace(depot.store.db, clock=SetClock()))
    depot.client = Client(store=depot.store)
    depot.subscribe(SINK)


def take(depot, after_ms=0, **terms):
    depot.store.clock.advance(after_ms)
    return finish(depot.store.outbox.take(most=100, hold_ms=HOLD_MS, **terms))


def report(depot, deliveries, failure=None):
    for delivery in deliveries:
        finish(depot.store.outbox.report(delivery, failure))


def test_a_delivery_falls_due_again_until_it_is_reported_delivered(depot):
    depot.post()
    (delivery,) = take(depot)
    assert take(depot, HOLD_MS - 1) == []
    assert take(depot, 1) == [delivery]
    report(depot, [delivery, delivery])
    assert take(depot, HOLD_MS) == []
    assert finish(depot.store.fleet.stats()).counters["deliveries", SINK.label, "ok"] == 1


def test_a_skipped_sink_keeps_its_deliveries(depot):
    depot.post()
    assert take(depot, skip=[SINK.id]) == []
    assert len(take(depot)) == 1


def test_a_dead_sink_costs_few_attempts_and_recovers_whole(depot):
    depot.post(50)
    report(depot, take(depot), "down")
    attempts = 0
    for _ in range(600):
        report(depot, probes := take(depot, 1000), "down")
        attempts += len(probes)
    assert 20 <= attempts <= 50

    report(depot, take(depot, 3_600_000))
    report(depot, take(depot))
    assert depot.health(SINK)[2:] == (0, None, None)


@pytest.mark.parametrize("refused", [1, 50])
def test_deliveries_that_are_always_refused_do_not_starve_a_new_one(depot, refused):
    depot.post(refused)
    for _ in range(10):
        report(depot, take(depot, LONGEST_SINK_PAUSE_MS), "HTTP 422")
    depot.store.clock.advance(1)
    (fresh,) = depot.post()
    offered = []
    for _ in range(3):
        report(depot, deliveries := take(depot, LONGEST_SINK_PAUSE_MS), "HTTP 422")
        offered += deliveries
    assert fresh.id in [delivery.id for delivery in offered]


def test_what_waits_for_a_removed_sink_stays_until_it_is_discarded(depot):
    depot.post(2)
    depot.subscribe()
    depot.post()
    report(depot, deliveries := take(depot), "down")
    assert finish(depot.store.outbox.discard(SINK.id)) == 2
    report(depot, deliveries, "down")
    assert take(depot, 3_600_000) == []
    assert not any(sink.error for sink in finish(depot.store.fleet.stats()).sinks)
