"""The agent on Restate, by its SDK's `RestateAgent`, with each tool call as a durable step."""

import gc
import sys
from functools import cache
from typing import Any

import restate
import uvloop
from restate.ext.pydantic import RestateAgent, _serde

from benchmarks.frameworks.agent import NO_LIMIT, new_agent
from benchmarks.work import prompt

# The SDK builds a schema anew for each value that it stores, which would be most of its cost.
_serde.TypeAdapter = cache(_serde.TypeAdapter)

jobs = restate.Service("jobs")
agent = RestateAgent(new_agent(), auto_wrap_tools=True)


@jobs.handler()
async def job(ctx: restate.Context, load: dict[str, Any]) -> str:
    return (await agent.run(prompt(load["rounds"]), usage_limits=NO_LIMIT)).output


if __name__ == "__main__":
    gc.freeze()
    uvloop.run(restate.serve(restate.app([jobs]), host="127.0.0.1", port=int(sys.argv[1])))
