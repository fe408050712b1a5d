import asyncio
import os
from contextlib import contextmanager

import pytest
from anyio.from_thread import start_blocking_portal

from roundsman import Agent, Client, Say, Scripted
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman.store.store import Store
from roundsman_dispatcher.delivery.relay import OutboxRelay
from roundsman_dispatcher.scheduler.tick import DispatcherContext, tick
from roundsman_worker.agents import LoadedAgent
from tests.integration.delivery.receiver import SECRET, Receiver
from tests.support.processes import until


class Outbox:
    """An outbox on a real server. It needs no worker, for its packets are those of cancels."""

    def __init__(self, server):
        self.settings = Settings(redis_url=server.url, prefix=f"test-{os.urandom(4).hex()}")
        self.store = Store.open(self.settings, blocking=True)
        self.client = Client(store=self.store)

    def subscribe(self, *sinks):
        agent = Agent("a", model=Scripted([Say("hi")]), on_end=sinks)
        run_blocking(self.store.fleet.register([LoadedAgent(agent).manifest]))

    def post(self, count=1):
        runs = [self.client.submit("a", "Größe ✓") for _ in range(count)]
        for run in runs:
            run.cancel()
        run_blocking(tick(DispatcherContext(self.store, print, agent_grace_ms=3_600_000)))
        return [run.wait(timeout=5) for run in runs]

    def health(self, sink):
        return next(s for s in run_blocking(self.store.fleet.stats()).sinks if s.id == sink.id)

    def error_of(self, sink):
        return until(lambda: self.health(sink).error, "a failure")

    def await_empty(self, sink):
        until(lambda: not self.health(sink).waiting, "an empty outbox", seconds=20)

    @contextmanager
    def relaying(self):
        stop = asyncio.Event()

        async def work():
            store = Store.open(self.settings)
            task = asyncio.create_task(OutboxRelay(store, self.settings).run_forever())
            await stop.wait()
            assert task.cancel(), "the relay had stopped"
            await asyncio.wait([task])
            await store.close()

        with start_blocking_portal() as portal:
            working = portal.start_task_soon(work)
            try:
                yield
            finally:
                portal.call(stop.set)
                working.result()


@pytest.fixture
def outbox(server, monkeypatch):
    monkeypatch.setenv("HOOK_SECRET", SECRET)
    outbox = Outbox(server)
    yield outbox
    outbox.client.close()


@pytest.fixture
def receiver():
    with Receiver() as receiver:
        yield receiver
