"""The store's counters, as Prometheus reads them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from roundsman.core.money import MICROS_PER_USD
from roundsman.core.states import REASONS
from roundsman.store.replies import Census


@dataclass(frozen=True)
class Family:
    name: str
    help: str
    labels: Sequence[str]
    stored_as: str = ""
    from_zero: Sequence[Sequence[str]] | None = None
    """Values of the labels after `agent`. A series that starts at 1 shows no rate of change."""
    per_unit: int = 1
    gauge: bool = False


FAMILIES = (
    Family("runs_ended", "Endings.", ("agent", "reason"), from_zero=[REASONS]),
    Family("handoffs_open", "Packets that wait for a person.", ("agent", "reason"),
           from_zero=[REASONS], gauge=True),
    Family("handoffs_resolved", "Handoffs closed.", ("agent", "reason", "resolution")),
    Family("rounds", "Turns that models took.", ("agent",), from_zero=[]),
    Family("spend_usd", "Money spent.", ("agent", "kind"), stored_as="spend_micros",
           from_zero=[("model", "tool", "retry")], per_unit=MICROS_PER_USD),
    Family("tokens", "Tokens. Input includes cache; output includes reasoning.", ("agent", "kind")),
    Family("tool_attempts", "Attempts at tools.", ("agent", "tool", "outcome")),
    Family("takeovers", "Leases that expired.", ("agent",), from_zero=[]),
    Family("breaker_opens", "Times that a model's breaker opened.", ("model",)),
)  # fmt: skip
QUEUE_GAUGES = {
    "runs_ready": ("queued", "Runs that wait for a slot."),
    "slots": ("slots", "Rounds that live workers can hold at once."),
    "slots_busy": ("busy", "Rounds under way."),
}


def exposition(census: Census | None) -> bytes:
    return generate_latest(_Collector(census))


@dataclass(frozen=True)
class _Collector:
    census: Census | None

    def collect(self) -> Iterator[Metric]:
        yield GaugeMetricFamily(
            "roundsman_reporter",
            "1 on the one dispatcher that reports the fleet's metrics, so that sums are right.",
            value=self.census is not None,
        )
        if self.census is None:
            return
        for family in FAMILIES:
            yield _counted(family, self.census)
        for name, (field, help) in QUEUE_GAUGES.items():
            gauge = GaugeMetricFamily(f"roundsman_{name}", help, labels=["queue"])
            for load in self.census.queues:
                gauge.add_metric([load.queue], getattr(load, field))
            yield gauge


def _counted(family: Family, census: Census) -> Metric:
    totals: dict[tuple[str, ...], int] = {}
    if family.from_zero is not None:
        totals = dict.fromkeys(product(census.agents, *family.from_zero), 0)
    for (name, *labels), total in census.counters.items():
        if name == (family.stored_as or family.name):
            totals[tuple(labels)] = total
    kind = GaugeMetricFamily if family.gauge else CounterMetricFamily
    metric = kind(f"roundsman_{family.name}", family.help, labels=family.labels)
    for values, total in sorted(totals.items()):
        metric.add_metric(values, total / family.per_unit)
    return metric
