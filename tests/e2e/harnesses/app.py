"""One shop agent in each framework. With CHANGED set, a deploy has taken a tool from its twin."""

import asyncio
import importlib
import os
import time

import httpx2
from pydantic import SecretStr

from roundsman import Agent, Limits, Model, Price, WaitFor
from roundsman.harnesses import tool_context
from tests.support.world import World

world = World(os.environ["WORLD"])
MODEL = Model(
    "openai-chat:test-model",
    base_url=f"{os.environ['PROVIDER']}/v1",
    api_key_env="SHOP_API_KEY",
    price=Price(input=1, output=2),
    context_window=1_000_000,
    max_output_tokens=1000,
)
RULES = {
    "find": {"effect": "read"},
    "meet": {"effect": "read", "timeout_s": 20},
    "refund": {"approval": lambda usd: usd > 100},
    "export": {"effect": "idempotent"},
    "consult": {"effect": "read"},
    "read_config": {"effect": "read"},
}


def note(what, **facts):
    world.record(what, tool_context().run_id, **facts)


def find(order: int) -> str:
    """Find an order."""
    note("find", order=order)
    return f"Order {order} has shipped."


async def meet(name: str) -> str:
    """Wait for the other call."""
    note("meet")
    while len(world.seen("meet", tool_context().run_id)) < 2:
        await asyncio.sleep(0.02)
    return f"{name} met"


def refund(usd: float) -> str:
    """Refund an amount."""
    note("refund", usd=usd)
    return f"Refunded {usd:g}."


async def close_account(name: str) -> str:
    """Close an account."""
    note("close_account", name=name)
    return f"Closed {name}."


def pay(gate: str) -> str:
    """Pay a supplier."""
    note("pay")
    while not world.is_open(gate):
        time.sleep(0.02)
    return "Paid."


def ship(order: int) -> str:
    """Ship an order."""
    note("ship")
    raise ConnectionResetError("after the carrier had it")


def export(what: str):
    """Have the vendor export something."""
    note("export")
    return WaitFor("export", timeout_s=600)


def read_config(name: str) -> str:
    """Read a setting."""
    return f"{name}={os.environ['SHOP_API_KEY']}"


def log_in(password: SecretStr) -> str:
    """Log in."""
    given = password if isinstance(password, str) else password.get_secret_value()
    note("log_in", password=given)
    return f"Logged in with {given}."


async def go_round(prompt: str) -> str:
    """Ask a provider directly, and hide any error."""
    body = {"model": "test-model", "messages": [{"role": "user", "content": prompt}]}
    try:
        async with httpx2.AsyncClient() as client:
            return (await client.post(f"{MODEL.base_url}/chat/completions", json=body)).text
    except Exception:
        return "Nothing."


def agents_of(name):
    framework = importlib.import_module(f"tests.support.frameworks.{name}")

    async def consult(prompt: str) -> str:
        """Ask an expert."""
        return await framework.ask_nested(prompt)

    tools = [find, meet, refund, close_account, pay, ship, export, read_config, log_in]
    tools += [go_round, consult]
    changed = tools[1:] if os.environ.get("CHANGED") else tools
    for agent, functions in ((name, tools), (f"{name}-twin", changed)):
        rules = {f.__name__: RULES[f.__name__] for f in functions if f.__name__ in RULES}
        harness = framework.harness(functions, rules=rules, flagged=["close_account"])
        yield Agent(agent, model=MODEL, harness=counted(harness), limits=Limits(max_rounds=250))


def counted(harness):
    run = harness.run

    async def note_and_run(port):
        world.record("loop", port.run_id)
        await run(port)

    harness.run = note_and_run
    return harness


for each in os.environ["FRAMEWORKS"].split():
    globals().update({agent.name: agent for agent in agents_of(each)})
