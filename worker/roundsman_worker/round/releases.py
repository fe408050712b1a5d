"""While a deploy rolls, a worker leaves a run to a release of the app that suits it better."""

from typing import NamedTuple

from roundsman.core.manifest import HOST_QUEUE, Build
from roundsman_worker.round.context import Halt, Round, retry_store


class Misfit(NamedTuple):
    """How badly a build suits a run. The worst kind comes first, so that these can be compared."""

    tools_lacked_now: int = 0
    validated_by_another: bool = False
    tools_lacked_later: int = 0


async def leave_to_better_release(round: Round) -> None:
    """Halt if a live release is strictly better, so that no two pass a run back and forth."""
    agent, leases = round.agent, round.worker.leases
    mine = _misfit(round, leases.release.agents[agent.name])
    queue = round.lease.header.queue
    queue = agent.queue if queue.startswith(HOST_QUEUE) else queue
    # If this worker does not serve the queue, the run came by this release's own queue.
    if mine == Misfit() or queue not in leases.queues:
        return
    better = []
    for release, slots in await retry_store(round.store.fleet.releases):
        if (build := release.agents.get(agent.name)) and queue in release.serves:
            misfit = _misfit(round, build)
            # A worker that takes no rounds just now is worth waiting for only to avoid a denial.
            if misfit < mine and (slots or misfit.tools_lacked_now < mine.tools_lacked_now):
                better.append((misfit, not slots, release.queue))
    if better:
        raise Halt(queue=min(better)[-1])


def _misfit(round: Round, build: Build) -> Misfit:
    run, own_tools = round.run, round.agent.manifest.versions.tools
    lacked, by_another = 0, False
    if calls := run.ledger.open:
        # MCP tools and the recall tool are in no build, and are here if their servers are.
        built = [a.tool for a in calls if a.tool in own_tools or a.tool not in round.tools]
        lacked = sum(tool not in build.tools for tool in built)
        lacked += sum(server not in build.tool_servers for server in run.conversation.listings)
        by_another = run.conversation.turns[-1].validated_by not in (None, build.version)
    if build.version == run.versions.agent or round.agent.tools_only:
        return Misfit(lacked, by_another)
    return Misfit(lacked, by_another, len(run.versions.tools.keys() - build.tools))
