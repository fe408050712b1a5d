"""A real fleet to measure: Redis, a dispatcher and workers, with this process as the backend."""

import asyncio
import os
import tempfile
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

from benchmarks.work import Load, Transcript, WorkNotDone
from roundsman import AsyncClient, RunView
from roundsman.client.handle import AsyncRunHandle
from roundsman.runtime.settings import Settings
from roundsman.store.runs.journal import Journal
from roundsman.store.store import Store
from tests.support.processes import Fleet, Process, RedisServer

PATIENCE_S = 600


class Rig:
    def __init__(self, fleet: Fleet, workers: Sequence[Process]) -> None:
        self.fleet, self.workers, self.redis = fleet, workers, fleet.server.redis
        # The broker is named, so that a developer's own cannot come in from the environment.
        url = fleet.server.url
        self.settings = Settings.load(redis_url=url, broker_url=url, prefix=fleet.prefix)
        self.store = Store.open(self.settings)
        self.client = AsyncClient(store=self.store)
        self.pids = {
            "worker": workers[0].popen.pid,
            **{f"worker {n}": each.popen.pid for n, each in enumerate(workers[1:], 2)},
            "store": fleet.server.popen.pid,
            "dispatcher": fleet.dispatcher.popen.pid,
            "client": os.getpid(),
        }

    async def submit(self, load: Load, agent: str = "checked") -> list[AsyncRunHandle]:
        data, limits = {"rounds": load.rounds, "model_s": load.model_s}, {"max_rounds": load.rounds}
        submit = partial(self.client.submit, agent, "Work.", data=data, limits=limits)
        return await asyncio.gather(*(submit() for _ in range(load.runs)))

    async def wait(self, runs: Sequence[AsyncRunHandle]) -> None:
        for run in runs:
            packet = await run.wait(PATIENCE_S)
            if packet.reason not in ("completed", "max_rounds"):  # with a `done_when`, or none
                raise WorkNotDone(f"A run ended with {packet.reason}: {packet.detail}")

    async def play(self, load: Load, agent: str = "checked") -> tuple[float, float, list[str]]:
        """When the first submit began, when the last packet came, and the runs."""
        began = time.monotonic()
        runs = await self.submit(load, agent)
        await self.wait(runs)
        return began, time.monotonic(), [run.id for run in runs]

    async def transcripts(self, run_ids: Sequence[str]) -> list[Transcript]:
        views = [RunView((await Journal.open(self.store, id)).run) for id in run_ids]
        return [[(action.arguments, action.result) for action in view.actions] for view in views]

    def used_memory(self) -> int:
        """Without the buffers of clients and of the append-only file."""
        memory = self.redis.info("memory")
        return memory["used_memory"] - memory["mem_clients_normal"] - memory["mem_aof_buffer"]

    def stored_bytes(self) -> int:
        """What Redis has allocated for all its keys, with their indexes and overheads."""
        sizes = self.redis.pipeline(transaction=False)
        for key in set(self.redis.scan_iter(count=1000)):
            sizes.memory_usage(key, samples=0)
        return sum(size or 0 for size in sizes.execute())


@asynccontextmanager
async def running_rig(
    *,
    concurrency: int,
    workers: int = 1,
    app: str = "benchmarks.agents",
    settings: Mapping[str, object] | None = None,
    **env: str,
) -> AsyncIterator[Rig]:
    """Redis has `appendfsync always`. `settings` are the fleet's, and `env` is the worker's."""
    with (
        tempfile.TemporaryDirectory(prefix="roundsman-bench-") as folder,
        RedisServer(Path(folder, "redis")) as server,
        Fleet(server, Path(folder), app, **settings or {}) as fleet,
    ):
        rig = Rig(fleet, fleet.start("--concurrency", str(concurrency), workers=workers, **env))
        async with rig.client:
            yield rig
