"""Whether a round gets dearer as its run grows, and how much input a provider could cache.

python -m benchmarks.long_run
"""

import argparse
import itertools
import os
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks.gauges import machine, print_table
from benchmarks.work import WorkNotDone
from roundsman import Agent, Limits, Model, Price, RunHandle, tool
from tests.support.processes import Fleet, RedisServer
from tests.support.provider import PROTOCOLS, Answer, Call, Provider, Seen
from tests.support.provider_counts import prefix_share

ROUNDS = 500
NEIGHBOURS = 5
"""One round is too short to time, so each is the median of itself and this many either side."""
TIMED = (4096, 400)
SHARED = ((4096, 400), (4096, 2000), (16_000, 1000), (32_000, 2000), (128_000, 5000))
"""The window in tokens, and each result in characters."""
PROSE = "the quick brown fox jumps over a lazy dog and "


@tool(effect="read")
async def page(number: int, chars: int) -> str:
    """Read a page."""
    return f"{time.process_time():.6f} {(PROSE * (chars // len(PROSE) + 1))[:chars]}"


def readers(url: str) -> list[Agent]:
    """The worker's agents: this file is its app too."""
    return [
        Agent(
            f"{protocol}-{window}",
            model=Model(
                f"{protocol}:reader",
                base_url=url if protocol == "anthropic" else f"{url}/v1",
                price=Price(input=0, output=0),
                context_window=window,
            ),
            instructions="Read every page.",
            tools=[page],
            limits=Limits(max_rounds=2 * ROUNDS),
        )
        for protocol in PROTOCOLS
        for window in {window for window, _ in SHARED}
    ]


if provider_url := os.environ.get("LONG_RUN_PROVIDER"):
    globals().update({agent.name: agent for agent in readers(provider_url)})


def reading(rounds: int, chars: int) -> Callable[[Seen], Answer]:
    numbers = itertools.count(1)

    def script(seen: Seen) -> Answer:
        if not seen.tools:
            return Answer(f"Notes: {PROSE * 10}")
        if (number := next(numbers)) > rounds:
            return Answer("Done.")
        return Answer(thinking=PROSE, calls=[Call("page", {"number": number, "chars": chars})])

    return script


def play(
    fleet: Fleet, provider: Provider, protocol: str, rounds: int, window: int, chars: int
) -> RunHandle:
    provider.window = window
    provider.requests.clear()
    provider.play(reading(rounds, chars))
    run = fleet.client.submit(f"{protocol}-{window}", "Read.")
    if not (packet := run.wait()).ok:
        raise WorkNotDone(f"A run ended with {packet.reason}: {packet.detail}")
    return run


def costs_ms(run: RunHandle) -> dict[int, float]:
    """The worker's CPU from each round's tool call to the next's, with any summary between."""
    results = [entry.data["result"] for entry in run.log(limit=10**6) if entry.kind == "closed"]
    clock = [float(result.split()[0]) for result in results]
    return {n: (now - then) * 1000 for n, (then, now) in enumerate(itertools.pairwise(clock), 2)}


def compactions(run: RunHandle) -> str:
    levels = Counter(e.data["level"] for e in run.log(limit=10**6) if e.kind == "compacted")
    return ", ".join(f"{count} of level {level}" for level, count in sorted(levels.items())) or "0"


def round_costs(fleet: Fleet, provider: Provider, protocol: str, repeats: int) -> Sequence[str]:
    play(fleet, provider, protocol, 60, *TIMED)  # a cold first run would flatter the ratio
    runs = [play(fleet, provider, protocol, ROUNDS + NEIGHBOURS, *TIMED) for _ in range(repeats)]
    costs = list(map(costs_ms, runs))

    def around(round: int, cost: dict[int, float]) -> float:
        return statistics.median(cost[round + n] for n in range(-NEIGHBOURS, NEIGHBOURS + 1))

    def mean(first: int, last: int, cost: dict[int, float]) -> float:
        return statistics.mean(cost[round] for round in range(first, last + 1))

    rows = [
        (
            around(10, cost),
            around(ROUNDS, cost),
            around(ROUNDS, cost) / around(10, cost),
            mean(ROUNDS - 99, ROUNDS, cost) / around(10, cost),
        )
        for cost in costs
    ]
    medians = (f"{statistics.median(column):.2f}" for column in zip(*rows, strict=True))
    return protocol, *medians, compactions(runs[0])


def shares(fleet: Fleet, provider: Provider, window: int, chars: int) -> Sequence[str]:
    row = [f"{window:,}", f"{chars:,}"]
    for protocol in PROTOCOLS:
        play(fleet, provider, protocol, 99, window, chars)
        row.append(f"{prefix_share(provider.requests):.1%}")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="500-round runs on each protocol")
    parser.add_argument("--only", choices=["cost", "prefix"])
    options = parser.parse_args()
    print(machine())
    with (
        tempfile.TemporaryDirectory(prefix="roundsman-bench-") as folder,
        RedisServer(Path(folder, "redis"), fsync="no") as server,
        Provider() as provider,
        Fleet(server, Path(folder), "benchmarks.long_run") as fleet,
    ):
        fleet.start(LONG_RUN_PROVIDER=provider.url)
        if options.only != "prefix":
            header = ["protocol", "round 10, ms", "round 500, ms", "ratio"]
            header += ["mean of 401 to 500, over round 10", "compactions"]
            print_table(
                header, [round_costs(fleet, provider, p, options.repeats) for p in PROTOCOLS]
            )
        if options.only != "cost":
            header = ["window, tokens", "result, characters", *PROTOCOLS]
            print_table(header, [shares(fleet, provider, *sizes) for sizes in SHARED])


if __name__ == "__main__":
    main()
