from datetime import UTC, datetime

import pytest

from roundsman import Agent, Say, Scripted
from roundsman.core.views.trend import Figures, Hours, rises
from roundsman.store.redis.connection import run_blocking
from roundsman_kit.testing import TestFleet
from tests.integration.agents.helpers import rejected

HOUR_S, DAY_S = 3600, 86_400
WORK, HELP = ("work", {}), ("helper", {"task": "Look."})
ONE_ROUND = {"max_rounds": 1}


def stopped(fleet, **terms):
    return fleet.run("Go.", data=[WORK], limits=ONE_ROUND, **terms)


def listed(fleet, span, **filters):
    return fleet.client.endings(since=span.since, until=span.until, limit=1000, **filters)


def trend_keys(fleet):
    return [key for key in fleet.stored_keys() if b":trend" in key or b":counted:" in key]


def test_a_trend_has_each_hours_endings_spend_and_times(fleet):
    fleet.run("Go.", data=[("work", {"seconds": 4})])
    fleet.advance(DAY_S)
    fleet.run("Go.", data=[("work", {"seconds": 10}), WORK])
    handoff = fleet.run("Go.", data=[("work", {"seconds": 20})], limits=ONE_ROUND)
    fleet.advance(HOUR_S)
    fleet.client.resolve(handoff.id, "close", by="ann")

    trend = fleet.client.trend()
    current, (*_, earlier, last) = trend.current, trend.steps
    assert (len(trend.steps), current.until) == (24, datetime(2027, 3, 11, 11, tzinfo=UTC))
    assert (trend.before.until, trend.before.usd, trend.before.mean_seconds) == (
        current.since,
        0.25,
        4,
    )
    assert current.by_reason == earlier.by_reason == {"end_turn": 1, "max_rounds": 1}
    assert (current.failures, current.usd, current.mean_seconds) == (1, 0.75, 15)
    assert (last.endings, last.resolved, last.mean_seconds_to_resolve) == (0, 1, HOUR_S)
    (resolution,) = fleet.client.endings(resolved=True)
    assert (resolution.packet_id, resolution.resolution) == (handoff.id, "close")


def test_days_are_compared_up_to_the_same_hour(fleet):
    for hours in (0, 5, 7 * 24 - 5):
        fleet.advance(hours * HOUR_S)
        fleet.run("Go.")
    trend = fleet.client.trend("7d")
    assert (trend.current.endings, trend.before.endings) == (1, 1)
    assert trend.before.until == datetime(2027, 3, 10, 10, tzinfo=UTC)
    assert [step.endings for step in trend.steps] == [0, 0, 0, 0, 0, 0, 1]


def test_each_count_equals_its_list_whatever_became_of_the_runs(fleet):
    archived = fleet.run("Go.", data=[HELP], tenant="acme")
    erased = stopped(fleet, tenant="acme")
    fleet.client.erase(erased.run_id)
    fleet.archive_after()
    packed = fleet.run("Go.", tenant="zenith")
    fleet.pack_after(HOUR_S)
    first = stopped(fleet, tenant="acme")
    second = fleet.resolve(first, "resume", limits={"max_rounds": 5})

    everything = listed(fleet, fleet.client.trend("30d").current)
    child = f"{archived.actions[0].child_id}-p1"
    assert [e.packet_id for e in everything] == [
        second.id,
        first.id,
        packed.id,
        None,
        archived.id,
        child,
    ]
    assert [e.run.archived for e in everything if e.run] == [False] * 3 + [True] * 2
    assert (everything[1].reason, everything[1].run.state) == ("max_rounds", "end_turn")
    for whose in (
        {},
        {"tenant": "acme"},
        {"agent": "helper"},
        {"tenant": "acme", "agent": "clerk"},
    ):
        trend = fleet.client.trend("8d", **whose)
        assert trend.current.endings
        assert trend.current.usd == sum(row.usd for row in fleet.client.usage(**whose))
        for span in (trend.current, *trend.steps):
            assert len(listed(fleet, span, **whose)) == span.endings
            assert len(listed(fleet, span, reason="failure", **whose)) == span.failures
            assert len(listed(fleet, span, resolved=True, **whose)) == span.resolved
            for reason, count in span.by_reason.items():
                assert len(listed(fleet, span, reason=reason, **whose)) == count
        for share in trend.tenants:
            its_own = fleet.client.trend("8d", tenant=share.name, **whose).current
            assert dict(share.current).items() <= dict(its_own).items()
        assert sum(share.current.endings for share in trend.agents) == trend.current.endings


def test_a_list_pages_through_reasons_hours_and_days_while_more_runs_end(fleet):
    ended = []
    for gap_s in (0, 0, 0, 0, HOUR_S, 0, 2 * DAY_S, 0, 0, 0):
        fleet.advance(gap_s)
        ended.append(stopped(fleet) if len(ended) % 3 else fleet.run("Go."))
    found, cursor = [], None
    while not found or cursor:
        page = run_blocking(fleet.store.endings.matching().page(cursor=cursor, limit=3))
        found, cursor = found + page.items, page.next_cursor
        fleet.run("Later.")
    assert [each.run.id for each in found] == [packet.run_id for packet in reversed(ended)]


def test_spend_counts_in_the_hour_in_which_it_was_paid(fleet):
    slow = ("work", {"seconds": 20})
    fleet.advance(29.5 * 60)
    run = fleet.start("Go.", data=[slow, slow, ("nap", {"seconds": DAY_S}), WORK])
    assert [step.usd for step in fleet.client.trend("2h").steps] == [0.25, 0.25]
    fleet.wait(run.id)
    trend = fleet.client.trend()
    assert (trend.current.usd, trend.before.usd) == (0.25, 0.5)


def test_more_rounds_write_no_more_to_the_trend(fleet):
    def commands(rounds):
        with fleet.server.redis.monitor() as monitor:
            fleet.run("Go.", data=[("work", {"seconds": 0.1 + n}) for n in range(rounds)])
            fleet.server.redis.echo(fleet.prefix)
            seen = iter(lambda: monitor.next_command()["command"], f"ECHO {fleet.prefix}")
            return sum(f"{fleet.prefix}:trend" in command for command in seen)

    commands(1)  # makes the hour's keys
    assert commands(6) == commands(1) > 0


def test_the_trend_expires_and_keeps_nothing_of_an_erased_tenant(fleet):
    gone = fleet.run("PRIVATE", data=[WORK], tenant="Acme Ltd")
    fleet.run("Go.", tenant="zenith")
    fleet.client.erase(tenant="Acme Ltd")

    assert [share.name for share in fleet.client.trend().tenants] == [None, "zenith"]
    lasting = [key for key in trend_keys(fleet) if fleet.server.redis.ttl(key) < 0]
    assert lasting == [f"{fleet.prefix}:trend_since".encode()]
    fleet.server.redis.delete(*set(fleet.stored_keys()) - set(trend_keys(fleet)))
    text = fleet.stored_text()
    assert "zenith" in text
    assert not [word for word in ("PRIVATE", "Acme", gone.run_id) if word in text]


@pytest.mark.parametrize("period", ["", "0h", "73h", "31d", "1w", "24", "٢h", 7])
def test_a_bad_period_is_refused(fleet, period):
    with rejected("invalid_period"):
        fleet.client.trend(period)


def test_a_bad_filter_is_refused_and_a_wide_one_is_cut_to_what_is_listed(fleet):
    fleet.run("Go.")
    with rejected("invalid_filter"):
        fleet.client.endings(reason="broken")
    with rejected("invalid_time"):
        fleet.client.endings(since="yesterday")
    assert len(fleet.client.endings(since="1970-01-01", until="2999-01-01")) == 1
    assert fleet.client.endings(since="2999-01-01") == fleet.client.endings(agent="a|b") == []


@pytest.mark.parametrize(
    ("before", "current", "rising"),
    [
        ({"max_rounds": 0}, {"max_rounds": 2}, []),
        ({"max_rounds": 100}, {"max_rounds": 120}, []),
        ({"end_turn": 1}, {"end_turn": 100}, []),
        ({"max_rounds": 4}, {"max_rounds": 7, "fatal_error": 9}, ["fatal_error", "max_rounds"]),
    ],
)
def test_only_a_marked_gain_in_a_failure_is_rising(before, current, rising):
    def figures(endings):
        return Figures.of(Hours(0, 1), {("ended", "a", reason): n for reason, n in endings.items()})

    assert [rise.figure for rise in rises(figures(current), figures(before))] == rising


def test_spend_and_times_rise_too(fleet):
    for calls, open_s in (([("work", {"seconds": 1})], 10), ([("work", {"seconds": 3}), WORK], 60)):
        fleet.advance(DAY_S)
        for _ in range(3):
            handoff = fleet.run("Go.", data=calls, limits={"max_rounds": len(calls)})
            fleet.advance(open_s)
            fleet.client.resolve(handoff.id, "close", by="ann")
    assert [tuple(dict(rise).values()) for rise in fleet.client.trend().rising] == [
        ("usd", 1.5, 0.75),
        ("mean_seconds", 3, 1),
        ("mean_seconds_to_resolve", 60, 10),
    ]


def test_a_test_fleet_has_a_trend():
    with TestFleet(Agent("a", model=Scripted([Say("Done.")]))) as fleet:
        packet = fleet.run("Go.", tenant="acme")
        assert [(s.name, s.current.endings) for s in fleet.client.trend().tenants] == [("acme", 1)]
        assert [ending.packet_id for ending in fleet.client.endings()] == [packet.id]
