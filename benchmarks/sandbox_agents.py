"""The two agents of `sandbox_start`."""

import os

from roundsman import Agent, Ask, Call, Model, Price, Repository, RunView, Sandbox


class UpFront:
    """Has the sandbox made before the model is first asked, at the cost of one short command."""

    async def propose(self, run: RunView) -> Ask | Call:
        return Ask() if run.actions else Call("shell", command="git rev-parse HEAD")


model = Model(
    "anthropic:stand-in",
    base_url=os.environ["MODEL_URL"],
    price=Price(input=0, output=0),
    context_window=100_000,
)
sandbox = Sandbox(repository=Repository(os.environ["ORIGIN_URL"], token_env="ORIGIN_TOKEN"))

lazy = Agent("lazy", model=model, tools=[sandbox])
up_front = Agent("up_front", model=model, tools=[sandbox], harness=UpFront())
