"""What a round works with. Nothing here knows of Celery, so tests run the real round."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, TypeVar

from roundsman.authoring.tools import ToolContext
from roundsman.core import log
from roundsman.core.delays import Delay
from roundsman.core.errors import StoreUnavailable
from roundsman.core.log.states import Live
from roundsman.core.rules import endings
from roundsman.core.rules.effects import backoff_ms
from roundsman.core.state.ledger import ActionState
from roundsman.runtime.scrubbing import Scrubber
from roundsman.store.header import Place
from roundsman.store.permits import Permit
from roundsman.store.runs.journal import Commit, Committed, Fenced, Journal
from roundsman.store.schedule import RoundMessage
from roundsman.store.store import Store
from roundsman_worker.agents import LoadedAgent
from roundsman_worker.loops.keeping import KeptLoops
from roundsman_worker.loops.loop import HostedLoop
from roundsman_worker.models.interface import Provider
from roundsman_worker.process.identity import is_known_dead
from roundsman_worker.round.cache import CachedRun, RunCache
from roundsman_worker.round.heartbeat import Lease, Leases
from roundsman_worker.round.quarantine import Quarantine
from roundsman_worker.scope import RunScope
from roundsman_worker.sealing import Sealer
from roundsman_worker.snapshots import Snapshots
from roundsman_worker.tools.around import Around
from roundsman_worker.tools.toolset import InternalToolContext

T = TypeVar("T")

STORE_RETRY_S = 0.25
MAX_LEASE_CHECKS = 3
MAX_POLL_DOUBLINGS = 3


@dataclass(eq=False, kw_only=True)
class Halt(Exception):
    """Ends a step, and the steps after it. With no field set, the next round follows at once."""

    stop: log.Stop | None = None
    """The run is to end."""
    until_ms: int = 0
    """The run is to wait until then, with no slot."""
    delay: Delay | None = None
    """What it waits for until then."""
    stops_clock: bool = False
    """That wait does not count against the run's time."""
    queue: str | None = None
    """The run's next round is for the workers of that queue."""
    for_children: bool = False
    """The run is to wait for its sub-agents."""


def halt_on(stop: log.Stop | None) -> None:
    if stop:
        raise Halt(stop=stop)


async def retry_store(request: Callable[[], Awaitable[T]]) -> T:
    """Repeat a request until the store is back. It must be safe to repeat."""
    while True:
        try:
            return await request()
        except StoreUnavailable:
            await asyncio.sleep(STORE_RETRY_S)


@dataclass
class WorkerContext:
    """What the rounds of one worker share."""

    store: Store
    agents: Mapping[str, LoadedAgent]
    providers: Provider
    leases: Leases
    scrubber: Scrubber
    send: Callable[[RoundMessage], None]
    is_known_dead: Callable[[str], bool] = is_known_dead
    sealer: Sealer = field(default_factory=Sealer)
    snapshots: Snapshots | None = None
    draining: bool = False
    cache: RunCache = field(default_factory=RunCache)
    loops: KeptLoops = field(default_factory=KeptLoops)
    quarantine: Quarantine = field(default_factory=Quarantine)
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)
    """The work that a drain waits for."""

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    def release(self, permit: Permit) -> None:
        self.spawn(retry_store(partial(self.store.permits.release, permit)))


class Round(RunScope):
    """One leased run, and the means to write to it."""

    def __init__(self, worker: WorkerContext, lease: Lease, cached: CachedRun) -> None:
        agent = worker.agents[lease.header.agent]
        super().__init__(cached.loaded.run, agent, worker.sealer, worker.scrubber)
        self.worker, self.store, self.lease, self.cached = worker, worker.store, lease, cached
        self.journal = Journal(worker.store, cached.loaded, lease.token, worker.leases.lease_ms)
        self.add = self.journal.add
        self.began_ms = self.now_ms
        self.halted = Halt()
        self.loop: HostedLoop | None = worker.loops.take(self.run) if agent.framework else None
        self.unrecorded: log.LateResult | None = None
        """What became of a write, to be stored apart if the round fails before its next commit."""
        self.permits: dict[str, Permit] = {}
        """Those that no attempt has yet taken over, by action."""
        self.storing_large_result = asyncio.Lock()
        self.asking_model = asyncio.Lock()
        self._committing = asyncio.Lock()

    @property
    def now_ms(self) -> int:
        return self.store.clock.now_ms()

    @property
    def seconds_left(self) -> float:
        deadline_ms = self.run.budget.deadline_ms
        assert deadline_ms is not None, "the run's clock starts before its first call"
        return self.store.clock.seconds_until(deadline_ms)

    @property
    def may_begin_calls(self) -> bool:
        return not (self.lease.interrupt.done() or self.worker.draining)

    @property
    def may_go_on(self) -> bool:
        return self.may_begin_calls and endings.due_stop(self.run) is None

    def halt(self, halt: Halt) -> None:
        self.halted = halt
        if halt.stop and self.run.stop is None:
            self.add(halt.stop)

    def poll_later(self, queue: str | None = None, *, delay: Delay | None = None) -> Halt:
        """A short wait for what other runs or processes hold up. It grows to two seconds."""
        waits = min(self.run.streaks.waits + 1, MAX_POLL_DOUBLINGS)
        pause_ms = backoff_ms(waits, f"{self.run.id}/{self.run.version}")
        return Halt(until_ms=self.now_ms + pause_ms, delay=delay, queue=queue)

    def change_state(self, target: Live, why: str) -> None:
        if self.run.state != target:
            self.add(self.run.changed_to(target, why))

    async def read_files(self) -> Mapping[str, str]:
        """The contents of the job's attachments."""
        if self.run.job.attachments and not self.cached.files:
            self.cached.files = await retry_store(lambda: self.store.runs.files(self.run.id))
        return self.cached.files

    async def read_inbox(self) -> None:
        """Add the messages that wait. Those sent after a cancel are left, to reopen the run."""
        inbox = await retry_store(self.journal.read_inbox)
        self.lease.note(inbox.cancelled_by)
        self.add(*inbox.messages)

    def tool_context(self, action: ActionState) -> ToolContext:
        return ToolContext(**self._context_fields(action))

    def around(self, action: ActionState) -> Around | None:
        around_tool = self.agent.declared.around_tool
        return Around(partial(around_tool, self.tool_context(action))) if around_tool else None

    def internal_context(self, action: ActionState | None = None) -> InternalToolContext:
        fields = self._context_fields(action)
        return InternalToolContext(**fields, run=self.run, store=self.store, scrubber=self.scrubber)

    def keep_late_result(self, late: log.LateResult) -> None:
        self.worker.spawn(retry_store(lambda: self.store.runs.keep_late_result(self.run.id, late)))

    async def commit(self) -> None:
        """Store what was added, and keep the lease. Raises `Fenced` if the lease is lost."""
        async with self._committing:
            # The commit of a read that ran beside this one may have taken these entries along.
            if self.journal.has_uncommitted or self.lease.lost:
                await self._send(self.journal.prepare("leased"))
                self.unrecorded = None

    async def commit_and_release(
        self, place: Place, due_ms: int | None = None, queue: str | None = None
    ) -> Committed:
        async with self._committing:
            committed = await self._send(self.journal.prepare(place, due_ms, queue))
        self.unrecorded = None
        if place != "ended":  # few runs go on after an ending, and the rest would fill the cache
            self.worker.cache.put(replace(self.cached, loaded=self.journal.loaded))
            if self.loop:
                self.worker.loops.put(self.loop, self.journal.size)
                self.loop = None
        return committed

    async def send_live_text(self) -> None:
        async with self._committing:  # or it could land after the record that follows it
            if self.journal.live_text:
                await retry_store(
                    partial(self.journal.append_live_text, *self.journal.take_live_text())
                )

    async def confirm_lease(self) -> bool:
        """Whether the lease was still good a moment ago. If the store is too slow to say, no."""
        async with self._committing:
            for _ in range(MAX_LEASE_CHECKS):
                if not self._is_confirmed():
                    await self._send(self.journal.prepare("leased"))
            return self._is_confirmed()

    def _is_confirmed(self) -> bool:
        age_s = asyncio.get_running_loop().time() - self.lease.confirmed_at
        return age_s < self.worker.leases.lease_ms / 2000

    async def _send(self, commit: Commit) -> Committed:
        lease, sent_at = self.lease, asyncio.get_running_loop().time()
        try:
            if lease.lost:
                raise Fenced(self.run.id)
            committed = await retry_store(lambda: self.journal.send(commit))
        except Fenced:
            lease.note(lost=True)
            raise
        lease.note(committed.cancelled_by)
        lease.confirmed_at, lease.holds_room = sent_at, committed.holds_room
        self.worker.leases.memory = committed.memory
        return committed

    def _context_fields(self, action: ActionState | None) -> dict[str, Any]:
        view = self.view()
        return {
            "idempotency_key": action.idempotency_key if action else self.run.id,
            "attempt": action.attempts if action else 1,
            "tool": action.tool if action else "",
            "run_id": self.run.id,
            "tenant": self.run.job.tenant,
            "deps": self.agent.deps,
            "data": view.data,
            "tags": dict(self.run.job.tags),
            "read_actions": lambda: view.actions,
        }
