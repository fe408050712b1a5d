"""Starts a run's children, each exactly once, and takes in their endings."""

from contextlib import suppress
from functools import partial

from roundsman.core import delegation
from roundsman.core.errors import Rejected
from roundsman.core.ledger import ActionState
from roundsman.store.family import rejoin_children
from roundsman_worker.workplace import Round, through_outage


async def children_are_back(round: Round) -> bool:
    store, actions = round.place.store, round.run.delegations
    headers = await through_outage(lambda: store.runs.headers([a.child_id for a in actions]))
    started = {header.id for header in headers}
    if unstarted := [action for action in actions if action.child_id not in started]:
        await round.save()  # the intents
        for action in unstarted:
            await _start(round, action)
    return await through_outage(partial(rejoin_children, store, round.journal))


async def _start(round: Round, action: ActionState) -> None:
    place = round.place
    # A deploy may have removed the sub-agent. If it had not started by then, it never does.
    if child := place.roster.get(action.tool):
        job = delegation.child_job(round.run, action, child.manifest, action.arguments["task"])
        start = partial(place.store.runs.submit, job, None, {}, round.lease.token)
        with suppress(Rejected):  # this run is cancelled, or is no longer ours
            await through_outage(start)
