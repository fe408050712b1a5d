import re
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from roundsman.core.log.states import REASONS
from roundsman.core.rules.capacity import StoreMemory
from roundsman.core.views.metrics import observed
from roundsman.store.fleet import FleetStats
from roundsman_dispatcher.metrics import exposition
from tests.support.processes import ROOT, http_get, until

pytestmark = pytest.mark.xdist_group("monitoring")


def scrape(fleet):
    """From the dispatcher that reports."""
    return max((http_get(port, "/metrics")[1] for port in fleet.ports), key=len)


def samples(text):
    return [s for family in text_string_to_metric_families(text) for s in family.samples]


def test_an_agent_that_never_ran_has_its_series_at_zero(fleet):
    idle = [sample for sample in samples(scrape(fleet)) if sample.labels.get("agent") == "idle"]
    assert {sample.value for sample in idle} == {0}
    for name in ("roundsman_runs_ended_total", "roundsman_handoffs_open"):
        assert {s.labels["reason"] for s in idle if s.name == name} == set(REASONS)


def test_a_run_is_counted_once_in_a_sum_over_dispatchers(fleet):
    expected = {
        "runs_ended_total": 1,
        "rounds_total": 2,
        "tool_attempts_total": 2,
        "round_seconds_count": 2,
        "first_token_seconds_count": 2,
    }

    def read(name):
        return fleet.metric(f"roundsman_{name}", *fleet.ports, agent="looker")

    before = {name: read(name) for name in (*expected, "spend_usd_total")}
    packet = fleet.submit(agent="looker").wait(timeout=30)
    assert {name: read(name) - before[name] for name in expected} == expected
    assert read("spend_usd_total") - before["spend_usd_total"] == pytest.approx(packet.spend.usd)


def test_the_oldest_handoff_ages_until_it_is_closed(fleet):
    fleet.submit(agent="payer").wait(timeout=30)
    assert until(lambda: fleet.metric("roundsman_oldest_handoff_seconds", *fleet.ports)) < 600
    for packet in fleet.client.handoffs():
        fleet.client.resolve(packet.id, "close", by="on-call")
    assert fleet.metric("roundsman_oldest_handoff_seconds", *fleet.ports) == 0
    assert fleet.metric("roundsman_handoffs_open", *fleet.ports) == 0


def test_buckets_are_cumulative_and_include_their_bound():
    counters = {}
    for ms in (5, 6, 2_000_000):
        for series, amount in observed("round", "a", ms):
            counters[series] = counters.get(series, 0) + amount
    stats = FleetStats.model_construct(
        counters=counters,
        agents=["a"],
        queues=[],
        sinks=[],
        breaker_health=[],
        memory=StoreMemory(),
    )
    found = {
        sample.labels.get("le", sample.name): sample.value
        for sample in samples(exposition(stats).decode())
        if sample.name.startswith("roundsman_round_seconds")
    }
    assert [found[bound] for bound in ("0.005", "0.025", "1800.0", "+Inf")] == [1, 2, 2, 3]
    assert found["roundsman_round_seconds_sum"] == 2000.011


def test_promtool_finds_no_fault_in_a_scrape(prometheus_installed, fleet):
    command = ["promtool", "check", "metrics"]
    done = subprocess.run(command, input=scrape(fleet), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_every_metric_is_documented(fleet):
    names = re.findall(r"^# TYPE roundsman_(\w+)", scrape(fleet), re.M)
    manual = (ROOT / "docs/reference/monitoring.md").read_text()
    assert names
    assert [name for name in names if f"`{name}`" not in manual] == []
