"""A calm simulated fleet for tests in which runs overlap: a real Redis, and virtual time."""

import asyncio
from contextlib import contextmanager

from roundsman import Agent, Call, Client, Limits, Say, Scripted, ToolContext, tool
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman_worker.agents import AgentRegistry
from tests.simulation.checks.evidence import Stored
from tests.simulation.cluster import Cluster
from tests.simulation.faults import Calm
from tests.simulation.server import own_server
from tests.simulation.timeline import DAY_S, here

PATIENCE_S = 3000
DONE = Say("Done.")


class Stage:
    """`client` reads at any time. What writes goes through `do`, so that the fleet hears of it."""

    def __init__(self, cluster):
        self.cluster, self.client = cluster, Client(store=cluster.sound_store)
        cluster.add_dispatcher()

    @property
    def now_s(self):
        return self.cluster.timeline.elapsed_ms / 1000

    def serve(self, *agents, queues=(), workers=1, slots=8, provider=None):
        roster = AgentRegistry(agents, Settings.load(), queues)
        for _ in range(workers):
            self.cluster.add_worker(roster, deps=None, provider=provider, slots=slots)
        self.pass_time(0.001)

    def do(self, work):
        timeline, results = self.cluster.timeline, []

        async def keep():
            results.append(await work)

        assert timeline.run(keep(), self.now_s + PATIENCE_S), "it never came to pass"
        if not results:
            timeline.run(asyncio.sleep(0), self.now_s + 1)  # lets the failure be noted
        if timeline.failures:
            raise timeline.failures.pop()
        return results[0]

    def pass_time(self, seconds):
        self.do(asyncio.sleep(seconds))

    def until(self, condition, every_s=0.5):
        async def poll():
            while not (found := condition()):
                await asyncio.sleep(every_s)
            return found

        return self.do(poll())

    def submit(self, agent, prompt="Go.", **terms):
        return self.client.run(self.do(self.cluster.client.submit(agent.name, prompt, **terms)).id)

    def wait(self, run):
        return self.until(run.packet)

    def run(self, agent, **terms):
        self.serve(agent)
        return self.wait(self.submit(agent, **terms))

    def cancel(self, run_id):
        return self.do(self.cluster.client.run(run_id).cancel())

    def send(self, run_id, text):
        self.do(self.cluster.client.run(run_id).send(text))

    def resolve(self, packet, resolution, **details):
        self.do(self.cluster.client.resolve(packet.id, resolution, by="on-call", **details))

    def cap(self, tenant="default", **caps):
        self.do(self.cluster.connect().tenants.set(tenant, **caps))

    def tenant(self, name="default"):
        return run_blocking(self.cluster.sound_store.tenants.info(name))

    def packets(self, agent):
        """The current one of each of its runs, oldest run first."""
        runs = self.client.runs(agent=agent.name, limit=10_000)
        return [self.client.run(run.id).packet() for run in reversed(runs)]

    def wind_down(self):
        """Whatever the test did, nothing may be left held, running or queued once its runs end."""
        for run in self.client.runs(state="live", limit=10_000):
            self.client.run(run.id).cancel()
        for packet in self.client.handoffs():
            self.client.run(packet.run_id).cancel()
        self.do(self.cluster.until_nothing_is_due())
        stored = run_blocking(Stored.read(self.cluster.sound_store, with_runs=False))
        assert (stored.still_counted(), any(stored.scheduled.values())) == ({}, False)


@contextmanager
def open_stage(month_left_s=DAY_S, wind_down=True):
    with own_server() as connection:
        cluster = Cluster(connection, Calm(), one_machine=True, month_left_s=month_left_s)
        with cluster.running():
            stage = Stage(cluster)
            yield stage
            if wind_down:
                stage.wind_down()


def agent(name, steps, *tools, **terms):
    """Limits are given by their own names. A list of steps is followed by an answer."""
    limits = {limit: terms.pop(limit) for limit in Limits.model_fields if limit in terms}
    script = Scripted(steps if callable(steps) else [*steps, DONE])
    return Agent(name, model=script, tools=list(tools), limits=Limits(**limits), **terms)


def chore(effect="idempotent", name="work", **rules):
    """A tool that takes `seconds`. `begun` has each attempt's context, `times` when it began."""

    @tool(effect=effect, name=name, timeout_s=rules.pop("timeout_s", 1000), **rules)
    async def work(ctx: ToolContext, seconds: float = 0, n: int = 0):
        work.begun.append(ctx)
        work.times.append(here().time())
        work.workers.append(getattr(here(), "name", None))
        await asyncio.sleep(seconds)
        return n

    work.begun, work.times, work.workers = [], [], []
    return work


def working(*seconds, name="work"):
    """A step for each."""
    return [Call(name, seconds=each, n=n) for n, each in enumerate(seconds)]


def tasks(child, count):
    """One step, which hands out that many tasks."""
    return [Call(child.name, task=f"Task {n}.") for n in range(count)]
