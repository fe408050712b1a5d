"""The APP of the commands' tests. The shop does what the prompt's first word says."""

from __future__ import annotations

import asyncio
import os
from dataclasses import dataclass
from pathlib import Path

from pydantic import BaseModel

from roundsman import Agent, Call, Limits, Say, Scripted, ToolContext, tool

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
    tools=[look, refund, charge, hold, crash],
    limits=Limits(max_cost_usd=1),
)


def hand_on(run):
    return Say("The shop saw to it.") if run.actions else Call("shop", task=run.prompt)


boss = Agent("boss", model=Scripted(hand_on), tools=[shop])
