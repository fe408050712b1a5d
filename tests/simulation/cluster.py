"""Workers and dispatchers around the real round and tick, restarted whenever they die."""

import asyncio
import copy
import logging
from contextlib import contextmanager, suppress
from types import SimpleNamespace

from roundsman import AsyncClient, StoreUnavailable
from roundsman.runtime.scrubbing import Scrubber
from roundsman.store.redis.database import Database
from roundsman.store.retention.packing import pack_some
from roundsman.store.store import Store
from roundsman_dispatcher.scheduler.loop import OUTAGE_PAUSE_S, REPORTER_TERM_MS, STALL_MS
from roundsman_dispatcher.scheduler.tick import DispatcherContext, tick
from roundsman_worker.round.context import WorkerContext, retry_store
from roundsman_worker.round.heartbeat import Leases
from roundsman_worker.round.loop import run_round
from tests.simulation.broker import Broker
from tests.simulation.faults import LEASE_S
from tests.simulation.network import Network
from tests.simulation.timeline import DAY_S, Timeline, here, nap
from tests.simulation.world import SECRET

RENEWAL_S = LEASE_S / 4
VOUCH_S = LEASE_S / 3
IDLE_S = 10
DRAIN_S = 60
AGENT_GRACE_MS = 3_600_000
FREE_WORK = (
    "runs/submit",
    "runs/cancel",
    "schedule/put_back",
    "runs/send",
    "signals/send",
    "permits/release",
    "batches/add",
    "batches/cancel",
    "batches/raise_cap",
    "tenants/set_caps",
    "runs/commit",
)
KEEPS = (("leased", "ok"), ("sent", "sent"))
"""A commit's place and answer, if its run keeps its slot."""


class Cluster:
    def __init__(self, connection, faults, *, one_machine, month_left_s=DAY_S):
        """Only on one machine can a worker tell that another is dead, and not just paused."""
        self.faults, self.one_machine = faults, one_machine
        self.timeline = Timeline(month_left_s)
        self.network = Network(connection, self.timeline, faults)
        self.broker = Broker(self.timeline, faults)
        self.sound_store = Store(Database(connection, "sim", self.timeline))
        """For looking on: it meets no fault, and leaves no trace in the history."""
        self.workers = {}
        """The registry of each process that was ever a worker."""
        self.client = AsyncClient(store=self.connect())

    @contextmanager
    def running(self):
        self.sound_store.db.connection.ask("FLUSHALL")
        try:
            with _product_log(self.timeline):
                yield self
        finally:
            self.timeline.close()

    def connect(self, way=None):
        def random_hex(size):
            return self.faults.dice.randbytes(size).hex()

        prefix = self.sound_store.db.prefix
        return Store(Database(way or self.network, prefix, self.timeline, random_hex))

    def supervise(self, role, main):
        """Run `main` in a new process, and in another after each crash."""
        process, outside = self.timeline.new_process(role), self.timeline.outside
        process.on_crash = lambda: outside.call_later(
            self.faults.seconds(0, 10), self.supervise, role, main
        )
        process.spawn(main())

    def add_worker(self, registry, *, deps, provider=None, slots=1):
        seat = Seat(registry)
        self.supervise("worker", lambda: Worker(self, seat, deps, provider, slots).serve())
        return seat

    def add_dispatcher(self):
        self.supervise("dispatcher", self._dispatch)

    def add_packer(self):
        """A dispatcher's packing. It hardly waits, so that it races with readers and messages."""
        self.supervise("dispatcher", self._pack)

    def is_known_dead(self, worker):
        dead = (process.name for process in self.timeline.processes if not process.alive)
        return self.one_machine and worker in dead

    async def until_nothing_is_due(self):
        db = self.sound_store.db
        while not (
            await self.network.outages.keeps_all_so_far()
            and not db.connection.ask("ZCARD", db.key("due"))
        ):
            await asyncio.sleep(RENEWAL_S)

    async def _dispatch(self):
        store, process = self.connect(), here()
        dispatcher = DispatcherContext(store, self.broker.send, AGENT_GRACE_MS)
        wake = self.network.bell(FREE_WORK, _frees_work)
        await retry_store(lambda: store.fleet.elect_reporter(process.name, REPORTER_TERM_MS))
        await retry_store(store.fleet.stats)
        while True:
            try:
                due_ms = await tick(dispatcher, next_within_ms=IDLE_S * 1000 + STALL_MS)
            except StoreUnavailable:
                await asyncio.sleep(OUTAGE_PAUSE_S)
            else:
                due_in_s = IDLE_S if due_ms is None else store.clock.seconds_until(due_ms)
                await nap(wake, min(max(due_in_s, 0.001), IDLE_S))

    async def _pack(self):
        store = self.connect()
        ended = self.network.bell(["runs/commit"], lambda c: c.args["place"] == "ended")
        while True:
            with suppress(StoreUnavailable):
                await pack_some(store, after_ms=0)
            await nap(ended, 6 * IDLE_S)
            await asyncio.sleep(self.faults.seconds(0, 2))


class Seat:
    """A place in the fleet, which one worker after another fills."""

    def __init__(self, registry):
        self.registry, self.process = registry, None

    def deploy(self, registry):
        self.registry = registry
        if self.process and self.process.alive:
            self.process.call_soon(lambda: here().on_sigterm())


class Worker:
    def __init__(self, cluster, seat, deps, provider, slots):
        self._cluster, self._slots, self._seat = cluster, slots, seat
        self._release = registry = seat.registry
        self._manifests, self._queues = registry.manifests, registry.queues
        self._agents = {name: copy.copy(agent) for name, agent in registry.items()}
        for agent in self._agents.values():
            agent.deps = deps
        self._provider = provider
        self._rounds = set()
        self._bell = cluster.broker.bell()

    async def serve(self):
        cluster, process = self._cluster, here()
        worker = self._worker = WorkerContext(
            store=cluster.connect(),
            agents=self._agents,
            providers=self._provider,
            leases=Leases(process.name, LEASE_S * 1000, self._queues, self._manifests),
            scrubber=Scrubber([SECRET]),
            send=cluster.broker.send,
            is_known_dead=cluster.is_known_dead,
        )
        process.on_sigterm, self._seat.process = self._begin_drain, process
        cluster.workers[process] = self._release
        cluster.timeline.new_process("watchdog").spawn(self._watch(process))
        await retry_store(lambda: worker.leases.register(worker.store))
        process.spawn(self._beat())
        await self._consume()

        deadline_s = process.time() + DRAIN_S
        while self._rounds or worker.tasks:
            if process.time() > deadline_s:  # as a real worker does, since a tool may never return
                await process.exit()
            await asyncio.sleep(0.5)
        with suppress(StoreUnavailable):
            await worker.store.fleet.leave(process.name)
        await process.exit()

    async def _consume(self):
        broker, queues = self._cluster.broker, [*self._queues, self._worker.leases.queue]
        while not self._worker.draining:
            if len(self._rounds) < self._slots and (message := broker.take(queues)):
                run_id, version, _ = message
                self._rounds.add(task := here().spawn(run_round(self._worker, run_id, version)))
                task.add_done_callback(self._free_slot)
            else:
                await self._bell.wait()
                self._bell.clear()

    def _free_slot(self, task):
        self._rounds.remove(task)
        self._bell.set()

    def _begin_drain(self):
        """As in a deploy, its successor starts while it finishes."""
        process = here()
        process.on_crash()
        process.on_crash = process.on_sigterm = lambda: None
        self._worker.draining = True
        self._bell.set()

    async def _beat(self):
        worker = self._worker
        cancelled = self._cluster.network.bell(["runs/cancel", "batches/cancel"])
        while True:
            slots, next_at_s = 0 if worker.draining else self._slots, here().time() + RENEWAL_S
            try:
                await worker.leases.renew(worker.store, slots)
            except StoreUnavailable:
                await asyncio.sleep(OUTAGE_PAUSE_S)
            else:
                await nap(cancelled, next_at_s - here().time())

    async def _watch(self, worker):
        """As the watchdog does. Across machines, it dies with its worker and tells nobody."""
        cluster, gone = self._cluster, asyncio.Event()
        fleet = cluster.connect(SimpleNamespace(call=cluster.network.call_surely)).fleet
        worker.on_exit = gone.set
        while worker.alive:
            await fleet.vouch(worker.name, LEASE_S * 1000, is_running=not worker.paused)
            await nap(gone, VOUCH_S)
        if cluster.one_machine:
            await fleet.report_exit(worker.name)


def _frees_work(command):
    return command.name != "runs/commit" or (command.args["place"], command.answer) not in KEEPS


@contextmanager
def _product_log(timeline):
    """Warnings go into the history. An error means that something raised which should not."""

    class Recorder(logging.Handler):
        def emit(self, record):
            timeline.note(f"logs: {record.getMessage().splitlines()[0]}")
            if record.levelno >= logging.ERROR:
                cause = record.exc_info[1] if record.exc_info else RuntimeError(record.getMessage())
                timeline.failures.append(cause)

    recorder = Recorder(logging.WARNING)
    loggers = [logging.getLogger(name) for name in ("roundsman_worker", "roundsman_dispatcher")]
    for logger in loggers:
        logger.addHandler(recorder)
        logger.propagate = False
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(recorder)
            logger.propagate = True
