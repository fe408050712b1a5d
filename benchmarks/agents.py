"""The work as Roundsman agents. A run's `data` gives its rounds and its model's delay."""

import asyncio

from benchmarks.work import decision, random_text
from roundsman import Agent, Call, Limits, Progress, RunView, Scripted, tool

LIMITS = Limits(max_rounds=1000)


@tool(effect="unsafe")
async def act(turn: int, at: float) -> str:
    """Do one thing."""
    return random_text()


@tool(effect="unsafe")
def act_in_thread(turn: int, at: float) -> str:
    """Do one thing."""
    return random_text()


async def all_rounds_played(run: RunView) -> Progress:
    return Progress(missing=["More rounds."] if run.rounds < run.data["rounds"] else [])


def caller_of(tool_name: str) -> Scripted:
    async def decide(run: RunView) -> Call:
        if model_s := run.data["model_s"]:
            await asyncio.sleep(model_s)
        return Call(tool_name, **decision(run.rounds))

    return Scripted(decide)


on_the_loop, in_threads = (
    Agent(name, model=caller_of(its.name), tools=[its], done_when=all_rounds_played, limits=LIMITS)
    for name, its in (("async", act), ("threads", act_in_thread))
)
