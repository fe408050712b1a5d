"""What a run has done since one of its packets was written."""

from dataclasses import dataclass

from roundsman.core.values import cut
from roundsman.core.views.packet import BRIEF_BYTES, Packet
from roundsman.core.views.run_view import Action
from roundsman.store.header import RunHeader
from roundsman.store.runs.journal import Journal
from roundsman.store.store import Store


@dataclass(frozen=True)
class Since:
    header: RunHeader
    actions: list[Action]
    """Every call of the run, as it stands now."""
    changed: list[Action]
    """Those that were not finished when the packet was written."""


async def read_since(store: Store, packet: Packet) -> Since | None:
    """None while the packet still says how the run stands."""
    header = await store.runs.header(packet.run_id)
    if not packet.final or (header.place == "ended" and header.packet_id == packet.id):
        return None
    run = (await Journal.open(store, packet.run_id)).run
    if left := list(run.ledger.left_running.values()):  # the log hears late that one has ended
        running = await store.runs.still_running(run.id, [Action.of(a, None) for a in left])
        for action in left:
            action.running_on = action.running_on if action.id in running else None
    actions = [Action.of(action, cut(action.result, BRIEF_BYTES)) for action in run.ledger.actions]
    then = {(a.id, a.status, a.attempts) for a in packet.actions if a.status != "planned"}
    return Since(header, actions, [a for a in actions if (a.id, a.status, a.attempts) not in then])
