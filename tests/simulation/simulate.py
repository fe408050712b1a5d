"""One seed, from an empty store to a verdict."""

import asyncio
import random
import traceback
from collections import Counter
from dataclasses import dataclass

from roundsman.store.connection import finish
from tests.simulation.agents import ROSTER
from tests.simulation.checks import Aftermath
from tests.simulation.cluster import Cluster
from tests.simulation.evidence import Stored
from tests.simulation.faults import Storm
from tests.simulation.network import LATEST_ARRIVAL_S
from tests.simulation.people import People
from tests.simulation.provider import Provider
from tests.simulation.scenario import Scenario
from tests.simulation.world import World

HORIZON_S = 1500


@dataclass(frozen=True)
class Result:
    seed: int
    history: list[str]
    violations: list[tuple[str, str]]
    """The name of a check, and how it failed."""
    tally: dict[str, Counter]


def simulate(connection, seed):
    dice = random.Random(seed)
    scenario, storm = Scenario.draw(dice), Storm(dice)
    with Cluster(connection, storm, one_machine=scenario.one_machine).running() as cluster:
        timeline = cluster.timeline
        world = World(timeline, storm)
        provider, people = Provider(world, storm, scenario.jobs), People(cluster, world)
        for slots in scenario.worker_slots:
            cluster.add_worker(ROSTER, deps=world, provider=provider, slots=slots)
        for _ in range(scenario.dispatchers):
            cluster.add_dispatcher()

        async def play():
            await people.see_through(scenario.jobs)
            storm.stop()
            while not world.is_settled():
                await asyncio.sleep(1)
            await asyncio.sleep(LATEST_ARRIVAL_S)
            await cluster.until_nothing_is_due()

        came_to_rest = timeline.run(play(), HORIZON_S)
        violations = [("nothing_raises", _describe(failure)) for failure in timeline.failures]
        if not came_to_rest:
            violations.append(("the_fleet_comes_to_rest", f"still busy after {HORIZON_S} s"))
        stored = finish(Stored.read(cluster.sound_store))
        after = Aftermath(scenario.jobs, world, provider, people, cluster.network.carried, stored)
        violations += after.violations()
        return Result(seed, [str(scenario), *timeline.history], violations, _tally(after, storm))


def _tally(after, storm):
    runs = after.stored.runs
    packets = [packet for run in runs for packet in run.packets]
    entries = [entry for run in runs for entry in run.entries]
    kinds = Counter(entry.kind for entry in entries)
    sent = Counter((command.name, command.answer == "fenced") for command in after.commands)
    return {
        "work": Counter(
            {
                "runs": len(runs),
                "model calls": after.provider.requests.total(),
                "tool calls": len(after.world.visits),
                "writes landed": sum(visit.landed for visit in after.world.visits),
            }
        ),
        "faults": Counter(storm.struck),
        "recoveries": Counter(
            {
                "takeovers": kinds["taken_over"],
                "fenced writes": sent["commit", True],
                "runs put back": sent["put_back", False],
                "late results": sent["late", False],
                "reconciles": kinds["reconciled"],
                "breakers opened": sum(after.stored.counted("breaker_opens").values()),
                "fallback calls": sum(e.kind == "asked" and "small" in e.origin for e in entries),
                "decisions refused": sum(d.outcome == "refused" for d in after.people.decisions),
            }
        ),
        "endings": Counter(packet.reason for packet in packets),
        "resolutions": Counter(entry.resolution for entry in entries if entry.kind == "resolved"),
    }


def _describe(failure):
    frames = traceback.extract_tb(failure.__traceback__)
    return f"{failure!r} in {' > '.join(frame.name for frame in frames[-4:])}"


def add_up(tallies):
    totals = {}
    for tally in tallies:
        for heading, counts in tally.items():
            totals.setdefault(heading, Counter()).update(counts)
    return totals
