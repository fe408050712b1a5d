"""Many seeds in several processes, each with a server of its own, added up as they come."""

import gc
import multiprocessing
import os
import signal
from collections import Counter, defaultdict
from dataclasses import replace
from multiprocessing.connection import wait

from tests.simulation.mutations import without
from tests.simulation.server import own_server
from tests.simulation.simulate import Result, add_up, describe

SEEDS_SHOWN = 8
SEEDS_PER_COLLECTION = 10


class Totals:
    def __init__(self):
        self.seeds = self.failed = 0
        self.examples = defaultdict(dict)
        """By check, the first few seeds that fail it, and how."""
        self._failures = Counter()
        self._tally = {}

    def add(self, result):
        self.seeds += 1
        self.failed += bool(result.violations)
        self._tally = add_up([self._tally, result.tally])
        for check, detail in dict(result.violations).items():
            self._failures[check] += 1
            if len(self.examples[check]) < SEEDS_SHOWN:
                self.examples[check][result.seed] = detail

    def tally_lines(self):
        yield f"seeds: {self.seeds}"
        for heading, counts in self._tally.items():
            total = (
                f" ({counts.total()})" if heading in ("faults", "endings", "resolutions") else ""
            )
            yield f"{heading}{total}: " + ", ".join(f"{n} {k}" for k, n in counts.most_common())

    def violation_lines(self):
        yield f"seeds with violations: {self.failed}"
        for check, details in self.examples.items():
            yield f"  {check}: {self._failures[check]}, such as {list(details)}"
            yield f"    {next(iter(details.values()))}"


def run_batch(simulate, seeds, jobs, safeguard):
    """Yield each result, without its history. After SIGINT, no further seed is begun."""
    context = multiprocessing.get_context("fork")
    stop, pipes = context.Event(), []
    signal.signal(signal.SIGINT, lambda *_: stop.set())
    for job in range(jobs):
        ours, theirs = context.Pipe(duplex=False)
        share = simulate, seeds[job::jobs], safeguard, theirs, stop
        context.Process(target=_run_share, args=share).start()
        theirs.close()
        pipes.append(ours)
    while pipes:
        for pipe in wait(pipes):
            try:
                yield pipe.recv()
            except EOFError:
                pipes.remove(pipe)


def _run_share(simulate, seeds, safeguard, pipe, stop):
    os.setpgid(0, 0)  # so that a terminal's SIGINT stops no server in the middle of a seed
    parent = os.getppid()
    gc.freeze()
    gc.disable()
    with own_server() as connection, without(safeguard):
        for done, seed in enumerate(seeds):
            if stop.is_set() or os.getppid() != parent:
                break
            pipe.send(_run_seed(simulate, connection, seed))
            if done % SEEDS_PER_COLLECTION == 0:
                gc.collect()


def _run_seed(simulate, connection, seed):
    try:
        return replace(simulate(connection, seed), notes=[])
    except Exception as error:
        return Result(seed, [], [("nothing_raises", describe(error))], {})
