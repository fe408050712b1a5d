"""What Redis spends on a round and on a run, told apart by playing runs of two lengths."""

from benchmarks import work
from benchmarks.gauges import cpu_used, figure, print_table
from benchmarks.rig import Rig, running_rig
from benchmarks.work import Load

SHORT, LONG, USUAL = 1, 16, 8


async def cost_per_run(rig: Rig, load: Load) -> dict[str, float]:
    def sizes() -> dict[str, int]:
        written = rig.redis.info("persistence")["aof_current_size"]
        return {"memory, KB": rig.used_memory(), "append-only file, KB": written}

    before = sizes()
    with cpu_used(rig.pids) as cpu_s:
        _, _, run_ids = await rig.play(load)
    grown = {name: (size - before[name]) / 1000 for name, size in sizes().items()}
    work.check(load, await rig.transcripts(run_ids))
    totals = {"CPU, ms": 1000 * cpu_s["store"], **grown}
    return {name: total / load.runs for name, total in totals.items()}


async def size_the_store(runs: int) -> None:
    async with running_rig(concurrency=256) as rig:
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
