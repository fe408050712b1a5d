"""The agent on DBOS, by Pydantic AI's `DBOSDurability`, with its tool as a step."""

import asyncio
from collections.abc import Sequence

from dbos import DBOS, SetWorkflowID
from pydantic_ai.durable_exec.dbos import DBOSDurability

from benchmarks.frameworks.agent import NO_LIMIT, act, new_agent, transcript
from benchmarks.peers.on_dbos import launch
from benchmarks.work import Load, Transcript, prompt

agent = new_agent(DBOS.step(name="framework_act")(act), capabilities=[DBOSDurability()])


@DBOS.workflow()
async def framework_job(rounds: int) -> str:
    return (await agent.run(prompt(rounds), usage_limits=NO_LIMIT)).output


class Runner:
    def __init__(self, **tuning: str) -> None:
        launch(**tuning)
        self._loop = asyncio.Runner()

    def play(self, load: Load, run_ids: Sequence[str]) -> None:
        async def call(run_id: str) -> None:
            with SetWorkflowID(run_id):
                await framework_job(load.rounds)

        async def call_all() -> None:
            await asyncio.gather(*map(call, run_ids))

        self._loop.run(call_all())

    def transcript(self, run_id: str) -> Transcript:
        steps = DBOS.list_workflow_steps(run_id)

        def outputs(name: str) -> list:
            return [step["output"] for step in steps if step["function_name"].endswith(name)]

        return transcript(outputs("model.request"), outputs("framework_act"))
