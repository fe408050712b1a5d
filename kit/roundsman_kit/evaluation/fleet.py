"""Runs stored jobs again: the real round and tick, on a store in memory that is then dropped.

The jobs are one batch, so the store's own holds keep them and their sub-agents under one cap. The
clock is the real one, since a provider's rate limits and outages are real.
"""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass
from functools import partial

from roundsman import Agent, AsyncClient, Rejected
from roundsman.client.batch_submit import upload
from roundsman.client.jobs import PreparedJob
from roundsman.core.log.states import BATCH_LIMITS
from roundsman.core.tenants import DEFAULT_TENANT
from roundsman.runtime.settings import Settings
from roundsman.store.batches import NewBatch, run_id_in
from roundsman.store.redis.clock import Clock
from roundsman.store.redis.connection import BlockingConnection
from roundsman.store.redis.database import Database
from roundsman.store.schedule import RoundMessage
from roundsman.store.store import Store
from roundsman_dispatcher.scheduler.tick import DispatcherContext, tick
from roundsman_kit.evaluation.matching import Matcher, read_ignored
from roundsman_kit.evaluation.playback import People, Results
from roundsman_kit.evaluation.recording import Recording
from roundsman_kit.evaluation.stand_ins import StandInAgent, World
from roundsman_kit.testing import FOR_EVER_MS, redis_in_memory
from roundsman_worker.agents import AgentRegistry
from roundsman_worker.models.providers import Providers
from roundsman_worker.round.context import WorkerContext
from roundsman_worker.round.heartbeat import Leases
from roundsman_worker.round.loop import run_round
from roundsman_worker.tools.credentials import Credentials

LONGEST_PAUSE_S = 1


@dataclass
class Rerun:
    """One stored job, and what running it again needs and finds."""

    stored: Recording
    files: Mapping[str, str]
    matcher: Matcher
    results: Results
    people: People
    refusal: str | None = None
    """Why something that a person did to the stored run could not be done to this one."""

    @contextmanager
    def noting_refusal(self) -> Iterator[None]:
        try:
            yield
        except Rejected as refusal:
            self.refusal = f"What a person did could not be done again. {refusal.message}"


class RerunFleet:
    """Of the real store it has only `credentials`. Raises `SetupError` as a worker would."""

    def __init__(
        self,
        agent: Agent,
        home: str,
        credentials: Credentials,
        ignore: Sequence[str],
        *,
        live_reads: bool,
    ) -> None:
        self._reruns: dict[str, Rerun] = {}
        self._seen: set[str] = set()
        world = World(self._stored, credentials, live_reads)
        settings, load = Settings.load(home=home), partial(StandInAgent, world)
        self.agents = agents = AgentRegistry([agent], settings, ["*"], load)
        self._agent, self._ignored = agents[agent.name], read_ignored(ignore, agents)

        connection = BlockingConnection(redis_in_memory())
        self._store = store = Store(Database(connection, "eval", Clock(), real_server=False))
        self._client, self._batch_id = AsyncClient(store=store), store.batches.new_id()
        self._messages: deque[RoundMessage] = deque()
        self._dispatcher = DispatcherContext(store, self._messages.append, FOR_EVER_MS)
        self._providers = Providers()
        leases = Leases("eval", FOR_EVER_MS, agents.queues, agents.manifests)
        self._worker = WorkerContext(
            store, agents, self._providers, leases, agents.scrubber, self._messages.append
        )

    def add(self, stored: Recording, files: Mapping[str, str]) -> None:
        matcher = Matcher(stored, self.agents, self._ignored)
        rerun = Rerun(stored, files, matcher, Results(stored, matcher), People(stored, matcher))
        self._reruns[run_id_in(self._batch_id, len(self._reruns))] = rerun

    async def run(
        self, cap_micros: int, concurrency: int, on_progress: Callable[[int, int], None]
    ) -> list[tuple[Rerun, Recording]]:
        """Run every job as far as it goes under the cap."""
        if not self._reruns:
            return []
        async with self._running(concurrency):
            await self._submit(cap_micros)
            await self._work(on_progress)
        return [(each, await Recording.read(self._store, id)) for id, each in self._reruns.items()]

    async def spent_usd(self) -> float:
        return (await self._store.batches.progress(self._batch_id)).spend_usd if self._reruns else 0

    def _stored(self, run_id: str) -> tuple[Recording, Results]:
        return self._reruns[run_id].stored, self._reruns[run_id].results

    @asynccontextmanager
    async def _running(self, slots: int) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            stack.push_async_callback(self._providers.close)
            for agent in self.agents.values():
                await stack.enter_async_context(agent.running(self._store, self.agents.scrubber))
            await self._worker.leases.renew(self._store, slots)
            yield

    async def _submit(self, cap_micros: int) -> None:
        jobs = list(map(self._job, self._reruns.values()))
        batch = NewBatch(
            id=self._batch_id,
            agent=self._agent.name,
            tenant=DEFAULT_TENANT,
            queue=self._agent.queue,
            total=len(jobs),
            cap_micros=cap_micros,
            idempotency_key=None,
            jobs_digest="",
            size_bytes=0,
        )
        await upload(self._store, batch, jobs)

    def _job(self, rerun: Rerun) -> PreparedJob:
        """The job as it was submitted, to start now, on today's agent, with no parent."""
        job, manifest = rerun.stored.run.job, self._agent.manifest
        changes = {
            "queue": manifest.queue,
            "limits": manifest.limits.tightest(job.asked_limits),
            "versions": manifest.versions,
            "priority": 0,
            **dict.fromkeys(("ancestors", "standing", "writes_to_review"), ()),
            **dict.fromkeys(("start_at_ms", "traceparent")),
        }
        return PreparedJob(job.model_copy(update=changes), None, rerun.files)

    async def _work(self, on_progress: Callable[[int, int], None]) -> None:
        rounds: set[asyncio.Task[None]] = set()
        while True:
            due_ms = await tick(self._dispatcher)
            while self._messages:
                rounds.add(asyncio.create_task(self._round(self._messages.popleft())))
            progress = await self._store.batches.progress(self._batch_id)
            on_progress(progress.total - progress.live, progress.total)
            if progress.at_rest and not rounds:
                return
            due_s = self._store.clock.seconds_until(due_ms) if due_ms else LONGEST_PAUSE_S
            pause_s = min(max(0, due_s), LONGEST_PAUSE_S)
            if not rounds:
                await asyncio.sleep(pause_s)
                continue
            over, rounds = await asyncio.wait(
                rounds, timeout=pause_s, return_when="FIRST_COMPLETED"
            )
            for each in over:
                each.result()

    async def _round(self, message: RoundMessage) -> None:
        store, client, run_id = self._store, self._client, message.run_id
        rerun = self._reruns[root_id := (await store.runs.header(run_id)).root_id]
        if run_id == root_id:
            with rerun.noting_refusal():
                await rerun.people.steer(client, run_id)
        await run_round(self._worker, run_id, message.version)
        _, packet = await store.runs.outcome(run_id)
        if packet and packet.id not in self._seen and packet.limit_hit not in BATCH_LIMITS:
            self._seen.add(packet.id)  # a message may come twice
            with rerun.noting_refusal():
                await rerun.people.respond(client, packet, await Recording.read(store, run_id))
            await tick(self._dispatcher)  # this reopens the run, and the next tick admits it
