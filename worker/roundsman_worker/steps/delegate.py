"""Starts a run's children, each exactly once, and takes in their endings."""

from contextlib import suppress
from functools import partial

from roundsman.core import delegation
from roundsman.core.errors import Rejected
from roundsman.store.family import rejoin_children
from roundsman_worker.workplace import Round, through_outage


async def children_are_back(round: Round) -> bool:
    run, place = round.run, round.place
    await round.save()  # the intents
    for action in run.delegations:
        # A deploy may have removed the sub-agent. If it had not started by then, it never does.
        if child := place.roster.get(action.tool):
            job = delegation.child_job(run, action, child.manifest, action.arguments["task"])
            start = partial(place.store.runs.submit, job, None, {}, round.lease.token)
            with suppress(Rejected):  # this run is cancelled, or is no longer ours
                await through_outage(start)
    return await through_outage(partial(rejoin_children, place.store, round.journal))
