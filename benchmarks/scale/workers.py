"""One worker against several: with the same work in all, and with the same work for each."""

from operator import truediv

from benchmarks import work
from benchmarks.gauges import cpu_used, print_table, with_spread
from benchmarks.rig import Rig, running_rig
from benchmarks.work import Load

SLOTS = 256
RUN_LENGTHS = (8, 50)
NO_PACKING = {"pack_after_s": 86_400}
"""Or one sample would be charged for packing the runs of another."""


async def cost_per_round(rig: Rig, load: Load) -> dict[str, float]:
    def sent_kb() -> float:
        return rig.redis.info("stats")["total_net_output_bytes"] / 1000

    before_kb = sent_kb()
    with cpu_used(rig.pids) as cpu_s:
        _, _, run_ids = await rig.play(load)
    totals = {
        "CPU, ms": 1000 * sum(cpu_s.values()),
        "of which Redis's": 1000 * cpu_s["store"],
        "read from Redis, KB": sent_kb() - before_kb,
    }
    work.check(load, await rig.transcripts(run_ids))
    return {name: total / load.total_rounds for name, total in totals.items()}


async def compare_fleets(total_rounds: int, workers: int = 4, repeats: int = 3) -> None:
    rows = []
    async with (
        running_rig(concurrency=SLOTS, settings=NO_PACKING) as one,
        running_rig(concurrency=SLOTS, workers=workers, settings=NO_PACKING) as several,
    ):
        for rig in (one, several):
            await rig.play(Load(max(1, total_rounds // 20)))
        for rounds in RUN_LENGTHS:
            load = Load(max(1, total_rounds // rounds), rounds)
            sides = (one, load), (several, load), (several, Load(load.runs * workers, rounds))
            turns = [[await cost_per_round(*side) for side in sides] for _ in range(repeats)]
            for name in turns[0][0]:
                alone, *shared = ([turn[n][name] for turn in turns] for n in range(len(sides)))
                ratios = (list(map(truediv, each, alone)) for each in shared)
                rows.append(
                    [f"runs of {rounds} rounds: {name}", *map(with_spread, (alone, *ratios))]
                )
    header = [f"{workers} workers, ratio", f"with {workers} times the runs, ratio"]
    print_table(["each round", "1 worker", *header], rows)
