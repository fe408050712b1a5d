"""The summary of a handoff that lists show. Its size is bounded, whatever the run holds."""

from datetime import datetime

from roundsman.core.log.states import BATCH_LIMITS, Reason, Resolution
from roundsman.core.values import FORMAT, Data, digest, one_line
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

    @classmethod
    def of(cls, packet: Packet, source: str | None = None) -> "HandoffSummary":
        """Summarize a packet. `source` is what failed, as the run's ending names it."""
        derived = {
            "title": _title(packet),
            "spend_usd": packet.spend.usd,
            "group": digest([packet.reason, _shared_cause(packet, source) or packet.id]),
        }
        same = {name: getattr(packet, name) for name in cls.model_fields if name not in derived}
        return cls.model_validate(same | derived)


def _title(packet: Packet) -> str:
    if packet.limit_hit in BATCH_LIMITS:
        return f"A batch of {packet.agent} is out of money"
    return one_line(packet.prompt, TITLE_CHARS)


def _shared_cause(packet: Packet, source: str | None) -> list[str] | None:
    """What the handoffs of one outage have in common, or None if this one stands alone."""
    if any(action.status == "unknown" for action in packet.actions):
        return None
    match packet.reason:
        case "circuit_breaker" | "timed_out":
            return [packet.versions.model]
        case "fatal_error" if source:
            return [packet.versions.model, source]
        case "effect_unknown" | "budget_exhausted" if packet.limit_hit in ("restored", "maxmemory"):
            return [packet.limit_hit]
        case "tool_exhausted" if source:
            return [source]
        case "budget_exhausted" if packet.limit_hit == "monthly_usd":
            return [packet.tenant]
    return None
