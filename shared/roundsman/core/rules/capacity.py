"""Room in Redis for what calls return. No one run may take the room that submits need."""

from typing import NamedTuple

from roundsman.core.log import Stop

WATERMARK_PERCENT = 80
"""Submits stop here. The rest is for accepted runs to finish in."""
LARGE_RUN_PERCENT = 5


class StoreMemory(NamedTuple):
    """The store's memory, in bytes."""

    used: int = 0
    limit: int = 0
    """`maxmemory`, or 0 if there is none."""
    held: int = 0
    """What is held for the results of the writes in flight."""

    @property
    def percent(self) -> int:
        return 100 * self.used // self.limit if self.limit else 0

    def is_below_watermark(self, more: int = 0) -> bool:
        return not self.limit or 100 * (self.used + more) <= WATERMARK_PERCENT * self.limit

    def has_space(self, more: int) -> bool:
        return not self.limit or self.used + self.held + more <= self.limit

    def is_within_share(self, run_bytes: int, result_bytes: int, results: int) -> bool:
        """A large run must leave as much free below the watermark as it takes itself."""
        more = result_bytes * results
        if self.limit and result_bytes > self.limit:
            return False
        is_small = 100 * (run_bytes + more - result_bytes) <= LARGE_RUN_PERCENT * self.limit
        return is_small or self.is_below_watermark(more + run_bytes + more)


def no_room(memory: StoreMemory, tool: str, run_bytes: int) -> Stop:
    detail = (
        f"Redis has no room for this run's next result, from {tool}. It is {memory.percent}% full, "
        f"and the run takes {run_bytes / 1e6:.1f} MB of its {memory.limit / 1e6:.1f} MB."
    )
    return Stop(reason="budget_exhausted", detail=detail, limit_hit="maxmemory")
