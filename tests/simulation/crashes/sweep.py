"""Plays one case again and again, killing the sender before or after each write in turn."""

import asyncio
import copy
from collections import Counter
from dataclasses import dataclass, replace
from itertools import pairwise

from roundsman import Agent, Scripted
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman_kit.northstar import northstar
from roundsman_kit.northstar.world import Library
from roundsman_worker.agents import AgentRegistry
from tests.simulation.agents import FAR
from tests.simulation.checks.evidence import Stored, micros
from tests.simulation.cluster import Cluster
from tests.simulation.crashes.forecast import Crash, Outcome
from tests.simulation.faults import Calm
from tests.simulation.network import is_write
from tests.simulation.people import LOOK_AGAIN_S, ending_bell, submit
from tests.simulation.provider import Provider
from tests.simulation.timeline import here, history_lines, nap
from tests.simulation.world import World

HORIZON_S = 300


class OneCrash(Calm):
    def __init__(self, case, at_point):
        super().__init__(*case.faults)
        self.points = []
        self.crash = None
        self.carried = []
        self._case, self._at_point = case, at_point

    async def hazard(self, side, command=None):
        if command is None or not is_write(command.name):
            return
        process = here()
        if self._case.first_worker_drains and (process.name, command.name) == (
            "worker-1",
            "schedule/lease",
        ):
            process.on_sigterm()
        self.points.append((process.role, command.name, side))
        if len(self.points) - 1 == self._at_point:
            self.crash = self._locate(process, side, command)
            process.timeline.note(f"FAULT crashes {side} {command.name}")
            await process.crash()

    def _locate(self, process, side, command):
        commits = [c for c in self.carried if c.name == "runs/commit"]
        jobs = [c.args["run"] for c in self.carried if c.name == "runs/submit"]
        submits = {job["key"]["key"] if job["key"] else job["id"] for job in jobs}
        own = [c for c in self.carried if c.sender == process.name]
        on_lease = [
            c
            for c in own
            if c.name in ("schedule/lease", "runs/commit", "schedule/put_back") and c.args
        ]
        return Crash(
            process.role,
            records=len(submits) + len(commits),
            held_micros=commits[-1].args["state"]["held"] if commits else 0,
            leased=bool(on_lease) and _leaves_it_leased(on_lease[-1]),
            straight_after_a_record=(side, command.name) == ("after", "runs/commit"),
        )


def _polls(commands):
    """How often a run waited for a lost attempt to time out. Jitter decides, not a forecast."""
    return sum(
        asked.name == "runs/still_running" and then.args.get("place") == "waiting"
        for asked, then in pairwise(commands)
    )


def _leaves_it_leased(command):
    return command.grants or command.args.get("place") == "leased"


@dataclass(frozen=True)
class Trial:
    points: list[tuple[str, str, str]]
    """Who could have crashed, at which write, and on which side of it."""
    crash: Crash | None
    outcome: Outcome
    history: str


class Sweep:
    def __init__(self, connection, case):
        self._connection, self._case = connection, case
        self._attempts, self._scripted_turns = [], []
        agent, queues = self._watched(case.agent), ["default", *[FAR] * case.goes_far]
        self._registries = [AgentRegistry([agent], Settings.load(), [queue]) for queue in queues]

    def play(self, crash_at=None):
        case, faults = self._case, OneCrash(self._case, crash_at)
        self._attempts, self._scripted_turns, self._seen_through = [], [], False
        with Cluster(self._connection, faults, one_machine=case.one_machine).running() as cluster:
            timeline, faults.carried = cluster.timeline, cluster.network.carried
            world = World(timeline, faults)
            provider = Provider(world, faults, [case.job] if case.job else [])
            deps = Library() if case.agent is northstar else world
            for registry in self._registries:
                cluster.add_worker(registry, deps=deps, provider=provider)
            cluster.add_dispatcher()
            cluster.supervise("client", lambda: self._backend(cluster))

            async def until_over():
                while not (self._seen_through and world.is_settled()):
                    await asyncio.sleep(0.7)
                await cluster.until_nothing_is_due()

            came_to_rest = timeline.run(until_over(), HORIZON_S)
            history = "\n".join(history_lines(timeline.notes))
            assert came_to_rest and not timeline.failures, (timeline.failures, history)
            stored, polls = run_blocking(Stored.read(cluster.sound_store)), _polls(faults.carried)
            outcome = self._outcome(stored, provider, polls, history)
            return Trial(faults.points, faults.crash, outcome, history)

    async def _backend(self, cluster):
        """It keeps nothing, so after a crash it starts again from the top."""
        case, client = self._case, cluster.client
        if case.caps:
            await cluster.connect().tenants.set("*", **case.caps)
        run = await submit(client, case.agent.name, case.prompt, data=case.data, limits=case.limits)
        bell = ending_bell(cluster)
        while not self._seen_through:
            packet = await run.packet()
            if packet and case.follow_up:
                await run.send(case.follow_up, idempotency_key="once")
                packet = await run.packet()
            if packet is None and case.job and case.job.tree[1:]:
                packet = next(iter(await client.handoffs()), None)
            if packet and "approve" not in packet.options:
                self._seen_through = True
            elif packet and case.on_review == "approve":
                await client.resolve(packet.id, "approve", by="on-call")
            elif packet and case.on_review == "cancel":
                await run.cancel()
            else:
                await nap(bell, LOOK_AGAIN_S)

    def _outcome(self, stored, provider, polls, history):
        (run,) = (run for run in stored.runs if not run.header.parent_id)
        packets = sum(len(each.packets) for each in stored.runs)
        done = sum(event.type == "done" for event in run.events)
        assert done == sum(stored.counted("runs_ended").values()) == packets, history
        assert not any(stored.scheduled.values()) and not run.replayed.budget.held_micros, history
        assert not stored.still_counted(), history
        return Outcome(
            reason=run.packets[-1].reason,
            version=sum(each.header.version for each in stored.runs) - polls,
            packets=packets,
            spend_micros=micros(run.packets[-1].spend.usd),
            model_calls=len(self._scripted_turns) + provider.requests.total(),
            tool_calls=Counter(tool for tool, _ in self._attempts),
            keys=len({key for _, key in self._attempts}),
        )

    def _watched(self, agent):
        tools = [
            self._watched(each) if isinstance(each, Agent) else self._watched_tool(each)
            for each in agent.tools
        ]
        if isinstance(agent.model, Scripted):
            agent = replace(agent, model=self._watched_script(agent.model.steps))
        return replace(agent, tools=tools)

    def _watched_tool(self, tool):
        async def watched(ctx, **arguments):
            self._attempts.append((tool.name, ctx.idempotency_key))
            return await tool.function(ctx, **arguments)

        twin = copy.copy(tool)
        twin.function = watched
        return twin

    def _watched_script(self, steps):
        def watched(run):
            self._scripted_turns.append(run.rounds)
            return steps(run) if callable(steps) else steps[run.rounds]

        return Scripted(watched)
