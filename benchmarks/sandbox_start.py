"""Time to first token when a sandbox is made on first use, against making it up front.

    python -m benchmarks.sandbox_start [--repository PATH] [--runs N] [--model-ms MS ...]

The clock runs from the backend's submit to its first `text_delta`. Both agents speak and then use
the sandbox, so both clone the repository, from a Git server on loopback that demands a token.
The model is a loopback server behind the real SDK, which waits `--model-ms` before it answers.
"""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.rig import PATIENCE_S, Rig, running_rig
from benchmarks.work import WorkNotDone
from tests.support.git_server import GitServer, git
from tests.support.processes import ROOT
from tests.support.provider import Answer, Call, Provider, Seen

TOKEN = "benchmark-token"
AGENTS = ("up_front", "lazy")


def answer(seen: Seen) -> Answer:
    if "Looking." in seen.texts("assistant"):
        return Answer("Done.")
    delay_s = float(seen.texts("user")[0]) / 1000
    return Answer(
        "Looking.", calls=[Call("shell", {"command": "git rev-parse HEAD"})], delay_s=delay_s
    )


async def first_token_ms(rig: Rig, agent: str, model_ms: float, head: str) -> float:
    began = time.perf_counter()
    run = await rig.client.submit(agent, str(model_ms))
    times = [time.perf_counter() async for event in run.events() if event.type == "text_delta"]
    packet = await run.wait(PATIENCE_S)
    if not packet.ok or any(head not in str(action.result) for action in packet.actions):
        raise WorkNotDone(f"A run did not get its clone: {packet.errors or packet.detail}")
    return (times[0] - began) * 1000


async def compare(rig: Rig, runs: int, model_ms: float, head: str) -> None:
    times: dict[str, list[float]] = {agent: [] for agent in AGENTS}
    for _ in range(runs):
        for agent in AGENTS:
            times[agent].append(await first_token_ms(rig, agent, model_ms, head))
    for percentile in (50, 95):
        up_front, lazy = (
            statistics.quantiles(times[agent], n=100, method="inclusive")[percentile - 1]
            for agent in AGENTS
        )
        figures = f"{up_front:8.0f} ms {lazy:6.0f} ms {1 - lazy / up_front:9.0%}"
        print(f"{model_ms:5.0f} ms  p{percentile} {figures}")


async def main(repository: Path, runs: int, latencies: list[float]) -> None:
    with (
        tempfile.TemporaryDirectory(prefix="roundsman-bench-") as folder,
        GitServer(Path(folder), TOKEN, source=repository.resolve()) as origin,
        Provider(answer) as provider,
    ):
        head = git(origin.bare, "rev-parse", "HEAD")
        files = len(git(origin.bare, "ls-tree", "-r", "HEAD").splitlines())
        size_mb = sum(file.stat().st_size for file in origin.bare.glob("objects/pack/*")) / 1e6
        print(f"{files} files, {size_mb:.1f} MB packed; {runs} runs of each, by turns")
        print("   model         up front      lazy  lower by")
        env = {"ORIGIN_URL": origin.url, "ORIGIN_TOKEN": TOKEN, "MODEL_URL": provider.url}
        async with running_rig(concurrency=8, app="benchmarks.sandbox_agents", **env) as rig:
            for agent in AGENTS:
                await first_token_ms(rig, agent, 0, head)  # to warm up
            for model_ms in latencies:
                await compare(rig, runs, model_ms, head)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Time to first token, with a sandbox.")
    parser.add_argument("--repository", type=Path, default=ROOT, help="a Git repository to clone")
    parser.add_argument("--runs", type=int, default=40, help="of each agent, at each latency")
    parser.add_argument("--model-ms", type=float, nargs="+", default=[0, 300])
    options = parser.parse_args()
    if options.runs < 2:
        parser.error("--runs must be 2 or more")
    asyncio.run(main(options.repository, options.runs, options.model_ms))
