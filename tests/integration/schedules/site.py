"""A real Redis on a manual clock, with workers that only register and send heartbeats."""

import os
from datetime import UTC, datetime

from roundsman import Agent, Client, Say, Scripted
from roundsman.runtime.settings import Settings
from roundsman.store.redis.clock import SetClock
from roundsman.store.redis.connection import BlockingConnection, run_blocking
from roundsman.store.redis.database import Database
from roundsman.store.redis.durability import DurabilitySettings
from roundsman.store.store import Store
from roundsman_dispatcher.scheduler.cron import fire_due
from roundsman_worker.agents import AgentRegistry
from roundsman_worker.round.heartbeat import Leases

START = datetime(2027, 1, 4, 0, 30, tzinfo=UTC)
FOR_EVER_MS = 10**12
MINUTE, HOUR, DAY = 60, 3600, 86_400


def digest_agent(*schedules, **terms):
    return Agent("digest", model=Scripted([Say("Done.")]), schedules=schedules, **terms)


class Site:
    def __init__(self, server):
        self.clock, prefix = SetClock(round(START.timestamp() * 1000)), os.urandom(4).hex()
        connection = BlockingConnection.to(server.url, DurabilitySettings(prefix))
        self.store = Store(Database(connection, prefix, self.clock))
        self.client = Client(store=self.store)

    def start(self, worker, *schedules, agent=None, queues=(), lease_ms=FOR_EVER_MS):
        agents = AgentRegistry([agent or digest_agent(*schedules)], Settings.load(), queues)
        leases = Leases(worker, lease_ms, agents.queues, agents.manifests)
        run_blocking(leases.register(self.store))
        run_blocking(leases.renew(self.store, 1))
        self.fire_due()
        return leases

    def stop(self, worker):
        run_blocking(self.store.fleet.leave(worker))

    def fire_due(self):
        return run_blocking(fire_due(self.store))

    def pass_time(self, seconds, every=30 * MINUTE):
        """With a dispatcher that looks so often."""
        for _ in range(max(1, seconds // every)):
            self.clock.advance(min(seconds, every) * 1000)
            self.fire_due()

    def outage(self, seconds):
        self.pass_time(seconds, every=seconds)

    def fired(self):
        """The time and the prompt of each run, oldest first."""
        runs = reversed(self.client.runs(limit=1000))
        return [f"{run.tags.get('scheduled_for', '')[11:16]} {run.title}" for run in runs]

    def states(self):
        return {each.id: each.state for each in self.client.schedules()}

    def counted(self):
        counters = run_blocking(self.store.fleet.stats()).counters
        return {key[-1]: n for key, n in counters.items() if key[0] == "schedule_firings" and n}
