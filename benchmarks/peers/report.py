"""Sets each measure against the best peer's."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks.gauges import figure, print_table, with_spread
from benchmarks.peers.sides import OURS, Entrant
from benchmarks.work import Load

Samples = dict[str, dict[str, list[float]]]
"""By measure, then by side."""

ROLES = ("worker", "store", "dispatcher", "client")


@dataclass(frozen=True)
class Measure:
    name: str
    trial: str
    heading: str
    plotted: bool = True
    more_is_better: bool = False

    def title(self, loads: dict[str, Load]) -> str:
        return self.heading.format_map(vars(loads[self.trial]))

    def ratio(self, by_side: dict[str, list[float]], ours: str = OURS) -> float | None:
        """Our median over the best peer's."""
        peers = [statistics.median(v) for side, v in by_side.items() if not side.startswith(OURS)]
        if ours not in by_side or not peers:
            return None
        return statistics.median(by_side[ours]) / (max if self.more_is_better else min)(peers)


MEASURES = (
    Measure("rounds_per_s", "burst", "rounds a second, {runs:,} runs at once", more_is_better=True),
    Measure("cpu_ms", "burst", "CPU per round, ms"),
    Measure("round_ms", "alone", "one run alone, ms per round"),
    Measure("start_ms", "alone", "submit to first decision, ms"),
    Measure("crowd_s", "crowd", "{runs:,} runs with a {model_s:g} s model, s"),
    Measure("worker_mb", "crowd", "its worker's peak memory, MB", plotted=False),
    Measure("stored_mb", "storage", "stored for {rounds} rounds, MB"),
    Measure("growth", "storage", "its growth (1 is linear)", plotted=False),
)


def best_finalists(samples: Samples, finalists: dict[str, list[Entrant]]) -> Samples:
    """For each measure and side, the samples of the tuning that did best at that measure."""

    def best(name: str, entrants: list[Entrant]) -> str:
        whole = name.partition(".")[0]  # a process's share of CPU goes with the total
        measure = next(measure for measure in MEASURES if measure.name == whole)
        pick = max if measure.more_is_better else min
        return pick(map(str, entrants), key=lambda label: statistics.median(samples[whole][label]))

    return {
        name: {
            side: by_label[label]
            for side, entrants in finalists.items()
            if (label := best(name, entrants)) in by_label
        }
        for name, by_label in samples.items()
    }


def print_report(samples: Samples, sides: list[str], loads: dict[str, Load]) -> None:
    header = ["measure", *sides, "to the best peer"]
    print_table(header, list(_rows(samples, sides, loads)))
    if "cpu_ms" in samples:
        by_role = [samples.get(f"cpu_ms.{role}", {}) for role in ROLES]
        rows = [
            [side, *(with_spread(used[side]) if side in used else "" for used in by_role)]
            for side in sides
        ]
        print_table(["CPU per round, ms", *ROLES], rows)


def _rows(samples: Samples, sides: list[str], loads: dict[str, Load]) -> Iterator[list[str]]:
    for measure in MEASURES:
        if by_side := samples.get(measure.name):
            ratios = [measure.ratio(by_side, side) for side in sides if side.startswith(OURS)]
            yield [
                measure.title(loads),
                *(with_spread(by_side[side]) for side in sides),
                ", ".join(f"{figure(ratio)}x" for ratio in ratios if ratio is not None),
            ]
