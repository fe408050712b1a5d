"""The agents under chaos. A job's prompt is the JSON list of the calls for it to make."""

import json
import os
import sys
import time

from roundsman import Agent, Call, Model, Say, Scripted, ToolContext, tool
from tests.chaos.jobs import EFFECTS, FAR, MAX_OUTPUT_TOKENS, PRICE, TOOL_USD
from tests.support.fleet_app import look_up, world


def work(ctx, step, seconds):
    """The effect lands half-way, so that a fault is as likely before it as after."""
    facts = {"key": ctx.idempotency_key, "step": step, "attempt": ctx.attempt}
    world.record("began", ctx.run_id, far=FAR in sys.argv, **facts)
    time.sleep(seconds / 2)
    world.record("effect", ctx.run_id, **facts)
    time.sleep(seconds / 2)
    return ctx.attempt


def declare(name, effect):
    def call(ctx: ToolContext, step: int, seconds: float):
        return work(ctx, step, seconds)

    call.__name__ = name
    reconcile = look_up if "checked" in name else None
    queue = FAR if name.endswith(FAR) else None
    return tool(effect, cost_usd=TOOL_USD, reconcile=reconcile, queue=queue)(call)


def follow_prompt(run):
    calls = json.loads(run.prompt)["calls"]
    if run.rounds == len(calls):
        return Say("finished")
    name, arguments = calls[run.rounds]
    return Call(name, **arguments)


def hand_out(run):
    calls = [Call(name, **arguments) for name, arguments in json.loads(run.prompt)["calls"]]
    return Say("finished") if run.rounds else calls


TOOLS = [declare(name, effect) for name, effect in EFFECTS.items()]
MODEL = Model(
    "openai-chat:test-model",
    base_url=f"{os.environ['PROVIDER_URL']}/v1",
    price=PRICE,
    context_window=100_000,
    max_output_tokens=MAX_OUTPUT_TOKENS,
)

scripted = Agent("scripted", model=Scripted(follow_prompt), tools=TOOLS)
hosted = Agent("hosted", model=MODEL, tools=TOOLS)
lead = Agent("lead", model=Scripted(hand_out), tools=[scripted, hosted])
