"""One seed, from an empty store to a verdict."""

import asyncio
import random
import traceback
from collections import Counter
from dataclasses import dataclass

from roundsman.store.redis.connection import run_blocking
from tests.simulation.agents import FAR, NEW, NEW_FEE, NEW_TOOL, OLD
from tests.simulation.batches import BatchPeople
from tests.simulation.checks import Aftermath, batches, hazards, permits, sharing, starts, waits  # noqa: F401 (they add checks)
from tests.simulation.checks.evidence import Headcount, Oversleepers, Stored
from tests.simulation.cluster import Cluster
from tests.simulation.faults import Storm
from tests.simulation.network import LATEST_ARRIVAL_S
from tests.simulation.provider import Provider
from tests.simulation.scenario import Scenario
from tests.simulation.timeline import history_lines
from tests.simulation.vendor import Vendor
from tests.simulation.world import World

HORIZON_S = 1500


@dataclass(frozen=True)
class Result:
    seed: int
    notes: list[tuple]
    violations: list[tuple[str, str]]
    """The name of a check, and how it failed."""
    tally: dict[str, Counter]

    @property
    def history(self):
        return history_lines(self.notes)


def simulate(connection, seed):
    dice = random.Random(seed)
    scenario, storm = Scenario.draw(dice), Storm(dice)
    terms = {"one_machine": scenario.one_machine, "month_left_s": scenario.month_left_s}
    with Cluster(connection, storm, **terms).running() as cluster:
        timeline, headcount = cluster.timeline, Headcount(cluster)
        world = World(timeline, storm, Vendor(cluster))
        provider, people = Provider(world, storm, scenario.jobs), BatchPeople(cluster, world)
        oversleepers = Oversleepers(cluster, people, scenario.jobs)
        _staff(cluster, scenario, world, provider)

        async def play():
            await people.see_through(scenario)
            storm.stop()
            while not world.is_settled():
                await asyncio.sleep(1)
            await asyncio.sleep(LATEST_ARRIVAL_S)
            await cluster.until_nothing_is_due()

        came_to_rest = timeline.run(play(), HORIZON_S)
        violations = [("nothing_raises", describe(failure)) for failure in timeline.failures]
        if not came_to_rest:
            violations.append(("the_fleet_comes_to_rest", f"still busy after {HORIZON_S} s"))
        stored = run_blocking(Stored.read(cluster.sound_store))
        network = cluster.network
        seen = network.carried, network.outages.lost, stored, headcount.most, oversleepers.names
        after = Aftermath(scenario, world, provider, people, *seen, cluster.workers)
        violations += after.violations()
        notes = [(0, "world", scenario), *timeline.notes]
        return Result(seed, notes, violations, _tally(after, storm))


def _staff(cluster, scenario, world, provider):
    upgrades = []
    for slots in scenario.worker_slots:
        seat = cluster.add_worker(OLD.home, deps=world, provider=provider, slots=slots)
        upgrades.append((seat.deploy, NEW.home))
    for slots in scenario.far_slots:
        upgrades.append((cluster.add_worker(OLD.far, deps=world, slots=slots).deploy, NEW.far))
    for at_s, upgrade in zip(scenario.deploy_at_s, upgrades, strict=False):
        cluster.timeline.outside.call_later(at_s, *upgrade)
    for _ in range(scenario.dispatchers):
        cluster.add_dispatcher()
        cluster.add_packer()


def _tally(after, storm):
    runs = after.stored.runs
    packets = [packet for run in runs for packet in run.packets]
    entries = [entry for run in runs for entry in run.entries]
    kinds = Counter(entry.kind for entry in entries)
    sent = Counter((command.name, command.answer == "fenced") for command in after.commands)
    answers = Counter((c.name, c.answer) for c in after.commands if c.name == "tenants/reserve")
    late_starts = [run for run in runs if (run.header.start_at_ms or 0) > run.timed_entries[0][0]]
    limits_hit = Counter(packet.limit_hit for packet in packets)
    return {
        "work": Counter(
            {
                "runs": len(runs),
                "model calls": after.provider.requests.total(),
                "tool calls": len(after.world.visits),
                "writes landed": sum(visit.landed for visit in after.world.visits),
            }
        ),
        "sharing": Counter(
            {
                "children": sum(run.header.parent_id is not None for run in runs),
                "grandchildren": sum(len(run.replayed.job.ancestors) > 1 for run in runs),
                "children's handoffs": sum(bool(p.parent_id and p.resolution) for p in packets),
                "children cancelled": sum(
                    bool(p.parent_id) and p.reason == "user_cancel" for p in packets
                ),
                "remote calls": sum(
                    FAR in after.workers[v.process].queues for v in after.world.visits
                ),
                "runs in a framework": sum(run.replayed.hosting.turns > 0 for run in runs),
                "messages": kinds["heard"],
                "runs that waited for their start": len(late_starts),
                "cancels before the start": sum(
                    r.header.state == "user_cancel" and not r.logged("started") for r in late_starts
                ),
                "signals taken": kinds["signalled"],
                "waits that timed out": sum(
                    n
                    for (*_, how), n in after.stored.counted("waits_closed").items()
                    if how == "timed_out"
                ),
                "waits for held money": answers["tenants/reserve", "held"],
                "stops at a parent's cap": limits_hit["parent_cost_usd"],
                "stops at a batch's cap": limits_hit["batch_cost_usd"],
                "stops at a tenant's cap": limits_hit["monthly_usd"],
                "waits for a rate limit": sum(
                    command.name == "breakers/rate_limit" and bool(command.answer)
                    for command in after.commands
                ),
            }
        ),
        "hazards": Counter(
            {
                "commits lost by the store": sum(
                    c.name == "runs/commit" for c in after.lost_commands
                ),
                "writes that acted after their time-out": sum(
                    v.outlives_time_out and v.effect != "read" and v.acts_after(0)
                    for v in after.world.visits
                ),
                "waits for an attempt to stop": kinds["attempt_stopped"],
                "stops for a running attempt": limits_hit["still_running"],
                "deploys": int(bool(after.scenario.deploy_at_s)),
                "calls of the new tool": sum(
                    action.tool == NEW_TOOL
                    for run in runs
                    for action in run.replayed.ledger.actions
                ),
                "calls with the new default": sum(v.fee == NEW_FEE for v in after.world.visits),
                "hops to another release": sum(
                    c.name == "runs/commit" and "release" in c.args.get("queue", "")
                    for c in after.commands
                ),
            }
        ),
        "faults": Counter(storm.struck),
        "recoveries": Counter(
            {
                "takeovers": kinds["taken_over"],
                "fenced writes": sent["runs/commit", True],
                "runs put back": sent["schedule/put_back", False],
                "runs left packed": sum(run.header.packed for run in runs),
                "packed runs restored": sent["retention/restore", False],
                "late results": sent["runs/late_result", False],
                "reconciles": kinds["reconciled"],
                "breakers opened": sum(after.stored.counted("breaker_opens").values()),
                "fallback calls": sum(e.kind == "asked" and "small" in e.origin for e in entries),
                "decisions refused": sum(d.outcome == "refused" for d in after.people.decisions),
            }
        ),
        "endings": Counter(packet.reason for packet in packets),
        "resolutions": Counter(entry.resolution for entry in entries if entry.kind == "resolved"),
    }


def describe(failure):
    frames = traceback.extract_tb(failure.__traceback__)
    return f"{failure!r} in {' > '.join(frame.name for frame in frames[-4:])}"


def add_up(tallies):
    totals = {}
    for tally in tallies:
        for heading, counts in tally.items():
            totals.setdefault(heading, Counter()).update(counts)
    return totals
