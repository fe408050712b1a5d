"""A run in brief, as lists show it."""

from datetime import datetime

from roundsman.core.money import in_usd
from roundsman.core.values import Data, as_datetime
from roundsman.store.header import RunHeader


class RunInfo(Data):
    id: str
    parent_id: str | None
    agent: str
    tenant: str
    title: str
    """The start of the prompt."""
    queue: str
    state: str
    """`ready`, `deciding`, `executing`, `waiting`, or the reason for which it ended."""
    version: int
    rounds: int
    spend_usd: float
    created_at: datetime
    packet_id: str | None
    handoff_open: bool
    archived: bool
    stopping_by: str | None = None
    """Who has cancelled it, until it has stopped."""

    @classmethod
    def of(cls, header: RunHeader) -> "RunInfo":
        return cls(
            **header.model_dump(include=set(cls.model_fields)),
            parent_id=header.parent_id,
            spend_usd=in_usd(header.spent_micros + header.spent_below_micros),
            created_at=as_datetime(header.created_ms),
            handoff_open=header.handoff,
            stopping_by=header.cancelled_by,
        )
