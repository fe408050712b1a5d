"""While a deploy rolls, a worker leaves a run to a release of the app that suits it better."""

from roundsman.core.manifest import HOST_QUEUE, Build
from roundsman.core.state.run import Run
from roundsman_worker.round.context import Round, retry_store
from roundsman_worker.round.validate import Hop

SUITS = (0, False, 0)


async def better_release(round: Round) -> Hop | None:
    """Only a strictly better one, so that two releases never pass a run back and forth."""
    agent, worker = round.served.agent, round.worker
    mine = _misfit(round, worker.leases.release.agents[agent.name])
    if mine == SUITS:
        return None
    queue = round.lease.header.queue
    queue = agent.queue if queue.startswith(HOST_QUEUE) else queue
    if queue not in worker.leases.queues:  # it came here by this release's own queue
        return None
    better = []
    for release, slots in await retry_store(worker.store.fleet.releases):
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


TAKEOVERS_TO_SUSPECT = 2
TAKEOVERS_TO_ISOLATE = 3
SUSPECTS_AT_ONCE = 16


def must_run_alone(run: Run) -> bool:
    return run.streaks.takeovers >= TAKEOVERS_TO_ISOLATE


class Quarantine:
    """The suspects that are running on one worker."""

    def __init__(self) -> None:
        self._places: dict[str, int] = {}

    def enter(self, run: Run, token: str) -> bool:
        """Whether the run may go on now. A run that is no suspect always may."""
        if run.streaks.takeovers < TAKEOVERS_TO_SUSPECT:
            return True
        places = SUSPECTS_AT_ONCE if must_run_alone(run) else 1
        if sum(self._places.values()) + places > SUSPECTS_AT_ONCE:
            return False
        self._places[token] = places
        return True

    def leave(self, token: str) -> None:
        self._places.pop(token, None)
