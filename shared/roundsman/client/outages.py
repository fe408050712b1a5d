"""Sees a request through a spell in which the store is unavailable."""

import math
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from roundsman.core.errors import StoreUnavailable
from roundsman.store.store import Store

T = TypeVar("T")

MAX_OUTAGE_S = 60
PAUSE_S = 0.25


async def through_outages(
    store: Store, request: Callable[[], Awaitable[T]], deadline: float = math.inf
) -> T:
    """The request must be safe to repeat. `deadline` is on the monotonic clock."""
    deadline = min(deadline, time.monotonic() + MAX_OUTAGE_S)
    while True:
        try:
            return await request()
        except StoreUnavailable:
            if time.monotonic() >= deadline:
                raise
            await store.pause(PAUSE_S)
