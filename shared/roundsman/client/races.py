"""Tells whoever comes second to a handoff who decided what."""

from roundsman.core.errors import Rejected
from roundsman.core.log import Record
from roundsman.core.rules.handoffs import Decision, digest_of
from roundsman.core.views.display import timestamp
from roundsman.core.views.history import HistoryItem, decisions_about, history
from roundsman.core.views.packet import Packet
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
