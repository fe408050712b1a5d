"""A handoff in brief: what a list shows, at a size that no prompt or result can swell."""

import re
from datetime import datetime

from roundsman.core.log.states import Reason, Resolution
from roundsman.core.values import FORMAT, Data, digest, one_line
from roundsman.core.views.packet import Packet

TITLE_CHARS = 160

_PARTICULARS = re.compile(r"\S*\d\S*")


class HandoffSummary(Data):
    format: int = FORMAT
    id: str
    """The packet's."""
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
    """Shared by handoffs that one cause explains."""

    @classmethod
    def of(cls, packet: Packet) -> "HandoffSummary":
        derived = {
            "title": one_line(packet.prompt, TITLE_CHARS),
            "spend_usd": packet.spend.usd,
            "group": digest([packet.reason, _shared_cause(packet) or packet.id]),
        }
        same = {name: getattr(packet, name) for name in cls.model_fields if name not in derived}
        return cls.model_validate(same | derived)


def _shared_cause(packet: Packet) -> list[str] | None:
    """What an outage has in common across its runs. Other handoffs need a look of their own."""
    if any(action.status == "unknown" for action in packet.actions):
        return None
    failing = packet.errors[-1].partition(":")[0] if packet.errors else ""
    match packet.reason:
        case "circuit_breaker" | "timed_out":
            return [packet.versions.model]
        case "fatal_error":
            return [packet.versions.model, _PARTICULARS.sub("", packet.detail)]
        case "effect_unknown" | "budget_exhausted" if packet.limit_hit in ("restored", "maxmemory"):
            return [packet.limit_hit]
        case "tool_exhausted":
            return [failing]
        case "budget_exhausted" if packet.limit_hit == "monthly_usd":
            return [packet.tenant]
    return None
