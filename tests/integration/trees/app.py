"""A tree whose leaves call tools in another network. A task names a tool and its arguments."""

import json
import os

from roundsman import Agent, Call, Model, Price, Say, Scripted, ToolContext, tool
from tests.support.fleet_app import effect, look_up, world


def declare(name, **rules):
    def call(ctx: ToolContext, before: str | None = None, after: str | None = None):
        world.record("key", ctx.run_id, value=os.environ.get("LEAF_KEY"))
        return effect(ctx, before, after)

    return tool(name=name, queue="lab", **rules)(call)


def hand_out(run):
    return Say("Done.") if run.rounds else [Call("leaf", task=json.dumps(t)) for t in run.data]


leaf = Agent(
    "leaf",
    model=Model(
        "openai-chat:test-model",
        base_url=f"{os.environ['PROVIDER_URL']}/v1",
        api_key_env="LEAF_KEY",
        price=Price(input=1, output=2),
        context_window=100_000,
    ),
    tools=[
        declare("look", effect="read"),
        declare("put", effect="idempotent"),
        declare("pay", effect="unsafe"),
        declare("pay_checked", effect="unsafe", reconcile=look_up),
    ],
)
root = Agent("root", model=Scripted(hand_out), tools=[leaf])
