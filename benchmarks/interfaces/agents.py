"""Agents whose runs are long, wide, deep or heavy. A run's `data` says how much."""

import os

from benchmarks.agents import act, caller_of
from roundsman import Agent, Call, Limits, RunView, Say, Scripted, Webhook, tool
from roundsman.authoring.scripted import Step

IDLE_AGENTS = "BENCH_IDLE_AGENTS"
"""The variable that says how many more agents there are, each with a sink of its own."""
DEPTH = 10
LIMITS = Limits(max_rounds=100_000, max_depth=DEPTH, max_children=1000)


@tool(effect="read")
async def fetch(number: int, chars: int) -> str:
    """Return that much text."""
    return os.urandom(chars // 2).hex()


def fetch_all(run: RunView) -> Step:
    calls = [Call("fetch", number=n, chars=run.data["chars"]) for n in range(run.data["calls"])]
    return Say("Done.") if run.rounds else calls


def parent_of(child: Agent, name: str) -> Agent:
    def delegate(run: RunView) -> Step:
        calls = [Call(child.name, task=f"Part {n}.") for n in range(run.data["children"])]
        return Say("Done.") if run.rounds else calls

    return Agent(name, model=Scripted(delegate), tools=[child], limits=LIMITS)


brief = Agent("brief", model=Scripted([Say("Done.")]))
long = Agent("long", model=caller_of(act.name), tools=[act], limits=LIMITS)
wide = Agent("wide", model=Scripted(fetch_all), tools=[fetch], limits=LIMITS)
tree = deep = parent_of(wide, "tree")
for level in range(2, DEPTH + 1):
    deep = parent_of(deep, "deep" if level == DEPTH else f"level-{level}")

for number in range(int(os.environ.get(IDLE_AGENTS, 0))):
    sink = Webhook(f"http://127.0.0.1:9/{number}", secret_env="BENCH_SECRET")  # never called
    globals()[f"idle_{number}"] = Agent(f"idle-{number}", model=Scripted([]), on_end=[sink])
