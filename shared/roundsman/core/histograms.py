"""Durations as counters, so that the store can add them up for the whole fleet."""

from bisect import bisect_left
from typing import Literal

from roundsman.core.counters import Series

Histogram = Literal["queue_wait", "round", "first_token"]

BOUNDS_MS = (5, 25, 100, 250, 500, 1000, 2500, 5000, 10_000, 30_000, 60_000, 300_000, 1_800_000)
_BUCKETS = (*map(str, BOUNDS_MS), "inf")


def observed(histogram: Histogram, label: str, ms: int) -> tuple[tuple[Series, int], ...]:
    """Buckets are stored by their own bound and are not cumulative, so one write counts one."""
    bucket = _BUCKETS[bisect_left(BOUNDS_MS, ms)]
    return ((f"{histogram}_bucket", label, bucket), 1), ((f"{histogram}_ms", label), max(0, ms))
