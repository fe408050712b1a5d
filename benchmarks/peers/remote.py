"""A peer's worker process. It also starts its own runs, so it pays for no queue and no client."""

import gc
import importlib
import multiprocessing
import os
import time
import uuid
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from typing import Protocol

import psutil

from benchmarks.work import Load, Transcript
from tests.support.postgres import running_postgres


class Peer(Protocol):
    """What a module such as `on_dbos` defines, as `Runner(**tuning)`."""

    def play(self, load: Load, run_ids: Sequence[str]) -> None: ...

    def transcript(self, run_id: str) -> Transcript: ...


_peer: Peer
"""Set in the worker process only."""


def _start(module: str, tuning: dict[str, str]) -> None:
    global _peer
    _peer = importlib.import_module(module).Runner(**tuning)
    gc.freeze()  # so that no collection walks the peer's modules


def _play(load: Load) -> tuple[float, float, list[str]]:
    run_ids = [uuid.uuid4().hex for _ in range(load.runs)]
    began = time.monotonic()
    _peer.play(load, run_ids)
    return began, time.monotonic(), run_ids


def _transcripts(run_ids: Sequence[str]) -> list[Transcript]:
    return [_peer.transcript(run_id) for run_id in run_ids]


class Remote:
    def __init__(self, process: ProcessPoolExecutor, pid: int) -> None:
        self._process = process
        self.pids = {"worker": pid}
        self.stored_bytes: Callable[[], int | None] = lambda: None

    async def play(self, load: Load) -> tuple[float, float, list[str]]:
        return self._process.submit(_play, load).result()

    async def transcripts(self, run_ids: Sequence[str]) -> list[Transcript]:
        return self._process.submit(_transcripts, run_ids).result()


@asynccontextmanager
async def running_worker(module: str, tuning: dict[str, str]) -> AsyncIterator[Remote]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        pid = process.submit(os.getpid).result()
        try:
            process.submit(_start, module, tuning).result()
            yield Remote(process, pid)
        finally:
            psutil.Process(pid).kill()  # a peer's own threads would keep it alive


@asynccontextmanager
async def running_peer(module: str, tuning: dict[str, str]) -> AsyncIterator[Remote]:
    """A worker with a PostgreSQL of its own, whose `url` is added to the tuning."""
    with running_postgres() as postgres:
        async with running_worker(module, tuning | {"url": postgres.url}) as side:
            side.pids["store"], side.stored_bytes = postgres.pid, postgres.stored_bytes
            yield side
