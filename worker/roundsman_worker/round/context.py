"""All that a round depends on. Nothing here knows of Celery, so tests run the real round."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from roundsman.authoring.tools import Tool
from roundsman.core.errors import StoreUnavailable
from roundsman.core.log.states import Live
from roundsman.core.state.ledger import ActionState
from roundsman.core.views.run_view import RunView
from roundsman.runtime.scrubbing import Scrubber, texts_of
from roundsman.store.journal import Fenced, Journal, Write
from roundsman.store.runs.header import Place, RoundMessage
from roundsman.store.store import Store
from roundsman_worker.agents import LoadedAgent
from roundsman_worker.models.contract import Provider
from roundsman_worker.process.identity import is_known_dead
from roundsman_worker.round.cache import Replicas
from roundsman_worker.round.heartbeat import Lease, Leases
from roundsman_worker.round.resume import Quarantine
from roundsman_worker.round.snapshots import Snapshots
from roundsman_worker.sealing import Hidden, Sealer
from roundsman_worker.tools.toolset import InternalToolContext, Toolbox

T = TypeVar("T")

OUTAGE_PAUSE_S = 0.25
MAX_LEASE_CHECKS = 3


@dataclass
class WorkerContext:
    """What the rounds of one worker share."""

    store: Store
    roster: Mapping[str, LoadedAgent]
    providers: Provider
    leases: Leases
    scrubber: Scrubber
    send: Callable[[RoundMessage], None]
    is_known_dead: Callable[[str], bool] = is_known_dead
    sealer: Sealer = field(default_factory=Sealer)
    snapshots: Snapshots | None = None
    draining: bool = False
    quarantine: Quarantine = field(default_factory=Quarantine)
    tasks: set[asyncio.Task[Any]] = field(default_factory=set)
    """What a drain waits for."""

    def __post_init__(self) -> None:
        self.replicas = Replicas()

    def spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task


async def retry_store(step: Callable[[], Awaitable[T]]) -> T:
    """Repeat a step that is safe to repeat until the store is back. Its answer is worth keeping."""
    while True:
        try:
            return await step()
        except StoreUnavailable:
            await asyncio.sleep(OUTAGE_PAUSE_S)


class Round:
    """One leased run, and the means to write to it."""

    def __init__(
        self, place: WorkerContext, served: LoadedAgent, lease: Lease, journal: Journal
    ) -> None:
        self.place = place
        self.served = served
        self.lease = lease
        self.journal = journal
        self.run = journal.run
        self.add = journal.add
        self.scrubber = place.scrubber
        self.began_ms = self.now_ms
        self.if_unsaved: Callable[[], None] | None = None
        """Called if the round fails before its next save, to tell what became of a write."""
        self.storing_result = asyncio.Lock()
        self._writing = asyncio.Lock()
        if self.run.sealed or self.run.secrets:
            self.learn_secrets(map(place.sealer.open, self.run.sealed[self.run.unsealed :]))
            self.run.unsealed = len(self.run.sealed)

    @property
    def now_ms(self) -> int:
        return self.place.store.clock.now_ms()

    @property
    def seconds_left(self) -> float:
        assert self.run.deadline_ms is not None, "the run's clock starts before its first call"
        return self.place.store.clock.seconds_until(self.run.deadline_ms)

    @property
    def may_begin_calls(self) -> bool:
        return not (self.lease.interrupt.done() or self.place.draining)

    def learn_secrets(self, arguments: Iterable[Hidden]) -> None:
        values = [value for hidden in arguments for value in hidden.values()]
        self.run.secrets.update(texts_of(values))
        self.scrubber = self.scrubber.knowing(self.run.secrets)

    @property
    def tools(self) -> Mapping[str, Tool[..., Any]]:
        return self.served.toolbox(self.run.listings, recalling=True).tools

    def toolbox(self, *, recalling: bool) -> Toolbox:
        """The model is shown the recall tool only once there is something to recall."""
        return self.served.toolbox(self.run.listings, recalling=recalling)

    async def hear(self) -> None:
        """Take in the messages that wait. Those sent after a cancel are left, to reopen the run."""
        runs, run = self.place.store.runs, self.run
        inbox = await retry_store(lambda: runs.inbox(run.id, len(run.messages)))
        self.lease.note(inbox.cancelled_by)
        self.add(*inbox.before_cancel)

    def view(self) -> RunView:
        return RunView(self.run)

    def facts(self, action: ActionState | None) -> dict[str, Any]:
        """The fields of a tool's context."""
        view = self.view()
        return {
            "idempotency_key": action.idempotency_key if action else self.run.id,
            "attempt": action.attempts if action else 1,
            "run_id": self.run.id,
            "tenant": self.run.job.tenant,
            "deps": self.served.deps,
            "data": view.data,
            "read_actions": lambda: view.actions,
        }

    def inside(self, action: ActionState | None = None) -> InternalToolContext:
        store = self.place.store
        return InternalToolContext(
            **self.facts(action), run=self.run, store=store, scrubber=self.scrubber
        )

    async def ask_hands(self, question: Callable[[InternalToolContext], Awaitable[T]]) -> T:
        return await retry_store(lambda: question(self.inside()))

    def move(self, target: Live, why: str) -> None:
        if self.run.state != target:
            self.add(self.run.moved(target, why))

    async def save(self) -> None:
        """Raises `Fenced` if the run is no longer this worker's."""
        async with self._writing:
            # A neighbouring read's commit may have taken these entries along.
            if self.journal.has_unwritten or self.lease.lost:
                await self._commit(self.journal.seal("leased"))
                self.if_unsaved = None

    async def release(
        self, place: Place, due_ms: int | None = None, queue: str | None = None
    ) -> bool:
        """Save, and give up the lease. Return whether its next message is ours to send."""
        must_send = await self._commit(self.journal.seal(place, due_ms, queue))
        self.if_unsaved = None
        return must_send

    async def confirm_lease(self) -> bool:
        """Whether the lease was still good a moment ago. If the store is too slow to say, no."""
        loop, stale_s = asyncio.get_running_loop(), self.place.leases.lease_ms / 2000
        async with self._writing:
            for _ in range(MAX_LEASE_CHECKS):
                if loop.time() - self.lease.confirmed_at < stale_s:
                    break
                await self._commit(self.journal.seal("leased"))
            return loop.time() - self.lease.confirmed_at < stale_s

    async def _commit(self, write: Write) -> bool:
        lease, sent_at = self.lease, asyncio.get_running_loop().time()
        try:
            if lease.lost:
                raise Fenced(self.run.id)
            committed = await retry_store(lambda: self.journal.send(write))
        except Fenced:
            lease.note(lost=True)
            raise
        lease.note(committed.cancelled_by)
        lease.has_committed, lease.has_mail = True, committed.has_mail
        lease.confirmed_at, lease.holds_room = sent_at, committed.holds_room
        self.place.leases.room = committed.room
        return committed.must_send
