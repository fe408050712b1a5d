"""The outbox's scripts on a real server, with a set clock."""

from dataclasses import replace

import pytest

from roundsman import Client, Exchange
from roundsman.store.redis.clock import SetClock
from roundsman.store.redis.connection import run_blocking
from roundsman.store.store import Store

HOLD_MS = 15_000
LONGEST_SINK_PAUSE_MS = 30_000
SINK = Exchange("packets")


@pytest.fixture(autouse=True)
def set_clock(outbox):
    outbox.store = Store(replace(outbox.store.db, clock=SetClock()))
    outbox.client = Client(store=outbox.store)
    outbox.subscribe(SINK)


def take(outbox, after_ms=0, **terms):
    outbox.store.clock.advance(after_ms)
    return run_blocking(outbox.store.outbox.take(most=100, hold_ms=HOLD_MS, **terms))


def report(outbox, deliveries, failure=None):
    for delivery in deliveries:
        run_blocking(outbox.store.outbox.report(delivery, failure))


def test_a_delivery_falls_due_again_until_it_is_reported_delivered(outbox):
    outbox.post()
    (delivery,) = take(outbox)
    assert take(outbox, HOLD_MS - 1) == []
    assert take(outbox, 1) == [delivery]
    report(outbox, [delivery, delivery])
    assert take(outbox, HOLD_MS) == []
    assert run_blocking(outbox.store.fleet.stats()).counters["deliveries", SINK.label, "ok"] == 1


def test_a_skipped_sink_keeps_its_deliveries(outbox):
    outbox.post()
    assert take(outbox, skip=[SINK.id]) == []
    assert len(take(outbox)) == 1


def test_a_dead_sink_costs_few_attempts_and_recovers_whole(outbox):
    outbox.post(50)
    report(outbox, take(outbox), "down")
    attempts = 0
    for _ in range(600):
        report(outbox, probes := take(outbox, 1000), "down")
        attempts += len(probes)
    assert 20 <= attempts <= 50

    report(outbox, take(outbox, 3_600_000))
    report(outbox, take(outbox))
    assert outbox.health(SINK)[2:] == (0, None, None)


@pytest.mark.parametrize("refused", [1, 50])
def test_deliveries_that_are_always_refused_do_not_starve_a_new_one(outbox, refused):
    outbox.post(refused)
    for _ in range(10):
        report(outbox, take(outbox, LONGEST_SINK_PAUSE_MS), "HTTP 422")
    outbox.store.clock.advance(1)
    (fresh,) = outbox.post()
    offered = []
    for _ in range(3):
        report(outbox, deliveries := take(outbox, LONGEST_SINK_PAUSE_MS), "HTTP 422")
        offered += deliveries
    assert fresh.id in [delivery.id for delivery in offered]


def test_what_waits_for_a_removed_sink_stays_until_it_is_discarded(outbox):
    outbox.post(2)
    outbox.subscribe()
    outbox.post()
    report(outbox, deliveries := take(outbox), "down")
    assert run_blocking(outbox.store.outbox.discard(SINK.id)) == 2
    report(outbox, deliveries, "down")
    assert take(outbox, 3_600_000) == []
    assert not any(sink.error for sink in run_blocking(outbox.store.fleet.stats()).sinks)
