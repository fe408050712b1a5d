"""Runs a worker: its event loop, lease heartbeat, health checks and drain."""

import asyncio
import socket
import threading
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from enum import StrEnum
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from anyio.from_thread import start_blocking_portal

from roundsman.core.errors import StoreUnavailable
from roundsman.runtime.logs import get_logger
from roundsman.runtime.messages import Sender
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman.store.store import Store
from roundsman_worker.agents import AgentRegistry
from roundsman_worker.loops.keeping import KeptLoops
from roundsman_worker.models.providers import Providers
from roundsman_worker.process import open_files
from roundsman_worker.process.identity import new_worker_name
from roundsman_worker.process.lifetime import Lifetime
from roundsman_worker.process.open_files import with_reserve
from roundsman_worker.process.watchdog import Watchdog
from roundsman_worker.round.context import STORE_RETRY_S, WorkerContext
from roundsman_worker.round.heartbeat import Leases
from roundsman_worker.sealing import Sealer
from roundsman_worker.snapshots import Snapshots
from roundsman_worker.tools.threads import Threads

Task = Callable[[], Coroutine[Any, Any, None]]

NEVER = -float("inf")
PULSE_S = 1
SILENCE_S = 4
MONITOR_EVERY_S = 0.2
RECOVERY_S = 5
"""How long a worker that is clogged, or has leaked its open files, has to recover."""
EXIT_GRACE_S = 5
"""The time after a drain for lifespans to close and for the interpreter to exit."""
RENEWALS_PER_LEASE = 4
MAX_RENEWAL_INTERVAL_S = 1.5

logger = get_logger(__name__)


class Shortage(StrEnum):
    """What a worker lacks to take another round, in the words of its health probe."""

    THREADS = "clogged by calls that are past their time-out"
    FILES = "out of open files"


class Service:
    """All of a worker except Celery, which passes it each round through `submit`."""

    worker: WorkerContext
    _loop: asyncio.AbstractEventLoop
    _threads: Threads

    def __init__(
        self,
        settings: Settings,
        agents: AgentRegistry,
        lifetime: Lifetime,
        *,
        slots: int,
        threads: int,
        stop_consuming: Callable[[], None],
    ) -> None:
        self._settings = settings
        self._agents = agents
        self._lifetime = lifetime
        self._slots, self._thread_limit = slots, threads
        self._stop_consuming = stop_consuming
        self._leases = Leases(new_worker_name(), settings.lease_ms, agents.queues, agents.manifests)
        self.own_queue = self._leases.queue
        self._interval_s = min(settings.lease_s / RENEWALS_PER_LEASE, MAX_RENEWAL_INTERVAL_S)
        self._watchdog = Watchdog(settings, self._leases.worker, self._interval_s)
        self.shortage: Shortage | None = None
        self._consumer_seen = self._loop_seen = self._store_seen = NEVER
        self._submitted: deque[Task] = deque()
        self._stopped, self._renewing = threading.Event(), threading.Lock()
        self._heartbeat = threading.Thread(target=self._renew, name="roundsman-leases", daemon=True)

    @contextmanager
    def running(self) -> Iterator[None]:
        with start_blocking_portal() as portal, portal.wrap_async_context_manager(self._open()):
            threading.Thread(target=self._monitor, name="roundsman-monitor", daemon=True).start()
            try:
                yield
            finally:
                with self._renewing:  # a renewal after the worker has left would list it again
                    self._stopped.set()

    def health_problem(self) -> str | None:
        """Why this worker cannot take a round now, if it cannot."""
        if problem := self._local_problem():
            return problem
        has_store = time.monotonic() - self._store_seen <= self._settings.lease_s
        return None if has_store else "cannot reach the store"

    def _local_problem(self) -> str | None:
        now = time.monotonic()
        if self.worker.draining:
            return "draining"
        if self.shortage:
            return self.shortage.value
        if now - self._consumer_seen > SILENCE_S:
            return "not consuming from the broker"
        if now - self._loop_seen > SILENCE_S:
            return "the event loop is blocked"
        return None

    def keeps_up(self) -> bool:
        """Whether to take messages. One missed pulse is a no, well before a message is resent."""
        return not self.shortage and time.monotonic() - self._loop_seen < 2 * PULSE_S

    def note_disconnected(self) -> None:
        self._consumer_seen = NEVER

    def note_consuming(self) -> None:
        self._consumer_seen = time.monotonic()
        if self._heartbeat.ident is None:
            self._heartbeat.start()
            self._watchdog.pulse()
            logger.info(
                "worker ready",
                agents=",".join(self.worker.agents),
                slots=self._slots,
                threads=self._thread_limit,
                watchdog=self._watchdog.pid,
            )

    def submit(self, task: Task) -> None:
        self._submitted.append(task)
        if len(self._submitted) == 1:  # waking the loop takes a system call, so a batch shares one
            self._loop.call_soon_threadsafe(self._start_submitted)

    def _start_submitted(self) -> None:
        while self._submitted:
            self.worker.spawn(self._submitted.popleft()())

    def begin_drain(self) -> None:
        if self.worker.draining:
            return
        self.worker.draining = True
        # In case the consumer's thread is stuck, and never calls `drain`.
        self._lifetime.end_within(self._settings.drain_s + 2 * EXIT_GRACE_S, code=1)
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._threads.drain)
        self._stop_consuming()

    def drain(self) -> None:
        """Let calls in flight finish and be stored. Their runs go on at other workers."""
        self.begin_drain()
        deadline = time.monotonic() + self._settings.drain_s
        logger.info("draining", rounds=len(self._leases.held))
        while True:
            time.sleep(0.05)
            if not self.worker.tasks or time.monotonic() >= deadline:
                break
        if self.worker.tasks:
            # Cancelling a tool could leave its work half done, and look like its own failure.
            logger.warning("drain ran out of time", rounds=len(self._leases.held))
            self._lifetime.end(1)
        self._lifetime.end_within(EXIT_GRACE_S, code=0)

    @asynccontextmanager
    async def _open(self) -> AsyncIterator[None]:
        self._loop = asyncio.get_running_loop()
        self._threads = Threads(self._loop, self._thread_limit)
        self._pulse()
        async with AsyncExitStack() as stack:
            store, providers = Store.open(self._settings), Providers()
            stack.push_async_callback(store.close)
            stack.push_async_callback(providers.close)
            await store.server.check()
            agents, scrubber = self._agents, self._agents.scrubber
            for agent in agents.values():
                for model in [] if agent.tools_only else agent.models:
                    providers.prepare(model)
                await stack.enter_async_context(agent.running(store, scrubber))
            sender = Sender(self._settings)
            stack.callback(sender.close)
            models = open_files.ProviderWithReserve(providers)
            self.worker = WorkerContext(store, agents, models, self._leases, scrubber, sender.send)
            self.worker.loops = KeptLoops(self._settings.kept_loops_mb)
            self.worker.snapshots = Snapshots.of(self._settings)
            self.worker.sealer = await Sealer.joining(store, self._settings)
            await self._leases.register(store)
            yield
            with suppress(StoreUnavailable):
                await store.fleet.leave(self._leases.worker)

    def _pulse(self) -> None:
        self._loop_seen = time.monotonic()
        if self._heartbeat.ident:  # until then, a lifespan may block for as long as it needs
            self._watchdog.pulse()
        self._loop.call_later(PULSE_S, self._pulse)

    def _renew(self) -> None:
        """Renew leases, in a thread of its own, so that a tool which blocks loses no lease."""
        store, renew_at = Store.open(self._settings, blocking=True), 0.0
        while not self._stopped.is_set():
            now = time.monotonic()
            try:
                if now >= renew_at:
                    slots = 0 if self._local_problem() else self._slots
                    with self._renewing:
                        if not self._stopped.is_set():
                            run_blocking(self._leases.renew(store, slots))
                    self._store_seen = now
                    renew_at = now + self._interval_s
                if run_blocking(store.fleet.await_cancel(self._leases.worker, renew_at - now)):
                    renew_at = 0  # the renewal says which run was cancelled
            except Exception as error:
                if self._store_seen != NEVER:
                    logger.warning("heartbeat failed", error=str(error))
                self._store_seen, renew_at = NEVER, 0
                time.sleep(STORE_RETRY_S)

    def _monitor(self) -> None:
        """Watch for faults that only a restart can fix, and enforce the deadline for exiting."""
        healthy_at = time.monotonic()
        while True:
            time.sleep(MONITOR_EVERY_S)
            self._lifetime.end_if_late()
            has_crashed = not self._loop.is_running() and not self._stopped.is_set()
            if has_crashed or self._watchdog.has_killed:
                logger.error("the event loop has stopped, so this worker exits")
                self._lifetime.end(1)
            self.shortage = self._find_shortage()
            # Open files may be in good use for as long as a round is in flight.
            if not self.shortage or (self.shortage is Shortage.FILES and self._leases.held):
                healthy_at = time.monotonic()
            if self._watchdog.is_gone:
                self._replace("its watchdog has died")
            elif self.shortage and time.monotonic() - healthy_at > RECOVERY_S:
                self._replace(self.shortage.value)

    def _find_shortage(self) -> Shortage | None:
        if self._threads.are_clogged:
            return Shortage.THREADS
        return Shortage.FILES if open_files.are_exhausted() else None

    def _replace(self, why: str) -> None:
        if not self.worker.draining:
            logger.error("replacing this worker", why=why)
            self._lifetime.needs_restart = True
            self.begin_drain()


def serve_health(listener: socket.socket, problem: Callable[[], str | None]) -> None:
    """Serve the health probe, in a thread of its own, so that it answers when the rest cannot."""

    class Probe(BaseHTTPRequestHandler):
        timeout = 5

        def do_GET(self) -> None:
            why = problem()
            self.send_response_only(503 if why else 200)
            self.send_header("Content-Type", "text/plain")
            self.end_headers()
            self.wfile.write(f"{why or 'ok'}\n".encode())

    class Server(ThreadingHTTPServer):
        get_request = with_reserve(ThreadingHTTPServer.get_request)

    server = Server(("", 0), Probe, bind_and_activate=False)
    server.socket.close()
    server.socket = listener
    threading.Thread(target=server.serve_forever, name="roundsman-health", daemon=True).start()
