"""Starts a run's children, each exactly once, and takes in their endings."""

from contextlib import suppress
from functools import partial

from roundsman.core.errors import Rejected
from roundsman.core.rules import sub_agents
from roundsman.core.state.ledger import ActionState
from roundsman.store.journal import rejoin_children
from roundsman_worker.round.context import Round, retry_store


async def children_are_back(round: Round) -> bool:
    store, actions = round.worker.store, round.run.delegations
    headers = await retry_store(lambda: store.runs.headers([a.child_id for a in actions]))
    started = {header.id for header in headers}
    if unstarted := [action for action in actions if action.child_id not in started]:
        await round.save()  # the intents
        for action in unstarted:
            await _start(round, action)
    return await retry_store(partial(rejoin_children, store, round.journal))


async def _start(round: Round, action: ActionState) -> None:
    worker = round.worker
    # A deploy may have removed the sub-agent. If it had not started by then, it never does.
    if child := worker.roster.get(action.tool):
        job = sub_agents.child_job(round.run, action, child.manifest, action.arguments["task"])
        start = partial(worker.store.runs.submit, job, None, {}, round.lease.token)
        with suppress(Rejected):  # this run is cancelled, or is no longer ours
            await retry_store(start)
