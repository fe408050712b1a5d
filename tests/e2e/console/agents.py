"""The agents of the console's tests. A job's `data` lists the calls of its one working turn."""

import asyncio
import io
import os
import time

from PIL import Image

from roundsman import (
    Agent,
    Allow,
    Attachment,
    Call,
    Model,
    Price,
    Review,
    Say,
    Scripted,
    ToolContext,
    TransientError,
    WaitFor,
    Webhook,
    ask_user,
    tool,
)
from roundsman_kit.northstar import northstar
from roundsman_worker.round import earlier_writes
from tests.support.world import World

earlier_writes.MIN_ATTEMPT_WAIT_S = 0  # or a run would wait half a minute for a write that hangs

world = World(os.environ["WORLD"])
provider_url = os.environ["PROVIDER_URL"]


@tool(effect="read", cost_usd=0.01)
def echo(text: str, times: int = 1):
    return text * times


@tool(effect="idempotent", approval=True)
def refund(ctx: ToolContext, order: str, usd: float):
    world.record("refunded", ctx.run_id, order=order, usd=usd)
    return f"refunded {order}"


@tool(effect="unsafe", timeout_s=0.1)
def ship(gate: str):
    while not world.is_open(gate):
        time.sleep(0.02)
    return "delivery 77 is on its way"


@tool(effect="read", retries=0)
def check_stock(gate: str):
    if not world.is_open(gate):
        raise TransientError("the warehouse is down")
    return "in stock"


@tool(effect="unsafe", approval=lambda usd: usd > 100)
def pay(ctx: ToolContext, to: str, usd: float, currency: str = "USD"):
    world.record("paid", ctx.run_id, to=to, usd=usd)
    return f"paid {to}"


@tool(effect="unsafe")
def wire(ctx: ToolContext, gate: str):
    world.record("wiring", ctx.run_id)
    while not world.is_open(gate):
        time.sleep(0.02)
    return "wired"


@tool(effect="read")
def parcel():
    return WaitFor("parcel", result=str)


@tool(effect="read", cost_usd=0.02)
async def search(ctx: ToolContext):
    world.record("searching", ctx.run_id)
    await asyncio.Event().wait()


@tool(effect="read")
def photo():
    Image.new("RGB", (40, 30), "teal").save(file := io.BytesIO(), "PNG")
    return Attachment(file.getvalue(), "parcel.png")


@tool(effect="read", queue="unstaffed")
def weigh():
    return "2 kg"


def suspect_fraud(call, run):
    suspect = call.arguments.get("to") == "mallory"
    return Review("This payee is on the fraud list.") if suspect else Allow()


def follow_data(run):
    if run.rounds or not run.data:
        return Say("finished")
    return [Call(name, **arguments) for name, arguments in run.data]


support = Agent(
    "support",
    model=Scripted(follow_data),
    tools=[echo, refund, ship, check_stock, ask_user, parcel],
)

reader = Agent(
    "reader",
    model=Scripted(follow_data),
    models={"terse": Scripted([Say("No.")])},
    tools=[search, photo, weigh],
)

payer = Agent("payer", model=Scripted(follow_data), tools=[pay, wire], policy=suspect_fraud)

boss = Agent(
    "boss", model=Scripted([Call("support", task="See to it"), Say("all done")]), tools=[support]
)

terms = {"price": Price(input=1, output=2), "context_window": 100_000}
writer = Agent("writer", model=Model("openai-chat:test", base_url=f"{provider_url}/v1", **terms))

unheard = Agent(
    "unheard",
    model=Scripted([Say("finished")]),
    on_end=[Webhook(f"{provider_url}/hook", "A_SECRET_THAT_IS_NOT_SET")],
)

__all__ = ["boss", "northstar", "payer", "reader", "support", "unheard", "writer"]
