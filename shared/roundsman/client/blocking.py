"""The client for code that does not await. It starts no thread, and is safe across a fork."""

import os
from collections.abc import Callable, Coroutine, Iterable, Iterator, Mapping
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from roundsman.client.asynchronous import AsyncClient
from roundsman.client.batches import AsyncBatchHandle
from roundsman.client.handle import ANONYMOUS, AsyncRunHandle
from roundsman.client.jobs import JobOptions
from roundsman.client.schedules import ScheduleClient
from roundsman.core.views.events import Event
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import run_blocking
from roundsman.store.store import Store

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Any, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[Any, P], T]:
    """The blocking form of an async method, with the same signature and docstring."""

    @wraps(method)
    def call(self: Any, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return run_blocking(method(self._async, *args, **kwargs))

    return call


class RunHandle:
    """One run: follow it, steer it, or wait for its ending."""

    def __init__(self, handle: AsyncRunHandle) -> None:
        self.id = handle.id
        self._async = handle

    def __repr__(self) -> str:
        return repr(self._async)

    info = _blocking(AsyncRunHandle.info)
    cancel = _blocking(AsyncRunHandle.cancel)
    send = _blocking(AsyncRunHandle.send)
    signal = _blocking(AsyncRunHandle.signal)
    answer = _blocking(AsyncRunHandle.answer)
    token = _blocking(AsyncRunHandle.token)
    log = _blocking(AsyncRunHandle.log)
    packet = _blocking(AsyncRunHandle.packet)
    wait = _blocking(AsyncRunHandle.wait)
    trace = _blocking(AsyncRunHandle.trace)
    request = _blocking(AsyncRunHandle.request)
    requests = _blocking(AsyncRunHandle.requests)
    timeline = _blocking(AsyncRunHandle.timeline)
    value = _blocking(AsyncRunHandle.value)
    export = _blocking(AsyncRunHandle.export)

    def fork(
        self, *, round: int | None = None, message: str | None = None, by: str = ANONYMOUS
    ) -> "RunHandle":
        """Start a new run from the end of a round. No write of this run is made again."""
        return RunHandle(run_blocking(self._async.fork(round=round, message=message, by=by)))

    def events(self, *, after: str | None = None, chat: bool = False) -> Iterator[Event]:
        """Replay the run's events, or those after a cursor, then follow it to its ending."""
        events = self._async.events(after=after, chat=chat)
        try:
            while True:
                yield run_blocking(events.asend(None))
        except StopAsyncIteration:
            return
        finally:
            run_blocking(events.aclose())


class BatchHandle:
    """One batch: follow it, give it more money, or stop it."""

    def __init__(self, handle: AsyncBatchHandle) -> None:
        self.id = handle.id
        self._async = handle

    def __repr__(self) -> str:
        return repr(self._async)

    progress = _blocking(AsyncBatchHandle.progress)
    wait = _blocking(AsyncBatchHandle.wait)
    jobs = _blocking(AsyncBatchHandle.jobs)
    packets = _blocking(AsyncBatchHandle.packets)
    cancel = _blocking(AsyncBatchHandle.cancel)
    resume = _blocking(AsyncBatchHandle.resume)
    retry_failed = _blocking(AsyncBatchHandle.retry_failed)


class Client:
    """A client of the fleet at `url`, `ROUNDSMAN_REDIS_URL`, or the embedded store."""

    def __init__(
        self, url: str | None = None, *, prefix: str | None = None, store: Store | None = None
    ) -> None:
        store = store or Store.open(Settings.load(redis_url=url, prefix=prefix), blocking=True)
        self._async = AsyncClient(url, store=store)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    close = _blocking(AsyncClient.close)
    agents = _blocking(AsyncClient.agents)
    runs = _blocking(AsyncClient.runs)
    batches = _blocking(AsyncClient.batches)
    handoffs = _blocking(AsyncClient.handoffs)
    packet = _blocking(AsyncClient.packet)
    usage = _blocking(AsyncClient.usage)
    trend = _blocking(AsyncClient.trend)
    endings = _blocking(AsyncClient.endings)
    claim = _blocking(AsyncClient.claim)
    release = _blocking(AsyncClient.release)
    resolve = _blocking(AsyncClient.resolve)
    resolve_all = _blocking(AsyncClient.resolve_all)
    erase = _blocking(AsyncClient.erase)
    schedules = _blocking(ScheduleClient.schedules)
    schedule = _blocking(ScheduleClient.schedule)
    pause_schedule = _blocking(ScheduleClient.pause_schedule)
    resume_schedule = _blocking(ScheduleClient.resume_schedule)

    def submit(self, agent: str, prompt: str, **options: Unpack[JobOptions]) -> RunHandle:
        """Store a job. The same key and job, from the same tenant, give the same run."""
        return RunHandle(run_blocking(self._async.submit(agent, prompt, **options)))

    def fire_schedule(self, id: str, *, idempotency_key: str | None = None) -> RunHandle:
        """Start one of its runs now, even if it is paused. Its rule for overlap applies."""
        fired = self._async.fire_schedule(id, idempotency_key=idempotency_key)
        return RunHandle(run_blocking(fired))

    def submit_batch(
        self,
        agent: str,
        jobs: Iterable[Mapping[str, Any]],
        *,
        max_cost_usd: float,
        tenant: str | None = None,
        idempotency_key: str | None = None,
    ) -> BatchHandle:
        """Store many jobs under one cap. Each has a `prompt`, and any options of `submit`."""
        submitted = self._async.submit_batch(
            agent, jobs, max_cost_usd=max_cost_usd, tenant=tenant, idempotency_key=idempotency_key
        )
        return BatchHandle(run_blocking(submitted))

    def batch(self, id: str) -> BatchHandle:
        return BatchHandle(self._async.batch(id))

    def import_run(self, path: str | os.PathLike[str]) -> RunHandle:
        """Import a snapshot from another store. A live run goes on, under the effect rules."""
        return RunHandle(run_blocking(self._async.import_run(path)))

    def run(self, id: str) -> RunHandle:
        return RunHandle(self._async.run(id))
