"""The fleet's metrics, in Prometheus's format."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, product
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)

from roundsman.core.log.states import REASONS
from roundsman.core.log.transcript import Usage
from roundsman.core.money import MICROS_PER_USD
from roundsman.core.views.metrics import BOUNDS_MS, Histogram, SearchKind
from roundsman.store.fleet import FleetStats

TOKEN_KINDS = [field.removesuffix("_tokens") for field in Usage.model_fields]


@dataclass(frozen=True)
class Family:
    """A metric that is made from the store's counters."""

    name: str
    help: str
    labels: Sequence[str]
    stored_as: str = ""
    from_zero: Sequence[Sequence[str]] | None = None
    """Values of the later labels to export as 0, or `rate()` would miss their first count."""
    per_unit: int = 1
    gauge: bool = False


FAMILIES = (
    Family("runs_ended", "Endings.", ("agent", "reason"), from_zero=[REASONS]),
    Family("handoffs_open", "Packets that wait for a person.", ("agent", "reason"),
           from_zero=[REASONS], gauge=True),
    Family("handoffs_resolved", "Handoffs closed.", ("agent", "reason", "resolution"),
           from_zero=[["review_required"], ["expire"]]),
    Family("runs_scheduled", "Runs that wait for their start.", ("agent",),
           from_zero=[], gauge=True),
    Family("runs_awaiting_tool", "Runs that wait for their turn at a tool.", ("tool",),
           gauge=True),
    Family("rounds", "Turns that models took.", ("agent",), from_zero=[]),
    Family("spend_usd", "Money spent.", ("agent", "kind"), stored_as="spend_micros",
           from_zero=[("model", "tool", "retry")], per_unit=MICROS_PER_USD),
    Family("tokens", "Tokens. Input includes cache; output includes reasoning.", ("agent", "kind"),
           from_zero=[TOKEN_KINDS]),
    Family("tool_attempts", "Attempts at tools.", ("agent", "tool", "outcome")),
    Family("waits_opened", "Waits that tools began.", ("agent", "kind")),
    Family("waits_closed", "Waits that are over.", ("agent", "kind", "outcome")),
    Family("takeovers", "Leases that expired.", ("agent",), from_zero=[]),
    Family("schedule_firings", "Firings of schedules.", ("agent", "schedule", "outcome")),
    Family("schedule_delay_seconds", "From firings' times to their runs' starts.",
           ("agent", "schedule"), stored_as="schedule_delay_ms", per_unit=1000),
    Family("schedule_paused", "1 while a schedule is paused.", ("agent", "schedule"), gauge=True),
    Family("batches_submitted", "Batches.", ("agent",), from_zero=[]),
    Family("batches_stopped", "Batches that are out of money.", ("agent",),
           from_zero=[], gauge=True),
    Family("batch_jobs_live", "Jobs of batches that have yet to end.", ("agent",),
           from_zero=[], gauge=True),
    Family("search_prompts_read", "Long prompts that searches had to check.", (), from_zero=[]),
    Family("breaker_opens", "Times that a model's breaker opened.", ("model",)),
    Family("deliveries", "Attempts to deliver a packet.", ("sink", "outcome"),
           from_zero=[("ok", "failed")]),
)  # fmt: skip
HISTOGRAMS: dict[Histogram, tuple[str, str]] = {
    "queue_wait": ("queue", "How long a run waited for a worker, before each round."),
    "round": ("agent", "How long a round took."),
    "first_token": ("agent", "From asking a model to the first of its answer."),
    "search": ("by", "How long a page of a search for runs took."),
}


def exposition(stats: FleetStats | None) -> bytes:
    """The body of `/metrics`. `stats` is None if another dispatcher reports the fleet."""
    return generate_latest(_Collector(stats))


@dataclass(frozen=True)
class _Collector:
    stats: FleetStats | None

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "roundsman_reporter",
            "1 on the one dispatcher that reports the fleet's metrics, so that sums are right.",
            value=self.stats is not None,
        )
        if self.stats is None:
            return
        for family in FAMILIES:
            yield _counter(family, self.stats)
        for name, (label, help) in HISTOGRAMS.items():
            yield _histogram(name, label, help, self.stats)
        yield from _gauges(self.stats)


def _values_of(label: str, stats: FleetStats) -> list[str]:
    return {
        "agent": stats.agents,
        "by": list(get_args(SearchKind)),
        "queue": [load.queue for load in stats.queues],
        "sink": [sink.label for sink in stats.sinks],
    }[label]


def _counter(family: Family, stats: FleetStats) -> Metric:
    totals: dict[tuple[str, ...], int] = {}
    if family.from_zero is not None:
        firsts = (_values_of(label, stats) for label in family.labels[:1])
        totals = dict.fromkeys(product(*firsts, *family.from_zero), 0)
    for (name, *labels), total in stats.counters.items():
        if name == (family.stored_as or family.name):
            totals[tuple(labels)] = total
    kind = GaugeMetricFamily if family.gauge else CounterMetricFamily
    metric = kind(f"roundsman_{family.name}", family.help, labels=family.labels)
    for values, total in sorted(totals.items()):
        metric.add_metric(values, total / family.per_unit)
    return metric


def _histogram(name: Histogram, label: str, help: str, stats: FleetStats) -> Metric:
    metric = HistogramMetricFamily(f"roundsman_{name}_seconds", help, labels=[label])
    bounds = {**{str(ms): str(ms / 1000) for ms in BOUNDS_MS}, "inf": "+Inf"}
    for value in _values_of(label, stats):
        counts = (stats.counters.get((f"{name}_bucket", value, ms), 0) for ms in bounds)
        buckets = list(zip(bounds.values(), accumulate(counts), strict=True))
        metric.add_metric([value], buckets, stats.counters.get((f"{name}_ms", value), 0) / 1000)
    return metric


def _gauges(stats: FleetStats) -> Iterator[Metric]:
    queues, sinks = stats.queues, stats.sinks
    yield _gauge("runs_ready", "Runs that wait for a slot.",
                 "queue", {load.queue: load.queued for load in queues})  # fmt: skip
    yield _gauge("slots", "Rounds that live workers can hold at once.",
                 "queue", {load.queue: load.slots for load in queues})  # fmt: skip
    yield _gauge("slots_busy", "Rounds under way.",
                 "queue", {load.queue: load.busy for load in queues})  # fmt: skip
    yield _gauge("outbox_waiting", "Packets that a sink has yet to take.",
                 "sink", {sink.label: sink.waiting for sink in sinks})  # fmt: skip
    yield _gauge("sink_failing", "1 if the latest delivery to a sink failed.",
                 "sink", {sink.label: sink.error is not None for sink in sinks})  # fmt: skip
    # An idle breaker counts, or an alert would never fire for a model that is seldom called.
    unanswered = {each.model for each in stats.breaker_health if each.state != "closed"}
    yield _gauge("breaker_open", "1 from when a model's breaker opens until the model answers.",
                 "model", {model: model in unanswered for model in stats.breakers})  # fmt: skip
    for name, help, value in (
        ("used", "Redis's memory in use.", stats.memory.used),
        ("limit", "Redis's maxmemory, or 0. Submits stop at 80% of it.", stats.memory.limit),
        ("held", "Room that is held for the results of writes in flight.", stats.memory.held),
    ):
        yield GaugeMetricFamily(f"roundsman_store_{name}_bytes", help, value=value)
    yield GaugeMetricFamily(
        "roundsman_oldest_handoff_seconds",
        "How long the oldest open handoff has waited, or 0.",
        value=stats.oldest_handoff_ms / 1000,
    )


def _gauge(name: str, help: str, label: str, readings: Mapping[str, float]) -> Metric:
    gauge = GaugeMetricFamily(f"roundsman_{name}", help, labels=[label])
    for value, reading in readings.items():
        gauge.add_metric([value], reading)
    return gauge
