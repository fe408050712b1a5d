"""One seed of cron schedules: the clocks change, a deploy rolls, an operator acts, faults strike.

Each schedule is there for one promise. Its runs are known by their `data`, which names it.
"""

import asyncio
import math
import random
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from itertools import pairwise

from roundsman import Agent, Call, Rejected, Say, Schedule, Scripted, ToolContext, tool
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman_dispatcher.scheduler.cron import Timekeeper
from roundsman_worker.agents import AgentRegistry
from roundsman_worker.round.context import retry_store
from tests.simulation.checks.evidence import Stored
from tests.simulation.cluster import Cluster
from tests.simulation.faults import LEASE_S, STORM_S, Storm
from tests.simulation.network import LATEST_ARRIVAL_S
from tests.simulation.simulate import HORIZON_S, Result, describe
from tests.simulation.timeline import NEW_MONTH_MS

EVERY_MS = 30_000
FIRING_S = STORM_S + 100
"""How long the schedules fire. By then every fault is over, and so is the deploy."""
CHANGE_AFTER_S = 100
SPRING, AUTUMN = (datetime(2027, *day, 1, tzinfo=UTC) for day in ((3, 28), (10, 31)))
"""When Oslo's clocks go from 02:00 to 03:00, and from 03:00 to 02:00."""
NIGHTLY_AT_S = {SPRING: 0, AUTUMN: -60}
"""The one firing of `0,59 2 * * *` near each change, in seconds from it."""


@tool(effect="idempotent")
async def work(ctx: ToolContext) -> None:
    await asyncio.sleep(40 if ctx.data == "slow" else 1)


def _release(version, only_here):
    def every(label, **terms):
        return Schedule("*/30 * * * * *", f"{label}, {version}", data=label, **terms)

    each_one = {"missed": "all", "overlap": "allow"}
    schedules = [
        every("edited", **each_one),  # it has no name, and its prompt changes
        every(only_here, name=only_here, **each_one),
        every("slow", name="slow"),
        every("operated", name="operated", overlap="allow"),
        Schedule("0,59 2 * * *", "nightly", tz="Europe/Oslo", data="nightly", **each_one),
    ]
    script = Scripted([Call("work"), Say("Done.")])
    agent = Agent("cron", model=script, tools=[work], schedules=schedules)
    return AgentRegistry([agent], Settings.load())


OLD, NEW = _release("old", "removed"), _release("new", "added")


@dataclass
class Operator:
    """Pauses, fires and resumes one schedule, and notes what it was told."""

    cluster: Cluster
    pauses: list[tuple[int, int]] = field(default_factory=list)
    fired: list[str] = field(default_factory=list)

    async def act(self):
        client, timeline, faults = self.cluster.client, self.cluster.timeline, self.cluster.faults
        for turn in range(2):
            await asyncio.sleep(LATEST_ARRIVAL_S + faults.seconds(0, 30))
            await _insist(client.pause_schedule, "cron:operated")
            paused_ms = timeline.now_ms()
            run = await _insist(client.fire_schedule, "cron:operated", idempotency_key=str(turn))
            self.fired.append(run.id)
            await asyncio.sleep(LATEST_ARRIVAL_S + faults.seconds(0, 50))
            self.pauses.append((paused_ms, timeline.now_ms()))
            await _insist(client.resume_schedule, "cron:operated")


async def _insist(request, *args, **terms):
    """A schedule is unknown until a worker has registered it."""
    while True:
        try:
            return await retry_store(partial(request, *args, **terms))
        except Rejected as refusal:
            if refusal.code != "no_such_schedule":
                raise
            await asyncio.sleep(1)


def simulate_schedules(connection, seed):
    dice = random.Random(seed)
    change, storm = dice.choice((SPRING, AUTUMN)), Storm(dice)
    month_left_s = NEW_MONTH_MS / 1000 - change.timestamp() + CHANGE_AFTER_S
    with Cluster(connection, storm, one_machine=False, month_left_s=month_left_s).running() as c:
        timeline, operator, listed = c.timeline, Operator(c), []
        for _ in range(dice.randint(1, 3)):
            seat = c.add_worker(OLD, deps=None, slots=8)
            timeline.outside.call_later(dice.uniform(20, 100), seat.deploy, NEW)
        for _ in range(dice.randint(1, 3)):
            c.supervise("dispatcher", lambda: Timekeeper(c.connect()).run_forever())
        c.add_dispatcher()
        c.add_packer()

        async def play():
            acting = timeline.new_process("client").spawn(operator.act())
            await asyncio.sleep(FIRING_S)
            while not acting.done():
                await asyncio.sleep(1)
            await asyncio.sleep((EVERY_MS * 1.5 - timeline.now_ms() % EVERY_MS) / 1000)
            for schedule in await c.client.schedules():
                listed.append(await c.client.pause_schedule(schedule.id))
            await c.until_nothing_is_due()

        came_to_rest = timeline.run(play(), HORIZON_S)
        violations = [("nothing_raises", describe(failure)) for failure in timeline.failures]
        stored = run_blocking(Stored.read(c.sound_store))
        if came_to_rest:
            after = Aftermath(change, c, operator, listed, stored)
            violations += [(check.__name__, why) for check in CHECKS for why in check(after)]
        else:
            violations.append(("the_fleet_comes_to_rest", f"still busy after {HORIZON_S} s"))
        outcomes = Counter()
        for (*_, outcome), count in stored.counted("schedule_firings").items():
            outcomes[outcome] += count
        tally = {"firings": outcomes, "faults": Counter(storm.struck)}
        return Result(seed, timeline.notes, violations, tally)


@dataclass(frozen=True)
class Aftermath:
    change: datetime
    cluster: Cluster
    operator: Operator
    listed: list
    stored: Stored

    def runs(self, schedule):
        """Those that its firings started, oldest first."""
        found = (run for run in self.stored.runs if run.replayed.job.data == schedule)
        timed = (run for run in found if run.header.id not in self.operator.fired)
        return sorted(timed, key=lambda run: run.header.serial)

    def fired_ms(self, schedule):
        tags = (run.replayed.job.tags for run in self.runs(schedule))
        return [round(datetime.fromisoformat(t["scheduled_for"]).timestamp() * 1000) for t in tags]

    def times_ms(self, name, release):
        """When a release's workers sent such commands."""
        workers = {worker.name for worker, its in self.cluster.workers.items() if its is release}
        sent = (c for c in self.cluster.network.carried if c.sender in workers)
        return [command.at_ms for command in sent if command.name == name]

    def due_ms(self, *releases):
        """Every half minute, from when the first of them was registered to the end."""
        since = min(at for release in releases for at in self.times_ms("fleet/register", release))
        until = round(self.listed[0].paused_at.timestamp() * 1000)
        return list(range((since // EVERY_MS + 1) * EVERY_MS, until, EVERY_MS))


def each_firing_starts_exactly_one_run(after):
    for schedule, due in (("edited", after.due_ms(OLD, NEW)), ("added", after.due_ms(NEW))):
        if (fired := after.fired_ms(schedule)) != due:
            yield f"{schedule} was due at {due}, and fired at {fired}"


def no_firing_is_early_doubled_or_made_up(after):
    for schedule in ("edited", "added", "removed", "slow", "operated"):
        fired = after.fired_ms(schedule)
        if fired != sorted(set(fired) & set(after.due_ms(OLD, NEW))):
            yield f"{schedule} fired at {fired}"
        for run, at_ms in zip(after.runs(schedule), fired, strict=True):
            if run.header.created_ms < at_ms:
                yield f"{run.header.id} began before its time"


def a_fixed_time_fires_once_as_the_clocks_change(after):
    at_ms = round(after.change.timestamp() + NIGHTLY_AT_S[after.change]) * 1000
    due = [at_ms] if after.due_ms(OLD, NEW)[0] <= at_ms else []
    if (fired := after.fired_ms("nightly")) != due:
        yield f"it was due at {due}, and fired at {fired}"


def runs_do_not_overlap_and_each_firing_is_counted(after):
    runs = after.runs("slow")
    for earlier, later in pairwise(runs):
        accepted_ms = _accepted_ms(after, later)
        if not earlier.packets or earlier.packets[0].ended_at.timestamp() * 1000 > accepted_ms + 1:
            yield f"{later.header.id} began before {earlier.header.id} had ended"
    counted = after.stored.counted("schedule_firings")
    started, skipped, missed = (
        counted.get(("cron", "slow", outcome), 0) for outcome in ("started", "skipped", "missed")
    )
    if (started, started + skipped + missed) != (len(runs), len(after.due_ms(OLD, NEW))):
        yield f"{len(runs)} runs, and {started} started, {skipped} skipped and {missed} missed"


def a_pause_holds_and_is_not_made_up_for(after):
    for run, at_ms in zip(after.runs("operated"), after.fired_ms("operated"), strict=True):
        for begin, end in after.operator.pauses:
            if begin < at_ms < end or begin < _accepted_ms(after, run) < end:
                yield f"{run.header.id} began in the pause from {begin} to {end}"
    if after.fired_ms("operated")[-1:] != after.due_ms(OLD, NEW)[-1:]:
        yield "it did not go on after its pause"


def a_removed_schedule_stops(after):
    heard_ms = max(after.times_ms("fleet/heartbeat", OLD), default=-math.inf)
    if any(at_ms > heard_ms + LEASE_S * 1000 for at_ms in after.fired_ms("removed")):
        yield "it fired after its last worker had gone"
    if (names := [each.name for each in after.listed]) != ["1", "2", "added", "operated", "slow"]:
        yield f"{names} are listed"


def every_run_ends(after):
    has_ended = {run.header.id: run.header.at_rest for run in after.stored.runs}
    for id in sorted({*has_ended, *after.operator.fired}):
        if not has_ended.get(id):
            yield f"{id} has no ending"


def _accepted_ms(after, run):
    sent = (c for c in after.cluster.network.carried if c.name == "cron/fire")
    ours = (c for c in sent if c.args.get("run", {}).get("id") == run.header.id)
    return next(c.at_ms for c in ours if "started" in c.answer)


CHECKS = (
    each_firing_starts_exactly_one_run,
    no_firing_is_early_doubled_or_made_up,
    a_fixed_time_fires_once_as_the_clocks_change,
    runs_do_not_overlap_and_each_firing_is_counted,
    a_pause_holds_and_is_not_made_up_for,
    a_removed_schedule_stops,
    every_run_ends,
)
