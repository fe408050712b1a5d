"""The outcome of a storm, for people."""

import math
from collections import Counter
from dataclasses import dataclass

from tests.chaos.audit import VIOLATIONS
from tests.chaos.takeovers import PROMISED_S

MOST_SHOWN = 10


@dataclass
class Report:
    seconds: float
    runs: int
    children: int
    firings: int
    calls: int
    far_calls: int
    late_calls: int
    model_requests: Counter
    decisions: Counter
    blows: list
    planned_faults: int
    crashes: list
    endings: Counter
    violations: dict
    takeovers: list

    def __add__(self, other):
        mine, theirs = vars(self), vars(other)
        sums = {name: mine[name] + theirs[name] for name in mine.keys() - {"violations"}}
        violations = {kind: self.violations[kind] + other.violations[kind] for kind in VIOLATIONS}
        return Report(**sums, violations=violations)

    @property
    def findings(self):
        late = [t for t in self.takeovers if t.fleet_was_up and t.seconds > PROMISED_S]
        missed = self.planned_faults - len(self.blows)
        return {
            **self.violations,
            "faults with no target in time": ["none was up"] * missed,
            "processes that crashed": [str(log) for log in self.crashes],
            f"takeovers over {PROMISED_S} s, fleet up": [
                f"{takeover.run_id}: {takeover.seconds:.1f} s" for takeover in late
            ],
        }

    @property
    def passed(self):
        return not any(self.findings.values())

    def lines(self):
        yield (
            f"{self.runs} runs ({self.children} of them children), "
            f"{self.firings} firings of schedules, {self.calls} tool calls "
            f"({self.far_calls} remote, {self.late_calls} past their time-out) and "
            f"{len(self.blows)} faults in {self.seconds:.0f} s"
        )
        for title, counts in {
            "Faults": Counter(f"{blow.fault.role} {blow.fault.harm}" for blow in self.blows),
            "Model requests": self.model_requests,
            "Endings": self.endings,
            "Decisions on call": self.decisions,
        }.items():
            if counts:
                yield f"\n{title}"
                yield from (_row(*count) for count in sorted(counts.items()))
        yield f"\n{'Seconds from kill to next step':<36}   runs    p50    p95    max"
        yield _spread("all kills", self.takeovers)
        fleet_up = [takeover for takeover in self.takeovers if takeover.fleet_was_up]
        yield _spread("a process of every role up", fleet_up)
        yield "\nViolations"
        for kind, found in self.findings.items():
            yield _row(kind, len(found))
            yield from (f"    {sentence}" for sentence in found[:MOST_SHOWN])
        yield "\nPassed" if self.passed else "\nFAILED"


def _row(label, *values):
    return f"  {label:<34}" + "".join(f"{value:>7}" for value in values)


def _spread(label, takeovers):
    takeovers = sorted(takeovers, key=lambda each: each.seconds)  # they are from several storms
    ranks = [math.ceil(share * len(takeovers)) for share in (0.5, 0.95, 1)]
    return _row(label, len(takeovers), *(f"{takeovers[r - 1].seconds:.1f}" for r in ranks if r))
