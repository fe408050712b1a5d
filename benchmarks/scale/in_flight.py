"""Thousands of runs in their model calls at once, on one worker."""

from bisect import bisect_left
from collections.abc import Iterable

from benchmarks import work
from benchmarks.gauges import figure, memory_samples, print_table
from benchmarks.rig import running_rig
from benchmarks.work import Load


def most_at_once(ends: Iterable[float], seconds: float) -> int:
    """Of calls that each lasted at least `seconds`, and ended at these times."""
    ordered = sorted(ends)
    return max(bisect_left(ordered, end + seconds) - place for place, end in enumerate(ordered))


async def fill_a_worker(load: Load) -> None:
    async with running_rig(concurrency=load.runs) as rig:
        with memory_samples(rig.pids["worker"]) as resident_mb:
            began, ended, run_ids = await rig.play(load)
        transcripts = await rig.transcripts(run_ids)
        work.check(load, transcripts)
        takeovers = rig.fleet.metric("roundsman_takeovers_total")
    first_calls = (transcript[0][0]["at"] for transcript in transcripts)
    idle_mb, peak_mb = resident_mb[0], max(resident_mb)
    figures = {
        "runs completed": len(transcripts),
        "most in a model call at once": most_at_once(first_calls, load.model_s),
        "leases lost": takeovers,
        f"seconds (ideal {load.rounds * load.model_s:g})": ended - began,
        "worker's memory when idle, MB": idle_mb,
        "worker's peak memory, MB": peak_mb,
        "memory per run in flight, KB": 1000 * (peak_mb - idle_mb) / load.runs,
    }
    title = f"{load.runs:,} runs of {load.rounds} rounds, with a {load.model_s:g} s model"
    print_table([title, "one worker"], [[name, figure(value)] for name, value in figures.items()])
