"""A trend's figures in words, for the commands and the console alike."""

from roundsman.core.views.display import duration, usd
from roundsman.core.views.trend import Rise

FIGURES = {
    "endings": "Endings",
    "failures": "Failures",
    "usd": "Spend",
    "mean_seconds": "Mean duration",
    "resolved": "Handoffs resolved",
    "mean_seconds_to_resolve": "Mean time to resolve",
}


def time_taken(seconds: float) -> str:
    """Like `duration`, but a short time keeps its fraction."""
    return f"{seconds:.2g} s" if seconds < 10 else duration(seconds)


def spell(figure: str, value: float | None) -> str:
    """A value of one of `FIGURES`, or the count of a reason."""
    if value is None:
        return "none"
    if figure == "usd":
        return usd(value, rounded=value >= 0.0001)
    return time_taken(value) if figure.startswith("mean_") else f"{value:,.0f}"


def change(current: float | None, before: float | None) -> str:
    """As in `up 40%`. It is empty if there is nothing to compare."""
    if current is None or before is None or not (current or before):
        return ""
    if not before:
        return "new"
    if current >= 3 * before:
        return f"up {current / before:,.0f}-fold"
    percent = round(100 * (current - before) / before)
    return f"{'up' if percent > 0 else 'down'} {abs(percent)}%" if percent else "level"


def rise_in_words(rise: Rise) -> str:
    before, current = spell(rise.figure, rise.before), spell(rise.figure, rise.current)
    return f"{FIGURES.get(rise.figure, rise.figure)} rose from {before} to {current}."
