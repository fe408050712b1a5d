"""A private Restate server on loopback, and the worker process that it calls."""

import asyncio
import json
import os
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks.work import Load, Transcript
from tests.support.processes import Process, free_port

START_S = 60
CONFIG = """
base-dir = "{folder}/data"
bind-ip = "127.0.0.1"
advertised-host = "127.0.0.1"
bind-port = {fabric}
listen-mode = "tcp"
default-num-partitions = {partitions}
disable-telemetry = true
disable-prometheus = true
log-filter = "error"
[ingress]
bind-address = "127.0.0.1:{ingress}"
[admin]
bind-address = "127.0.0.1:{admin}"
disable-web-ui = true
"""


class Restate:
    def __init__(self, http: aiohttp.ClientSession, ports: dict[str, int], **pids: int) -> None:
        self._http, self._ports = http, ports
        self.pids = pids | {"client": os.getpid()}

    async def play(self, load: Load) -> tuple[float, float, list[str]]:
        async def call() -> str:
            return (await self.post("ingress", "/jobs/job", vars(load)))[0]["x-restate-id"]

        began = time.monotonic()
        run_ids = await asyncio.gather(*(call() for _ in range(load.runs)))
        return began, time.monotonic(), run_ids

    async def transcripts(self, run_ids: Sequence[str]) -> list[Transcript]:
        steps = await self.steps(run_ids)
        return [list(zip(each[::2], each[1::2], strict=True)) for each in steps]

    async def steps(self, run_ids: Sequence[str]) -> list[list[Any]]:
        """What each run's durable steps returned, from the journal."""
        ids = ", ".join(f"'{id}'" for id in run_ids)
        steps: dict[str, list[Any]] = {id: [] for id in run_ids}
        for row in await self._query(
            f"SELECT id, entry_json FROM sys_journal WHERE id IN ({ids}) "
            "AND entry_type = 'Notification: Run' ORDER BY id, index"
        ):
            result = json.loads(row["entry_json"])["Notification"]["Completion"]["Run"]["result"]
            steps[row["id"]].append(json.loads(bytes(result["Success"])))
        return list(steps.values())

    def stored_bytes(self) -> None:
        """Its files do not show that, since they also hold its log."""

    async def post(self, port: str, path: str, body: object) -> tuple[Any, bytes]:
        url, headers = f"http://127.0.0.1:{self._ports[port]}{path}", {"accept": "application/json"}
        async with self._http.post(url, json=body, headers=headers) as response:
            return response.headers, await response.read()

    async def _query(self, query: str) -> list[dict[str, Any]]:
        return json.loads((await self.post("admin", "/query", {"query": query}))[1])["rows"]


def server_program() -> Path:
    packages = Path(sys.prefix, "node_modules", "@restatedev")
    if found := next(packages.glob("restate-server-*/bin/restate-server"), None):
        return found
    raise SystemExit("Restate's server is not installed: `make bench` gets it, with npm.")


@asynccontextmanager
async def running_restate(
    *, partitions: str, module: str = "benchmarks.peers.on_restate"
) -> AsyncIterator[Restate]:
    ports = {name: free_port() for name in ("fabric", "ingress", "admin", "worker")}
    with tempfile.TemporaryDirectory(prefix="roundsman-bench-") as folder:
        config = Path(folder, "restate.toml")
        config.write_text(CONFIG.format(folder=folder, partitions=partitions, **ports))
        serve = [sys.executable, "-m", module, str(ports["worker"])]
        with (
            Process([server_program(), "-c", config], Path(folder, "server.log")) as server,
            Process(serve, Path(folder, "worker.log")) as worker,
        ):
            terms = {"timeout": aiohttp.ClientTimeout(), "raise_for_status": True}
            async with aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0), **terms
            ) as http:
                side = Restate(http, ports, worker=worker.popen.pid, store=server.popen.pid)
                deadline = time.monotonic() + START_S
                while not await _is_serving(side, f"http://127.0.0.1:{ports['worker']}"):
                    if time.monotonic() > deadline or not (server.alive and worker.alive):
                        raise SystemExit(f"Restate did not start:\n{server.log}{worker.log}")
                    await asyncio.sleep(0.2)
                yield side


async def _is_serving(side: Restate, worker_url: str) -> bool:
    with suppress(aiohttp.ClientError):
        await side.post("admin", "/deployments", {"uri": worker_url, "force": True})
        await side.play(Load(1, rounds=1))
        return True
    return False
