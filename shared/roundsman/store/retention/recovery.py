"""Holds the runs of a store that was restored from a backup, so that none redoes its work."""

from dataclasses import dataclass, field
from functools import partial

from roundsman.core import log
from roundsman.core.errors import Rejected
from roundsman.core.rules import endings
from roundsman.store.lists import every_item
from roundsman.store.runs.journal import MAX_RACES, Fenced, Journal
from roundsman.store.store import Store


@dataclass
class Recovered:
    held: list[str] = field(default_factory=list)
    """Runs that were live. Each now has a handoff, or waits for a sub-agent that has one."""
    marked: list[str] = field(default_factory=list)
    """Runs that had ended but may go on. Their packets now tell of the restore."""


async def hold_restored_runs(store: Store) -> Recovered:
    """Stop every live run, so that each of its writes needs approval. It is safe to repeat."""
    if workers := (await store.fleet.stats()).workers:
        message = f"Stop every worker first. {workers[0].worker} has a live heartbeat."
        raise Rejected("workers_live", message)
    await store.cron.skip_to_now()
    recovered = Recovered()
    in_handoffs = [summary.run_id async for summary in every_item(store.lists.handoffs)]
    ids = dict.fromkeys([*await store.schedule.due_runs(), *in_handoffs])
    for run_id, was_live in zip(ids, await store.each(partial(hold_run, store), ids), strict=True):
        (recovered.held if was_live else recovered.marked).append(run_id)
    return recovered


async def hold_run(store: Store, run_id: str) -> bool:
    """Hold one run, and return whether it was live."""
    for _ in range(MAX_RACES):
        await store.schedule.revoke(run_id)
        await store.runs.cold.restore(run_id)
        journal = await Journal.open(store, run_id)
        run, was_live = journal.run, journal.run.ending is None
        if run.ledger.restored and not was_live:
            return False
        journal.add(log.Restored())
        if was_live and (not run.ledger.delegations or await journal.join_children()):
            # A message that was left unread would reopen the run at once.
            journal.extend((await journal.read_inbox()).messages)
            journal.extend(endings.end(run, endings.RESTORED, store.clock.now_ms()))
        try:
            await journal.commit("ended" if run.ending else "waiting")
        except Fenced:
            continue  # a dispatcher was first
        return was_live
    raise Rejected("conflict", f"Run {run_id} keeps changing: stop the workers, and try again.")
