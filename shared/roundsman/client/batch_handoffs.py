"""A batch that is out of money stops as the handoff of one of its runs.

A decision on that handoff is about the whole batch: `max_cost_usd` is the batch's cap, and closing
it cancels the batch.
"""

from roundsman.client.refusals import least_cap
from roundsman.core.errors import Rejected
from roundsman.core.limits import Limits
from roundsman.core.log.states import BATCH_LIMITS
from roundsman.core.money import cap_in_micros
from roundsman.core.rules.handoffs import Close, Decision, Resume, checked_name
from roundsman.core.values import Json
from roundsman.core.views.display import number
from roundsman.core.views.packet import Packet
from roundsman.store.batches import BatchProgress
from roundsman.store.store import Store


def checked_cap(max_cost_usd: object) -> float:
    return Limits().changed({"max_cost_usd": max_cost_usd}).max_cost_usd


def check_raised(batch: BatchProgress, cap_usd: float) -> None:
    if cap_in_micros(cap_usd) <= cap_in_micros(batch.max_cost_usd):
        message = f"Raise the batch's max_cost_usd above {batch.max_cost_usd:g}."
        raise Rejected("limit_not_raised", message)


async def split_decision(store: Store, packet: Packet, decision: Decision) -> tuple[Decision, Json]:
    """The part of a decision that is for the run, and the part that its commit gives the batch."""
    if packet.final or packet.limit_hit not in BATCH_LIMITS:
        return decision, None
    if (batch_id := (await store.runs.header(packet.run_id)).batch_id) is None:
        return decision, None  # it was imported, without its batch
    if isinstance(decision, Close):
        return decision, {"cancel": checked_name(decision.by)}
    if not isinstance(decision, Resume):
        return decision, None

    batch, limits = await store.batches.progress(batch_id), dict(decision.limits)
    cap_usd = checked_cap(limits.pop("max_cost_usd", batch.max_cost_usd))
    must_rise = packet.limit_hit == "batch_cost_usd" and batch.packet_id == packet.id
    if must_rise or cap_usd < batch.max_cost_usd:
        check_raised(batch, cap_usd)
    if must_rise and cap_usd < (least := least_cap(batch.spend_usd, packet)):
        message = f"Raise the batch's max_cost_usd to at least {number(least)}, for its next call."
        raise Rejected("limit_not_raised", message)
    note = f"{decision.note or ''} (The batch's cap is USD {cap_usd:g}.)".strip()
    for_run = decision.model_copy(update={"limits": limits, "note": note})
    return for_run, {"cap": cap_in_micros(cap_usd)}
