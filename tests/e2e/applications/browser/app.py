"""A support agent whose model is the tests' provider. Each HIDDEN word is for operators alone."""

import os

from roundsman import (
    Agent,
    Call,
    Model,
    Price,
    Question,
    Say,
    Scripted,
    ToolContext,
    ToolError,
    WaitFor,
    ask_user,
    tool,
)
from tests.support.fleet_app import held_at, world


@tool(effect="read")
def find_order(note: str = "", gate: str | None = None):
    held_at(gate)
    return "HIDDEN result"


@tool(effect="read")
def break_down():
    raise ToolError("HIDDEN error")


@tool(effect="unsafe", approval=True)
def refund(ctx: ToolContext, usd: int, note: str = ""):
    world.record("refund", ctx.run_id, usd=usd)
    return "HIDDEN receipt"


@tool(effect="read")
def ask_count():
    return Question("How many?", answer=int)


@tool(effect="read")
def await_vendor():
    return WaitFor("HIDDEN-signal")


clerk = Agent(
    "clerk",
    model=Scripted(
        [
            [Say("HIDDEN musing"), Call("ask_user", question="Which order?")],
            Call("refund", usd=5, note="HIDDEN argument"),
            Say("HIDDEN report"),
        ]
    ),
    tools=[ask_user, refund],
)

support = Agent(
    "support",
    model=Model(
        "anthropic:test-model",
        base_url=os.environ["PROVIDER_URL"],
        price=Price(input=1, output=2),
        context_window=100_000,
    ),
    instructions="HIDDEN instructions",
    tools=[find_order, break_down, refund, ask_user, ask_count, await_vendor, clerk],
)

echo = Agent("echo", model=Scripted(lambda run: Say((run.messages or [run.prompt])[-1])))
