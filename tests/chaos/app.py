"""The agents under chaos. A job's prompt is the JSON list of the calls for it to make."""

import json
import os
import time

from roundsman import Agent, Call, Model, Say, Scripted, ToolContext, tool
from tests.chaos.jobs import MAX_OUTPUT_TOKENS, PRICE, TOOL_USD
from tests.support.fleet_app import look_up, world


def work(ctx, step, seconds):
    """The effect lands half-way, so that a fault is as likely before it as after."""
    facts = {"key": ctx.idempotency_key, "step": step, "attempt": ctx.attempt}
    world.record("began", ctx.run_id, **facts)
    time.sleep(seconds / 2)
    world.record("effect", ctx.run_id, **facts)
    time.sleep(seconds / 2)
    return ctx.attempt


def declare(name, **rules):
    def call(ctx: ToolContext, step: int, seconds: float):
        return work(ctx, step, seconds)

    call.__name__ = name
    return tool(cost_usd=TOOL_USD, **rules)(call)


def follow_prompt(run):
    calls = json.loads(run.prompt)["calls"]
    if run.rounds == len(calls):
        return Say("finished")
    name, arguments = calls[run.rounds]
    return Call(name, **arguments)


TOOLS = [
    declare("look", effect="read"),
    declare("put", effect="idempotent"),
    declare("pay", effect="unsafe"),
    declare("pay_checked", effect="unsafe", reconcile=look_up),
]
MODEL = Model(
    "openai-chat:test-model",
    base_url=f"{os.environ['PROVIDER_URL']}/v1",
    price=PRICE,
    context_window=100_000,
    max_output_tokens=MAX_OUTPUT_TOKENS,
)

scripted = Agent("scripted", model=Scripted(follow_prompt), tools=TOOLS)
hosted = Agent("hosted", model=MODEL, tools=TOOLS)
