"""What would stop a resumed run again at once, and is not in its log: caps, memory and workers."""

from roundsman.core.errors import Rejected
from roundsman.core.limits import Limits
from roundsman.core.rules.handoffs import refusal_while_running
from roundsman.core.rules.holds import MONTHLY_LIMITS
from roundsman.core.rules.resuming import suggested_total
from roundsman.core.views.display import usd
from roundsman.core.views.packet import Packet
from roundsman.core.views.runbook import RAISE_MAXMEMORY, raise_monthly_cap
from roundsman.store.store import Store


async def obstacle(store: Store, packet: Packet, limits: Limits) -> Rejected | None:
    """Why the packet's run cannot be resumed with these limits just now, if it cannot."""
    if "resume" not in packet.options:
        return None
    if packet.limit_hit in MONTHLY_LIMITS:
        return await _monthly_cap(store, packet)
    if packet.limit_hit == "maxmemory":
        return await _memory(store, packet, limits)
    if packet.limit_hit == "still_running":
        return next((refusal_while_running(a) for a in packet.actions if a.may_still_act), None)
    return None


def least_cap(spent_usd: float, packet: Packet) -> float:
    """The lowest shared cap that would pay for the run's next call."""
    return round(spent_usd + (packet.needs or 1e-6), 6)


async def _monthly_cap(store: Store, packet: Packet) -> Rejected | None:
    tenant = await store.tenants.info(packet.tenant)
    cap, least = tenant.monthly_usd, least_cap(tenant.spent_usd, packet)
    if cap is None or cap >= least:
        return None
    needs = f", and the next call needs {usd(packet.needs)}" if packet.needs else ""
    command = raise_monthly_cap(packet.tenant, f"{suggested_total(cap, least):.12g}")
    return Rejected(
        "limit_not_raised",
        f"The tenant has spent {usd(tenant.spent_usd)} of its monthly cap of {usd(cap)}{needs}. "
        f"No limit of the run changes that. Raise the cap first: {command}",
    )


async def _memory(store: Store, packet: Packet, limits: Limits) -> Rejected | None:
    memory = (await store.fleet.take_room(0, 0, measure=True)).memory
    if memory.is_within_share(int(packet.needs or 0), limits.max_payload_bytes, 1):
        return None
    message = f"Redis is {memory.percent}% full, and still has no room for this run's next result."
    return Rejected("limit_not_raised", f"{message} Give it more first: {RAISE_MAXMEMORY}")
