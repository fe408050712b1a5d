"""What Redis spends on a round and on a run, and what a finished run keeps of its memory."""

import asyncio
import secrets
from typing import NamedTuple

from benchmarks import work
from benchmarks.gauges import cpu_used, figure, print_table
from benchmarks.rig import Rig, running_rig
from benchmarks.server import running_model
from benchmarks.work import MODEL_URL, Load
from roundsman.core.views.summary import TITLE_CHARS
from roundsman.store.retention.files import Archive
from roundsman_dispatcher.archiver import Archiver

SHORT, LONG, USUAL = 1, 16, 8
NO_PACKING = {"pack_after_s": 10**9}
"""For the fleet's dispatcher, so that the benchmark says when runs are packed."""
SIGNALS_EXPIRE_S = 2.5


class Kind(NamedTuple):
    agent: str = "checked"
    prompt: str = "Work."
    has_key: bool = False


KINDS = {
    "scripted": Kind(),
    "with 1,000 characters of live text a round": Kind(agent="streamed"),
    f"with a prompt of {TITLE_CHARS} characters": Kind(prompt="w" * TITLE_CHARS),
    "with an idempotency key": Kind(has_key=True),
}


async def cost_per_run(rig: Rig, load: Load) -> dict[str, float]:
    def sizes() -> dict[str, int]:
        written = rig.redis.info("persistence")["aof_current_size"]
        return {"memory until it is packed, KB": rig.used_memory(), "append-only file, KB": written}

    before = sizes()
    with cpu_used(rig.pids) as cpu_s:
        _, _, run_ids = await rig.play(load)
    grown = {name: (size - before[name]) / 1000 for name, size in sizes().items()}
    work.check(load, await rig.transcripts(run_ids))
    totals = {"CPU, ms": 1000 * cpu_s["store"], **grown}
    return {name: total / load.runs for name, total in totals.items()}


async def size_rounds(runs: int) -> None:
    """Runs of two lengths tell the cost of a round from that of a run."""
    async with running_rig(concurrency=256, settings=NO_PACKING) as rig:
        rig.redis.config_set("auto-aof-rewrite-percentage", 0)  # so that the file only grows
        await rig.play(Load(min(runs, 256)))
        short = await cost_per_run(rig, Load(runs, SHORT))
        long = await cost_per_run(rig, Load(runs, LONG))
    rows = []
    for name in short:
        per_round = (long[name] - short[name]) / (LONG - SHORT)
        per_run = short[name] - SHORT * per_round
        rows.append([name, *map(figure, (per_round, per_run, per_run + USUAL * per_round))])
    header = ["Redis", "each round", "each run, besides", f"a finished run of {USUAL} rounds"]
    print_table(header, rows)


async def play(rig: Rig, kind: Kind, runs: int) -> list[str]:
    terms = {"data": {"rounds": USUAL, "model_s": 0}, "limits": {"max_rounds": USUAL}}
    keys = (secrets.token_hex() if kind.has_key else None for _ in range(runs))
    submits = (rig.client.submit(kind.agent, kind.prompt, idempotency_key=k, **terms) for k in keys)
    await rig.wait(handles := await asyncio.gather(*submits))
    return [run.id for run in handles]


async def settled_memory(rig: Rig) -> int:
    await asyncio.sleep(SIGNALS_EXPIRE_S)
    rig.redis.slowlog_reset()
    return rig.used_memory()


async def life_of_a_run(rig: Rig, kind: Kind, runs: int) -> list[float]:
    """Its bytes as it ends, packed and archived; then the ms of CPU that packing it took."""
    archive = Archive(str(rig.fleet.folder / "archive"), rig.fleet.prefix)
    archiver = Archiver(rig.store, archive, pack_after_ms=0, retention_ms=0)
    before = await settled_memory(rig)
    run_ids = await play(rig, kind, runs)
    sizes = [await settled_memory(rig)]
    with cpu_used({role: rig.pids[role] for role in ("client", "store")}) as cpu_s:
        while await archiver.pack_some():
            pass
    work.check(Load(runs, USUAL), await rig.transcripts(run_ids))
    sizes.append(await settled_memory(rig))
    while await archiver.move_some():
        pass
    sizes.append(await settled_memory(rig))
    totals = [*(size - before for size in sizes), 1000 * cpu_s["client"], 1000 * cpu_s["store"]]
    return [total / runs for total in totals]


async def size_finished_runs(runs: int) -> None:
    with running_model() as url:
        terms = {"app": "benchmarks.streamed_agents", MODEL_URL: url}
        async with running_rig(concurrency=256, settings=NO_PACKING, **terms) as rig:
            # Redis keeps each script, and statistics of each command, from its first use.
            await life_of_a_run(rig, Kind(agent="streamed", has_key=True), runs)
            lives = {name: await life_of_a_run(rig, kind, runs) for name, kind in KINDS.items()}
    sizes = ["as it ends, bytes", "packed", "archived"]
    header = [f"a run of {USUAL} rounds", *sizes, "packing, dispatcher's ms", "Redis's ms"]
    print_table(header, [[name, *map(figure, life)] for name, life in lives.items()])


async def size_the_store(runs: int) -> None:
    await size_rounds(runs)
    await size_finished_runs(runs)
