"""What a large batch costs to submit, follow and cancel; and how fast a smaller one is done."""

import argparse
import asyncio
import time
from collections.abc import Awaitable, Callable
from statistics import median

from benchmarks.gauges import MB, figure, machine, print_table
from benchmarks.rig import PATIENCE_S, Rig, running_rig
from benchmarks.work import Load, WorkNotDone
from roundsman import AsyncBatchHandle
from tests.support.postgres import running_postgres

SLOTS, PROBES, FEW = 32, 200, 10
SLOW_US, WATCH_CANCEL_S = 1000, 10
TICKET = "My order {} came two days late, and the box was open. I would like my money back."


def jobs(count: int, model_s: float) -> list[dict[str, object]]:
    data = {"rounds": 1, "model_s": model_s}
    return [
        {"prompt": TICKET.format(n), "tags": {"row": str(n)}, "data": data} for n in range(count)
    ]


async def median_ms(probe: Callable[[], Awaitable[object]], times: int = PROBES) -> str:
    took = []
    for _ in range(times):
        began = time.perf_counter()
        await probe()
        took.append(1000 * (time.perf_counter() - began))
    return figure(median(took))


def scripts_ms(rig: Rig) -> str:
    """The longest script since the last call, and the median of those over 1 ms."""
    slow = sorted(entry["duration"] / 1000 for entry in rig.redis.slowlog_get(10**6))
    rig.redis.slowlog_reset()
    return f"{figure(slow[-1])} (median of the slow {figure(median(slow))})" if slow else "under 1"


async def finish(batch: AsyncBatchHandle) -> None:
    progress = await batch.wait(PATIENCE_S)
    if progress.by_reason != {"completed": progress.total}:
        raise WorkNotDone(f"The batch stands at {progress}.")


async def measure_large(count: int) -> None:
    """Each job's model takes a second, so the batch holds every slot while it is probed."""
    async with running_rig(concurrency=SLOTS) as rig:
        rig.redis.config_set("slowlog-log-slower-than", SLOW_US, "slowlog-max-len", 10**6)
        small = await rig.client.submit_batch("checked", jobs(FEW, 0), max_cost_usd=1)
        await finish(small)

        async def one_job() -> None:
            await rig.wait(await rig.submit(Load(runs=1, rounds=1)))

        rows = [["a lone job on the idle fleet, ms", await median_ms(one_job, 20)]]
        given, before, began = jobs(count, 1), rig.used_memory(), time.monotonic()
        rig.redis.slowlog_reset()
        batch = await rig.client.submit_batch("checked", given, max_cost_usd=1)
        rows += [
            ["submit, s", figure(time.monotonic() - began)],
            ["Redis memory, MB", figure((rig.used_memory() - before) / MB)],
            ["longest script of the submit, ms", scripts_ms(rig)],
            ["progress(), ms", await median_ms(batch.progress)],
            [f"progress() of a batch of {FEW}, ms", await median_ms(small.progress)],
            ["a lone job of the same tenant, ms", await median_ms(one_job, 20)],
            ["longest script while it runs, ms", scripts_ms(rig)],
        ]
        began = time.monotonic()
        await batch.cancel()
        rows.append(["a lone job during the cancel, ms", await median_ms(one_job, 20)])
        await asyncio.sleep(WATCH_CANCEL_S)
        cancelled = (await batch.progress()).by_reason.get("user_cancel", 0)
        rows += [
            [
                "runs that the cancel ends in a second",
                figure(cancelled / (time.monotonic() - began)),
            ],
            ["longest script of the cancel, ms", scripts_ms(rig)],
        ]
    print_table([f"a batch of {count:,} jobs", ""], rows)


async def time_roundsman(count: int) -> tuple[float, float]:
    async with running_rig(concurrency=SLOTS) as rig:
        given, began = jobs(count, 0), time.monotonic()
        batch = await rig.client.submit_batch("checked", given, max_cost_usd=1)
        submitted = time.monotonic()
        await finish(batch)
        return submitted - began, time.monotonic() - began


def time_dbos(count: int) -> tuple[float, float]:
    """The same work, through a queue that runs as many at once. DBOS enqueues one at a time."""
    from dbos import DBOS

    from benchmarks.peers import on_dbos

    with running_postgres() as postgres:
        terms = {"pool": str(SLOTS), "threads": "any", "ping": "no", "format": "json"}
        on_dbos.launch(url=postgres.url, **terms)
        queue = DBOS.register_queue(
            "batch", worker_concurrency=SLOTS, polling_interval_sec=on_dbos.QUEUE_POLL_S
        )
        try:
            began = time.monotonic()
            handles = [queue.enqueue(on_dbos.job, 1, 0) for _ in range(count)]
            submitted = time.monotonic()
            for handle in handles:
                handle.get_result(polling_interval_sec=on_dbos.QUEUE_POLL_S)
            return submitted - began, time.monotonic() - began
        finally:
            DBOS.destroy()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.batches", description=__doc__)
    parser.add_argument("--large", type=int, default=100_000, help="jobs, or 0 to leave it out")
    parser.add_argument("--done", type=int, default=2000, help="jobs that are run to their end")
    parser.add_argument("--dbos", action="store_true", help="run those on a DBOS queue too")
    options = parser.parse_args()
    print(machine(), flush=True)
    if options.large:
        asyncio.run(measure_large(options.large))
    if options.done:
        sides = {"Roundsman": asyncio.run(time_roundsman(options.done))}
        if options.dbos:
            sides["DBOS queue"] = time_dbos(options.done)
        head = [f"{options.done:,} jobs of one round", "submitted, s", "all done, s"]
        print_table(head, [[side, *map(figure, seconds)] for side, seconds in sides.items()])


if __name__ == "__main__":
    main()
