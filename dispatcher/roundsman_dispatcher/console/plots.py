"""Lays out a trend's bar charts, which templates/plots.html draws as SVG.

Every position is a percentage of the chart, so that it fits any screen and its text keeps its size.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from roundsman.core.log.states import FAILURES, SUCCESSES
from roundsman.core.views.trend import Figures, Trend
from roundsman.core.views.trend_text import FIGURES, spell

FAILURE_COLOURS = 5
MOST_TICKS = 4
BAR_SHARE = 0.76
"""Of its step's width."""
LEAST_HEIGHT = 1
"""Or one failure among a thousand endings would not show."""

_TIME_UNITS = (86_400, 3600, 60)


class Layer(NamedTuple):
    """One colour of the bars."""

    label: str
    colour: str
    """A class in trend.css."""
    reasons: Sequence[str] = ()


class Segment(NamedTuple):
    layer: Layer
    value: float
    y: float
    height: float


class Bar(NamedTuple):
    label: str
    figures: Figures
    before: Figures
    x: float
    width: float
    segments: list[Segment]
    before_y: float | None


class Plot(NamedTuple):
    figure: str
    layers: list[Layer]
    bars: list[Bar]
    grid: list[tuple[float, str]]
    """The height and the label of each line."""
    ticks: list[tuple[float, str]]
    peak: Bar | None
    """The tallest, unless all are empty."""


def plot(trend: Trend, figure: str) -> Plot:
    layers = _reason_layers(trend) if figure == "endings" else [Layer(FIGURES[figure], "amount")]
    values = [getattr(step, figure) or 0 for step in (*trend.steps, *trend.steps_before)]
    top, slot = _top(figure, max(values)), 100 / len(trend.steps)
    bars = []
    for index, (step, before) in enumerate(zip(trend.steps, trend.steps_before, strict=True)):
        was = getattr(before, figure)
        bars.append(
            Bar(
                label=_label(trend, step),
                figures=step,
                before=before,
                x=round(slot * (index + (1 - BAR_SHARE) / 2), 2),
                width=round(slot * BAR_SHARE, 2),
                segments=_stack(step, figure, layers, top),
                before_y=round(100 - 100 * was / top, 2) if was else None,
            )
        )
    drawn = [bar for bar in bars if bar.segments]
    peak = max(drawn, key=lambda bar: getattr(bar.figures, figure), default=None)
    grid = [(y, spell(figure, top * (100 - y) / 100) if y < 100 else "0") for y in (0, 50, 100)]
    return Plot(figure, layers, bars, [*grid], _ticks(trend), peak)


def sparkline(trend: Trend, reason: str) -> str:
    """The points of a reason's line through both periods, in a box of 100 by 20."""
    counts = [step.by_reason.get(reason, 0) for step in (*trend.steps_before, *trend.steps)]
    across, top = 100 / (len(counts) - 1), max(*counts, 1)
    return " ".join(
        f"{n * across:.1f},{20 - 20 * count / top:.1f}" for n, count in enumerate(counts)
    )


def _reason_layers(trend: Trend) -> list[Layer]:
    """Failures come first, so that they stand on the axis, where a rise is easiest to see."""
    counts = trend.current.by_reason
    failures = sorted((r for r in counts if r in FAILURES), key=counts.__getitem__, reverse=True)
    common, rest = failures[:FAILURE_COLOURS], failures[FAILURE_COLOURS:]
    layers = [Layer(reason, f"failure-{n}", [reason]) for n, reason in enumerate(common, 1)]
    if rest:
        layers.append(Layer(rest[0] if len(rest) == 1 else "other failures", "failure-other", rest))
    return layers + [
        Layer(reason, f"success-{n}", [reason])
        for n, reason in enumerate(SUCCESSES, 1)
        if reason in counts
    ]


def _stack(step: Figures, figure: str, layers: list[Layer], top: float) -> list[Segment]:
    segments, y = [], 100.0
    for layer in layers:
        counts = [step.by_reason.get(reason, 0) for reason in layer.reasons]
        if value := sum(counts) if counts else getattr(step, figure):
            height = max(LEAST_HEIGHT, 100 * value / top)
            y -= height
            segments.append(Segment(layer, value, round(y, 2), round(height, 2)))
    return segments


def _top(figure: str, highest: float) -> float:
    """The end of the axis: a round value whose half is round too."""
    unit = 1
    if figure.startswith("mean_"):
        unit = next((size for size in _TIME_UNITS if highest > 2 * size), 1)
    value = max(highest / unit, 2 if figure == "endings" else 0) or 1
    scale = 10.0 ** math.floor(math.log10(value))
    return unit * scale * next(top for top in (1, 2, 4, 6, 8, 10) if top * scale >= value)


def _label(trend: Trend, step: Figures) -> str:
    day = f"{step.since:%a} {step.since.day} {step.since:%b}"
    return day if trend.step == "day" else f"{day}, {step.since:%H:%M}"


def _ticks(trend: Trend) -> list[tuple[float, str]]:
    count, ticks = len(trend.steps), []
    every = math.ceil(count / MOST_TICKS)
    for index in range(count - 1, -1, -every):
        at = trend.steps[index].since
        label = f"{at.day} {at:%b}" if trend.step == "day" else f"{at:%H:%M}"
        needs_day = trend.step == "hour" and count > 24
        ticks.append((round(100 * (index + 0.5) / count, 2), f"{at:%a} " * needs_day + label))
    return ticks
