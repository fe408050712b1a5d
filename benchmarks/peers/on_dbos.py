"""The work on DBOS: a workflow, with a step for each decision and a step for each tool call."""

import asyncio
import json
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from dbos import DBOS, Serializer, SetWorkflowID

from benchmarks.peers import model
from benchmarks.work import Decision, Load, Transcript, decision, random_text

QUEUE_POLL_S = 0.01
MOST_THREADS = 10_000


@DBOS.step()
def decide(turn: int, model_s: float) -> Decision:
    if model_s:
        time.sleep(model_s)
    return decision(turn)


@DBOS.step()
def act(decided: Decision) -> str:
    return random_text()


@DBOS.workflow()
def job(rounds: int, model_s: float) -> None:
    history = []
    for turn in range(rounds):
        decided = decide(turn, model_s)
        history.append((decided, act(decided)))


@DBOS.step()
async def decide_async(history: Transcript, stream: str | None, model_s: float) -> Decision:
    return await model.decide(history, stream, model_s)


@DBOS.step()
async def act_async(decided: Decision) -> str:
    return random_text()


@DBOS.workflow()
async def job_async(rounds: int, stream: str | None, model_s: float) -> None:
    history = []
    for _ in range(rounds):
        decided = await decide_async(history, stream, model_s)
        history.append((decided, await act_async(decided)))


class PlainJson(Serializer):
    """A quarter smaller than the default, which is a pickle in base64."""

    def serialize(self, data: Any) -> str:
        return json.dumps(data, separators=(",", ":"))

    def deserialize(self, serialized_data: str) -> Any:
        return json.loads(serialized_data)


def launch(*, url: str, pool: str, threads: str, ping: str, format: str) -> None:
    config = {
        "name": "bench",
        "system_database_url": url,
        "sys_db_pool_size": int(pool),
        "max_executor_threads": None if threads == "any" else int(threads),
        "db_engine_kwargs": {"pool_pre_ping": ping == "yes", "pool_timeout": 600},
        "log_level": "ERROR",
    }
    DBOS(config=config | {"json": {"serializer": PlainJson()}, "pickle": {}}[format])
    DBOS.launch()


class Runner:
    def __init__(self, *, style: str, **tuning: str) -> None:
        launch(**tuning)
        self._loop, self._threads = asyncio.Runner(), ThreadPoolExecutor(MOST_THREADS)
        self._start = DBOS.start_workflow
        if style == "queue":
            self._start = DBOS.register_queue("jobs", polling_interval_sec=QUEUE_POLL_S).enqueue
        self.play = {
            "call": self._call_each,
            "start": self._start_each,
            "queue": self._start_each,
            "async": self._await_each,
        }[style]

    def _call_each(self, load: Load, run_ids: Sequence[str]) -> None:
        def call(run_id: str) -> None:
            with SetWorkflowID(run_id):
                job(load.rounds, load.model_s)

        list((map if load.runs == 1 else self._threads.map)(call, run_ids))

    def _start_each(self, load: Load, run_ids: Sequence[str]) -> None:
        handles = []
        for run_id in run_ids:
            with SetWorkflowID(run_id):
                handles.append(self._start(job, load.rounds, load.model_s))
        for handle in handles:
            handle.get_result(polling_interval_sec=QUEUE_POLL_S)

    def _await_each(self, load: Load, run_ids: Sequence[str]) -> None:
        async def call(run_id: str) -> None:
            with SetWorkflowID(run_id):
                await job_async(load.rounds, load.stream, load.model_s)

        async def call_all() -> None:
            await asyncio.gather(*map(call, run_ids))

        self._loop.run(call_all())

    def transcript(self, run_id: str) -> Transcript:
        outputs = [step["output"] for step in DBOS.list_workflow_steps(run_id)]
        return list(zip(outputs[::2], outputs[1::2], strict=True))
