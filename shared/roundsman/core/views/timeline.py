"""Where a run's time and money went: a lane for each model, tool and cause of waiting."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from roundsman.core import log
from roundsman.core.delays import Delay
from roundsman.core.money import in_usd
from roundsman.core.state.run import Run
from roundsman.core.values import Data

LaneKind = Literal["model", "tool", "sub_agent", "queue", "wait", "person"]
_LaneKey = tuple[LaneKind, str]

_QUEUE: _LaneKey = ("queue", "in the queue")
_PERSON: _LaneKey = ("person", "waiting for a person")
_MODEL, _STATE = "model", "state"
"""With the ids of calls, these name what can be under way at one time."""


class Lane(Data):
    """One thing that a run spent time or money on."""

    kind: LaneKind
    name: str
    count: int
    """How many calls, attempts or waits."""
    seconds: float
    """Calls that ran side by side count once."""
    cost_usd: float
    spans: list[tuple[float, float]]
    """When each stretch began and ended, in seconds along the timeline."""


class Timeline(Data):
    """It leaves out any time for which the run was over, until a message reopened it."""

    seconds: float
    cost_usd: float
    lanes: list[Lane]


@dataclass
class _Tally:
    spans: list[tuple[int, int]] = field(default_factory=list)
    micros: int = 0


class Timekeeper:
    """Builds a timeline from a run's entries. It is shown each once the run has applied it."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._tallies: dict[_LaneKey, _Tally] = {}
        self._open: dict[str, tuple[_LaneKey, int]] = {}
        self._now_ms = 0
        """How far along the timeline the last entry was."""
        self._last_at_ms: int | None = None
        """That entry's time, or None while the run is over."""

    def follow(self, entry: log.Entry, at_ms: int, cost_micros: int) -> int:
        """Return for how many milliseconds the call that the entry ends had run, if it ends one."""
        run, self._now_ms = self._run, self._along(at_ms)
        is_over = run.ending is not None and not run.handoff_open
        self._last_at_ms = None if is_over else max(at_ms, self._last_at_ms or 0)
        match entry:
            case log.ModelRequested():
                self._begin(_MODEL, ("model", model_name(entry)))
            case (
                log.ModelResponded()
                | log.ModelFailed()
                | log.SummaryReceived()
                | log.NestedCallAnswered()
            ):
                return self._end(_MODEL, cost_micros)
            case log.AttemptStarted() | log.ChildRequested():
                action = run.ledger.by_id[entry.action_id]
                self._begin(action.id, ("sub_agent" if action.delegated else "tool", action.tool))
            case log.AttemptEnded() | log.ChildFinished():
                return self._end(entry.action_id, cost_micros)
            case log.JobSubmitted():
                is_early = run.state == "waiting"
                self._begin(_STATE, _waiting(Delay(kind="start")) if is_early else _QUEUE)
            case log.StateChanged():
                self._on_state_changed(entry)
            case log.RunEnded(handoff=True):
                self._begin(_STATE, _PERSON)
            case log.HandoffResolved(closes_handoff=True):
                self._end(_STATE)
            case log.Inherited() | log.Forked():  # what a fork copies is not its own time or money
                self._tallies, self._open, self._now_ms, self._last_at_ms = {}, {}, 0, at_ms
                self._begin(_STATE, _QUEUE)
        return 0

    def timeline(self, now_ms: int, unjoined_micros: dict[str, int]) -> Timeline:
        """The timeline up to now. `unjoined_micros` is what each open sub-agent call has cost."""
        end_ms = self._along(now_ms)
        tallies = {key: _Tally(each.spans[:], each.micros) for key, each in self._tallies.items()}
        for what, (key, began_ms) in self._open.items():
            tallies[key].spans.append((began_ms, end_ms))
            tallies[key].micros += unjoined_micros.get(what, 0)
        return Timeline(
            seconds=end_ms / 1000,
            cost_usd=in_usd(sum(tally.micros for tally in tallies.values())),
            lanes=[_lane(key, tally) for key, tally in tallies.items()],
        )

    def _along(self, at_ms: int) -> int:
        return self._now_ms + max(0, at_ms - (self._last_at_ms or at_ms))

    def _on_state_changed(self, entry: log.StateChanged) -> None:
        self._end(_STATE)
        if entry.target == "ready":
            self._begin(_STATE, _QUEUE)
        elif entry.target == "waiting" and not self._run.ledger.delegations:
            self._begin(_STATE, _waiting(entry.delay or Delay(kind="timer")))

    def _begin(self, what: str, key: _LaneKey) -> None:
        self._tallies.setdefault(key, _Tally())
        self._open[what] = key, self._now_ms

    def _end(self, what: str, cost_micros: int = 0) -> int:
        if what not in self._open:
            return 0
        key, began_ms = self._open.pop(what)
        self._tallies[key].spans.append((began_ms, self._now_ms))
        self._tallies[key].micros += cost_micros
        return self._now_ms - began_ms


def model_name(request: log.ModelRequested) -> str:
    """The model, without the address of its server."""
    return request.origin.partition("@http")[0]


def _waiting(delay: Delay) -> _LaneKey:
    # Each task has an id of its own, and a lane for each would say nothing.
    return "wait", "waiting for a task" if delay.kind == "task" else f"waiting {delay.purpose}"


def _lane(key: _LaneKey, tally: _Tally) -> Lane:
    spans = _joined(tally.spans)
    return Lane(
        kind=key[0],
        name=key[1],
        count=len(tally.spans),
        seconds=sum(end - start for start, end in spans) / 1000,
        cost_usd=in_usd(tally.micros),
        spans=[(start / 1000, end / 1000) for start, end in spans],
    )


def bars(lane: Lane, timeline: Timeline, least_percent: float = 0.4) -> list[tuple[float, float]]:
    """Where to draw the lane's spans, and how wide, in percent. A long run needs no more bars."""
    scale = (100 - least_percent) / (timeline.seconds or 1)
    spans = ((start * scale, end * scale + least_percent) for start, end in lane.spans)
    return [(round(start, 2), round(end - start, 2)) for start, end in _joined(spans)]


def _joined(spans: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """The spans in order, with those that overlap made one."""
    whole: list[tuple[float, float]] = []
    for start, end in sorted(spans):
        if whole and start <= whole[-1][1]:
            whole[-1] = whole[-1][0], max(end, whole[-1][1])
        else:
            whole.append((start, end))
    return whole
