"""The summary of a handoff that lists show. Its size is bounded, whatever the run holds."""

from datetime import datetime

from roundsman.core.log.states import BATCH_LIMITS, Reason, Resolution
from roundsman.core.values import FORMAT, Data, digest, one_line
from roundsman.core.views.causes import cause_of
from roundsman.core.views.packet import Packet

TITLE_CHARS = 160


class HandoffSummary(Data):
    """One open handoff, as a list shows it."""

    format: int = FORMAT
    id: str
    """The id of its packet."""
    run_id: str
    agent: str
    tenant: str
    title: str
    reason: Reason
    detail: str
    spend_usd: float
    ended_at: datetime
    expires_at: datetime | None
    options: list[Resolution]
    claimed_by: str | None
    group: str
    """An id that handoffs with the same cause share."""
    cause: str | None = None
    """That cause in words, unless the handoff stands alone."""
    model: str | None = None

    @classmethod
    def of(cls, packet: Packet, source: str | None = None) -> "HandoffSummary":
        """Summarize a packet. `source` is what failed, as the run's ending names it."""
        cause = cause_of(packet, source)
        derived = {
            "title": _title(packet),
            "spend_usd": packet.spend.usd,
            "group": digest([packet.reason, cause.key if cause else packet.id]),
            "cause": cause.text if cause else None,
            "model": packet.versions.model,
        }
        same = {name: getattr(packet, name) for name in cls.model_fields if name not in derived}
        return cls.model_validate(same | derived)


def _title(packet: Packet) -> str:
    if packet.limit_hit in BATCH_LIMITS:
        return f"A batch of {packet.agent} is out of money"
    return one_line(packet.prompt, TITLE_CHARS)
