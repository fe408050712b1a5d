"""While a deploy rolls, a worker leaves a run to a release of the app that suits it better."""

from roundsman.core.manifest import HOST_QUEUE, Build
from roundsman_worker.steps.pauses import Hop
from roundsman_worker.workplace import Round, through_outage

SUITS = (0, False, 0)


async def better_release(round: Round) -> Hop | None:
    """Only a strictly better one, so that two releases never pass a run back and forth."""
    agent, place = round.served.agent, round.place
    mine = _misfit(round, place.leases.release.agents[agent.name])
    if mine == SUITS:
        return None
    queue = round.lease.header.queue
    queue = agent.queue if queue.startswith(HOST_QUEUE) else queue
    if queue not in place.leases.queues:  # it came here by this release's own queue
        return None
    better = []
    for release, slots in await through_outage(place.store.fleet.releases):
        if (build := release.agents.get(agent.name)) and queue in release.serves:
            misfit = _misfit(round, build)
            # A worker that takes no rounds just now is worth waiting for only to avoid a denial.
            if misfit < mine and (slots or misfit[0] < mine[0]):
                better.append((misfit, not slots, release.queue))
    return Hop(min(better)[-1]) if better else None


def _misfit(round: Round, build: Build) -> tuple[int, bool, int]:
    """How much of what the run needs a build lacks. The worst comes first."""
    run, own = round.run, round.served.manifest.versions.tools
    calls = run.open_actions
    # Listed tools and the recall tool are in no build, and are here if their servers are.
    lacked = sum(
        action.tool not in build.tools and (action.tool in own or action.tool not in round.tools)
        for action in calls
    )
    lacked += sum(server not in build.tool_servers for server in run.listings) if calls else 0
    judged_by_another = bool(calls and run.step and run.step.judged_by not in (None, build.version))
    if build.version == run.versions.agent or round.served.tools_only:
        return lacked, judged_by_another, 0
    return lacked, judged_by_another, len(run.versions.tools.keys() - build.tools)
