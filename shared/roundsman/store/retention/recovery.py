"""Holds the runs of a store that was restored from a backup, so that none redoes its work."""

from dataclasses import dataclass, field

from roundsman.core import log
from roundsman.core.errors import Rejected
from roundsman.core.rules import endings
from roundsman.store.journal import Fenced, Journal, rejoin_children
from roundsman.store.runs import PAGE
from roundsman.store.store import Store

MAX_RACES = 20


@dataclass
class Recovered:
    held: list[str] = field(default_factory=list)
    """Runs that were live. Each now has a handoff, or waits for a sub-agent that has one."""
    marked: list[str] = field(default_factory=list)
    """Runs that had ended but may go on. Their packets now tell of the restore."""


async def hold_restored_runs(store: Store) -> Recovered:
    """From here on, each write of these runs needs approval. It is safe to do this twice."""
    if workers := (await store.fleet.stats()).workers:
        message = f"Stop every worker first. {workers[0].worker} has a live heartbeat."
        raise Rejected("workers_live", message)
    recovered = Recovered()
    for run_id in dict.fromkeys([*await store.schedule.due_runs(), *await _in_handoffs(store)]):
        was_live = await hold_run(store, run_id)
        (recovered.held if was_live else recovered.marked).append(run_id)
    return recovered


async def _in_handoffs(store: Store) -> list[str]:
    found: list[str] = []
    cursor = None
    while True:
        page = await store.lists.handoffs(cursor=cursor, limit=PAGE)
        found += [card.run_id for card in page.items]
        if (cursor := page.next_cursor) is None:
            return found


async def hold_run(store: Store, run_id: str) -> bool:
    """Return whether the run was live."""
    for _ in range(MAX_RACES):
        await store.schedule.revoke(run_id)
        journal = await Journal.open(store, run_id)
        run, was_live = journal.run, journal.run.ending is None
        if run.restored and not was_live:
            return False
        journal.add(log.Restored())
        if was_live and (not run.delegations or await rejoin_children(store, journal)):
            # A message that was left unread would reopen the run at once.
            journal.extend((await store.runs.inbox(run_id, len(run.messages))).before_cancel)
            journal.extend(endings.end(run, endings.RESTORED, store.clock.now_ms()))
        try:
            await journal.commit("ended" if run.ending else "waiting")
        except Fenced:
            continue  # a dispatcher was first
        return was_live
    raise Rejected("conflict", f"Run {run_id} keeps changing: stop the workers, and try again.")
