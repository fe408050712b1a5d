"""Why a sound decision is refused: someone else was first, or the run could not go on yet.

What a run's own log rules out is in core/rules. The obstacles here are outside the run.
"""

from roundsman.core.errors import Rejected
from roundsman.core.limits import Limits
from roundsman.core.log import Record
from roundsman.core.rules.handoffs import Decision, digest_of, refusal_while_running
from roundsman.core.rules.holds import MONTHLY_LIMITS
from roundsman.core.rules.resuming import suggested_total
from roundsman.core.views.display import timestamp, usd
from roundsman.core.views.history import HistoryItem, decisions_about, history
from roundsman.core.views.packet import Packet
from roundsman.core.views.runbook import RAISE_MAXMEMORY, raise_monthly_cap
from roundsman.store.formats import parse
from roundsman.store.store import Store

MAX_DECISIONS_TOLD = 3


class Repeated(Rejected):
    """The same person has already made this very decision, as with a double click."""


async def read_history(store: Store, run_id: str) -> list[HistoryItem]:
    items = store.runs.records(run_id, outline=True)
    records = [parse(Record, item.text) async for item in items]
    return history(records) if records else []


async def lost_race(store: Store, packet: Packet, decision: Decision | None) -> Rejected | None:
    """The refusal of a decision, or of a claim, if an earlier decision left it nothing to do."""
    made = list(decisions_about(await read_history(store, packet.run_id), packet.id))
    is_closed = any(entry.closes_handoff for _, entry in made)
    action_id, digest = getattr(decision, "action_id", None), decision and digest_of(decision)
    code = "handoff_closed" if is_closed else "no_such_action"
    for item, entry in made:
        if digest and entry.digest == digest:
            return Repeated(code, f"You have already done this. {_told(item)}")
    same_call = [item for item, entry in made if action_id and entry.action_id == action_id]
    if not is_closed:
        return (
            Rejected(code, f"That is already decided. {_told(same_call[0])}") if same_call else None
        )
    told = same_call or [item for item, _ in made[-MAX_DECISIONS_TOLD:]]
    return Rejected(code, " ".join([f"Packet {packet.id} has no open handoff.", *map(_told, told)]))


def _told(item: HistoryItem) -> str:
    return f"{item.sentence} at {timestamp(item.at)}."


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
