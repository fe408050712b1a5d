"""The work on Restate: a handler, with a durable step for each decision and for each tool call."""

import gc
import sys
from typing import Any

import restate
import uvloop

from benchmarks.peers import model
from benchmarks.work import random_text

jobs = restate.Service("jobs")


async def act() -> str:
    return random_text()


@jobs.handler()
async def job(ctx: restate.Context, load: dict[str, Any]) -> None:
    history = []

    async def decide() -> dict[str, Any]:
        return await model.decide(history, load["stream"], load["model_s"])

    for _ in range(load["rounds"]):
        decided = await ctx.run_typed("decide", decide)
        history.append((decided, await ctx.run_typed("act", act)))


waiter = restate.Workflow("waiter")


@waiter.main()
async def run(ctx: restate.WorkflowContext, _: dict[str, Any]) -> None:
    """Decide, start an export, wait for it, and decide again."""

    async def decide() -> dict[str, Any]:
        return await model.decide([], None, 0)

    await ctx.run_typed("decide", decide)
    await ctx.run_typed("export", act)
    payload = await ctx.promise("export", type_hint=int).value()
    await ctx.run_typed("decide", decide)
    await ctx.promise("result", type_hint=int).resolve(payload)


@waiter.handler()
async def signal(ctx: restate.WorkflowSharedContext, payload: int) -> int:
    await ctx.promise("export", type_hint=int).resolve(payload)
    return await ctx.promise("result", type_hint=int).value()


if __name__ == "__main__":
    gc.freeze()
    uvloop.run(restate.serve(restate.app([jobs, waiter]), host="127.0.0.1", port=int(sys.argv[1])))
