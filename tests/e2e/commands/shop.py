"""The APP of the commands' tests. The shop does what the prompt's first word says."""

from __future__ import annotations

import asyncio
import os
import time
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from roundsman import Agent, Call, Limits, Say, Scripted, ToolContext, TransientError, tool
from roundsman_worker.round import earlier_writes

earlier_writes.MIN_ATTEMPT_WAIT_S = 0  # or a run would wait half a minute for a write that hangs

print("shop is being imported")


@dataclass
class Item:
    name: str


class Order(BaseModel):
    item: Item


@tool(effect="read", cost_usd=0.25)
def look(ctx: ToolContext, order: Order) -> str:
    """Look at an order."""
    print("a tool prints")
    return f"{order.item.name} for {ctx.tenant} with {ctx.data}"


@tool(effect="idempotent", approval=True)
def refund(note: str) -> str:
    """Refund an order."""
    return f"refunded {note}"


@tool(effect="unsafe")
def charge(note: str) -> str:
    """Charge a card."""
    raise RuntimeError("the line went dead")


@tool(effect="read")
async def hold(note: str) -> str:
    """Wait for a file."""
    Path(f"{note}.held").touch()
    while not Path(f"{note}.go").exists():
        await asyncio.sleep(0.02)
    return f"released in {os.environ.get('SHOP_BRANCH')}"


@tool(effect="unsafe", approval=True, timeout_s=0.1)
def ship(note: str, carrier: str = "post") -> str:
    """Run on past the time-out, until there is a file."""
    while not Path(f"{note}.go").exists():
        time.sleep(0.02)
    return f"shipped by {carrier}"


@tool(effect="read", retries=0)
def count(note: str) -> str:
    """Fail until there is a file."""
    if not Path(f"{note}.go").exists():
        raise TransientError("the warehouse is down")
    return "in stock"


@tool(effect="read")
def crash(note: str) -> str:
    """Take the worker down."""
    os._exit(9)


def next_step(run):
    if run.actions:
        return Say(f"Done: {run.actions[-1].result}")
    name, _, note = run.prompt.partition(" ")
    return Call(name, order={"item": {"name": note}}) if name == "look" else Call(name, note=note)


shop = Agent(
    "shop",
    model=Scripted(next_step),
    tools=[look, refund, charge, hold, ship, count, crash],
    limits=Limits(max_cost_usd=1),
)


def hand_on(run):
    return Say("The shop saw to it.") if run.actions else Call("shop", task=run.prompt)


boss = Agent("boss", model=Scripted(hand_on), tools=[shop])
