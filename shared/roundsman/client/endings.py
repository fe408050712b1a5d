"""An ending, as the lists behind a trend's counts show it."""

from datetime import datetime
from typing import Self

from roundsman.client.reading import RunInfo
from roundsman.core.values import Data, as_datetime
from roundsman.store.trends.endings import ListedEnding


class EndingInfo(Data):
    """One ending of a run or, if it has a `resolution`, the closing of that ending's handoff."""

    at: datetime
    agent: str
    reason: str
    seconds: float
    """The time that the run had used or, with a `resolution`, for which the handoff was open."""
    resolution: str | None
    packet_id: str | None
    run: RunInfo | None
    """The run as it is now. This and `packet_id` are None once it has been erased."""

    @classmethod
    def of(cls, listed: ListedEnding) -> Self:
        run = listed.run
        return cls(
            at=as_datetime(listed.at_ms),
            agent=listed.agent,
            reason=listed.reason,
            seconds=listed.ms / 1000,
            resolution=listed.resolution,
            packet_id=f"{run.id}-p{listed.number}" if run else None,
            run=RunInfo.of(run) if run else None,
        )
