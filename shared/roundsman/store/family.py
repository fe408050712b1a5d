"""Brings a run's children back into its log."""

from roundsman.core import delegation
from roundsman.store.journal import Journal
from roundsman.store.store import Store


async def rejoin_children(store: Store, journal: Journal) -> bool:
    """Only once all are over. Return whether they are."""
    run, actions = journal.run, journal.run.delegations
    headers = await store.runs.headers([action.child_id for action in actions])
    if not all(header.is_over for header in headers):
        return False
    children = {each.id: (await Journal.open(store, each.id)).run for each in headers}
    for action in actions:
        journal.extend(delegation.rejoin(run, action, children.get(action.child_id)))
    return True
