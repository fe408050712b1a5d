"""The store's scripts on a real server, with a set clock."""

import os

import pytest

from roundsman import Agent, Client, Say, Scripted
from roundsman.store.redis.clock import SetClock
from roundsman.store.redis.connection import BlockingConnection, run_blocking
from roundsman.store.redis.database import Database
from roundsman.store.runs.journal import Journal, read_run
from roundsman.store.store import Store
from roundsman_dispatcher.scheduler.tick import DispatcherContext, tick
from roundsman_worker.agents import LoadedAgent

LEASE_MS = 6000
GRACE_MS = 3_600_000


class Bench:
    """Plays the parts of client, dispatcher and worker by hand."""

    def __init__(self, url):
        self.clock = SetClock()
        self.db = Database(BlockingConnection.to(url), f"test-{os.urandom(4).hex()}", self.clock)
        self.store = Store(self.db)
        self.client = Client(store=self.store)
        run_blocking(
            self.store.fleet.register(
                [LoadedAgent(Agent("a", model=Scripted([Say("hi")]))).manifest]
            )
        )

    def submit(self, **terms):
        return self.client.submit("a", "go", **terms)

    def beat(self, *leases, slots=10, worker="w1", queue="default", release=None):
        held = {lease.token: lease.id for lease in leases}
        terms = {"lease_ms": LEASE_MS, "queues": [queue], "agents": ["a"], "slots": slots}
        return run_blocking(
            self.store.fleet.heartbeat(worker, leases=held, release=release, **terms)
        )

    def tick(self, after_ms=0, **terms):
        self.clock.advance(after_ms)
        sent = []
        run_blocking(tick(DispatcherContext(self.store, sent.append, GRACE_MS), **terms))
        return sent

    def lease(self, message, worker="w1"):
        run_id, version, _ = message
        return run_blocking(self.store.schedule.lease(run_id, version, worker, LEASE_MS)).header

    def journal(self, lease):
        return Journal(
            self.store, run_blocking(read_run(self.store, lease.id)), lease.token, LEASE_MS
        )

    def leased(self, **terms):
        self.submit(**terms)
        self.beat()
        return self.lease(*self.tick())

    def send_everything_twice(self):
        call = self.db.connection.call

        async def twice(*command):
            await call(*command)
            return await call(*command)

        self.db.connection.call = self.db.connection.call_durably = twice


def ticking(bench, for_ms):
    """As a dispatcher does, on a store that answers. Return what it sent."""
    return [m for _ in range(for_ms // 500) for m in bench.tick(500, next_within_ms=1000)]


@pytest.fixture
def bench(server):
    bench = Bench(server.url)
    yield bench
    bench.client.close()
