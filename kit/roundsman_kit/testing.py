"""`TestFleet`: the real round, tick and Lua inside a test, on fakeredis and a manual clock."""

import asyncio
import dataclasses
import tempfile
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any, Self, Unpack

import fakeredis
from anyio.from_thread import start_blocking_portal

from roundsman import (
    Agent,
    AsyncClient,
    BatchHandle,
    BatchProgress,
    Client,
    Model,
    Packet,
    Scripted,
)
from roundsman.authoring.tasks import RUN_IN_PROCESS
from roundsman.client import RunHandle
from roundsman.client.jobs import JobOptions
from roundsman.core.moments import Moment, checked_moment
from roundsman.core.values import Json
from roundsman.runtime.settings import Settings
from roundsman.store.redis.clock import SetClock
from roundsman.store.redis.connection import BlockingConnection, run_blocking
from roundsman.store.redis.database import Database
from roundsman.store.schedule import RoundMessage
from roundsman.store.store import Store
from roundsman_dispatcher.scheduler.cron import fire_due
from roundsman_dispatcher.scheduler.tick import DispatcherContext, tick
from roundsman_worker.agents import AgentRegistry
from roundsman_worker.models.providers import Providers
from roundsman_worker.round.context import WorkerContext
from roundsman_worker.round.heartbeat import Leases
from roundsman_worker.round.loop import run_round

SLOTS = 64
FOR_EVER_MS = 10**13
LATE_WRITE_S = 2


class TestFleet:
    """Runs an agent with no server and no waiting: the clock skips ahead to each timer.

    `model` replaces all of the agent's models, and `deps` replaces its lifespan. The clock
    starts at `now`, or else at the real time.
    """

    __test__ = False  # tells pytest that this is not a test class

    def __init__(
        self,
        agent: Agent,
        *,
        model: str | Model | Scripted | None = None,
        deps: Any = None,
        now: Moment | None = None,
    ) -> None:
        if model is not None:
            agent = dataclasses.replace(
                agent, model=model, models=dict.fromkeys(agent.models, model), fallback=()
            )
        home = tempfile.TemporaryDirectory(prefix="roundsman-")
        agents = AgentRegistry([agent], Settings.load(home=home.name), ["*"])
        self._agent = agent.name
        self._clock = SetClock(None if now is None else checked_moment(now, "now"))
        self._has_schedules = any(manifest.schedules for manifest in agents.manifests)
        redis = redis_in_memory()
        self._store = self._open_store(BlockingConnection(redis))
        self._messages: deque[RoundMessage] = deque()
        self._dispatcher = DispatcherContext(
            self._store, self._messages.append, agent_grace_ms=FOR_EVER_MS
        )
        self._driving = False
        self._given_up: set[asyncio.Task[Any]] = set()
        self.client = Client(store=self._store)
        """A client, for all else that a backend does: events, traces, handoffs, cancel."""
        driving = _DrivingConnection(redis, weakref.WeakMethod(self.advance))
        self.async_client = AsyncClient(store=self._open_store(driving))
        """A client for async routes. While it waits, the fleet works, and its clock runs."""

        leases = Leases("test-fleet", FOR_EVER_MS, agents.queues, agents.manifests)
        scrubber, providers = agents.scrubber, Providers()
        self._worker = WorkerContext(
            self._store, agents, providers, leases, scrubber, self._messages.append
        )
        run_blocking(leases.renew(self._store, SLOTS))

        with ExitStack() as stack:
            stack.enter_context(home)
            self._portal = stack.enter_context(start_blocking_portal())
            stack.callback(self._portal.call, providers.close)
            loop_thread = self._portal.call(threading.get_ident)
            for loaded in agents.values():
                running = loaded.running(self._store, scrubber, deps)
                stack.enter_context(self._portal.wrap_async_context_manager(running))
            self._close = weakref.finalize(self, _close, stack.pop_all(), loop_thread)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stop the fleet, and exit the agent's lifespan."""
        self._close()

    def run(self, prompt: str, **options: Unpack[JobOptions]) -> Packet:
        """Submit a job, and return its first ending."""
        return self.wait(self.client.submit(self._agent, prompt, **options).id)

    def resolve(
        self, packet: Packet | str, resolution: str, *, by: str = "test", **details: Json
    ) -> Packet:
        """Resolve a handoff as `Client.resolve` does, and return the ending that follows."""
        packet_id = packet if isinstance(packet, str) else packet.id
        run_id = self.client.resolve(packet_id, resolution, by=by, **details).run_id
        return self.wait(self._lineage(run_id)[-1])

    def send(self, packet: Packet, text: str) -> Packet:
        """Send a message to a packet's run, and return the ending that follows."""
        run = self.client.run(packet.run_id)
        run.packet()  # the sender has seen the ending, so it may reopen a cancelled run
        run.send(text)
        return self.wait(packet.run_id)

    def start(self, prompt: str, **options: Unpack[JobOptions]) -> RunHandle:
        """Submit a job, and run it as far as it goes with no time passing, such as to a wait."""
        run = self.client.submit(self._agent, prompt, **options)
        self.advance(0)
        return run

    def wait(self, run_id: str) -> Packet:
        """Run until there is an ending, or a sub-agent's handoff blocks the run.

        Return its packet.
        """
        handle = self.client.run(run_id)
        while True:
            next_due_ms = self._work()
            if packet := handle.packet() or self._handoff_below(run_id):
                return packet
            self._skip_to(next_due_ms)

    def run_batch(self, jobs: Iterable[Mapping[str, Any]], **terms: Any) -> BatchHandle:
        """Submit a batch as `Client.submit_batch` does, and run until it is at rest."""
        batch = self.client.submit_batch(self._agent, jobs, **terms)
        self.wait_batch(batch.id)
        return batch

    def wait_batch(self, batch_id: str) -> BatchProgress:
        """Run until none of a batch's runs can go on unaided."""
        while True:
            next_due_ms = self._work()
            if (progress := self.client.batch(batch_id).progress()).at_rest:
                return progress
            self._skip_to(next_due_ms)

    def advance(self, seconds: float) -> None:
        """Move the clock, stopping at each wait's end and each firing. A tool may call it too."""
        until_ms = self._clock.now_ms() + round(seconds * 1000)
        while not self._driving and self._clock.now_ms() < until_ms and self._has_timers():
            next_ms = min(self._work() or until_ms, until_ms)
            self._clock.advance(max(0, next_ms - self._clock.now_ms()))
        self._clock.advance(max(0, until_ms - self._clock.now_ms()))
        if not self._driving:
            self._work()

    def _skip_to(self, next_due_ms: int | None) -> None:
        assert next_due_ms is not None, "nothing is due, so what is awaited needs a person"
        self._portal.call(self._await_late_writes)
        self._clock.advance(max(0, next_due_ms - self._clock.now_ms()))

    def _has_timers(self) -> bool:
        """Whether anything is set for a time. A retry's pause is not, and may be jumped over."""
        return self._has_schedules or any(
            run.waits or run.start_at for run in self.client.runs(state="live", limit=10**9)
        )

    def _lineage(self, run_id: str) -> list[str]:
        """The ids of the run, its parent, and so on up to the root."""
        return [run_id, *run_blocking(self._store.runs.header(run_id)).ancestors.split()]

    def _handoff_below(self, run_id: str) -> Packet | None:
        holding = (p for p in self.client.handoffs() if p.parent_id and p.reason != "user_cancel")
        return next((p for p in holding if run_id in self._lineage(p.run_id)), None)

    def _open_store(self, connection: BlockingConnection) -> Store:
        return Store(Database(connection, "roundsman", self._clock, real_server=False))

    def _work(self) -> int | None:
        self._driving = True
        try:
            return self._portal.call(self._until_idle)
        finally:
            self._driving = False

    async def _until_idle(self) -> int | None:
        """Tick and run rounds until nothing is ready. Return when the next timer is due."""
        RUN_IN_PROCESS.set(True)
        while True:
            fires_ms = await fire_due(self._store) if self._has_schedules else None
            next_due_ms = await tick(self._dispatcher)
            if not self._messages:
                return min(filter(None, (next_due_ms, fires_ms)), default=None)
            while self._messages:
                run_id, version, _ = self._messages.popleft()
                await run_round(self._worker, run_id, version)
            await asyncio.sleep(0)  # lets a result that came late be stored

    async def _await_late_writes(self) -> None:
        """Wait briefly for tools that still run in threads, whose time the clock cannot skip."""
        if late := self._worker.tasks - self._given_up:
            await asyncio.wait(late, timeout=LATE_WRITE_S)
            self._given_up |= late


def redis_in_memory() -> fakeredis.FakeRedis:
    """An empty Redis that only this process can reach."""
    return fakeredis.FakeRedis(
        server=fakeredis.FakeServer(),
        protocol=2,
        decode_responses=True,
        encoding_errors="surrogateescape",
    )


class _DrivingConnection(BlockingConnection):
    """Runs the fleet while a client waits, since a test cannot do so in the midst of a request."""

    def __init__(
        self, redis: fakeredis.FakeRedis, advance: weakref.WeakMethod[Callable[[float], None]]
    ) -> None:
        super().__init__(redis)
        self._advance = advance  # weak, so that a fleet that is dropped still closes at once
        self._turn = threading.Lock()

    async def wait(self, *command: str | float) -> Any:
        await asyncio.to_thread(self._drive, 0)
        began = time.monotonic()
        reply = await asyncio.to_thread(lambda: run_blocking(self.call(*command)))
        if not reply:
            await asyncio.to_thread(self._drive, time.monotonic() - began)
        return reply

    async def pause(self, seconds: float) -> None:
        await asyncio.sleep(seconds)
        await asyncio.to_thread(self._drive, seconds)

    def _drive(self, seconds: float) -> None:
        """Advance the fleet, unless another waiter is doing so."""
        if (advance := self._advance()) and self._turn.acquire(blocking=False):
            try:
                advance(seconds)
            finally:
                self._turn.release()


def _close(stack: ExitStack, loop_thread: int) -> None:
    # The garbage collector may call this on the very thread that has to be stopped.
    if threading.get_ident() == loop_thread:
        threading.Thread(target=stack.close).start()
    else:
        stack.close()
