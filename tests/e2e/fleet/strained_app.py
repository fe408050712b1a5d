"""Agents whose tools hang, hog the GIL or use up the open files. A job's `data` is `doer`'s."""

import asyncio
import ctypes
import os
import resource
import threading
import time
from contextlib import asynccontextmanager, suppress

from roundsman import Agent, Ask, Model, Price, Scripted, ToolContext, tool
from roundsman_worker.process import service, watchdog
from tests.support.fleet_app import block_the_loop, effect, follow_data, held_at, pay, world

service.RECOVERY_S = service.EXIT_GRACE_S = 2
if most := int(os.environ.get("OPEN_FILES", 0)):
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
if seconds := os.environ.get("LOOP_DEAD_S"):
    watchdog.LOOP_DEAD_S = float(seconds)


@tool(effect="read", timeout_s=0.2, retries=0)
def hang(ctx: ToolContext, n: int = 0):
    world.record("hung", ctx.run_id)
    threading.Thread(target=threading.Event().wait, daemon=False).start()
    threading.Event().wait()


@tool(effect="unsafe")
def hold_the_gil(ctx: ToolContext, seconds: int):
    ctypes.PyDLL(None).sleep(seconds)  # one long C call, as a bad regex is, but with no load
    return effect(ctx, None, None)


@tool(effect="read", retries=0)
def spin(until: float, n: int = 0):
    while time.time() < until:
        pass


@tool(effect="read")
def use_up_files(until: str, leak: bool = False):
    """Takes each that comes free."""
    taken = []
    while True:
        with suppress(OSError):
            while True:
                taken.append(os.dup(2))
        if world.is_open(until):
            break
        time.sleep(0.02)
    for descriptor in [] if leak else taken:
        os.close(descriptor)


@tool(effect="unsafe")
def wait_for(ctx: ToolContext, gate: str):
    world.record("began", ctx.run_id)
    held_at(gate)


@asynccontextmanager
async def lifespan():
    world.record("entered", None)
    yield
    if os.environ.get("LIFESPAN_HANGS"):
        await asyncio.Event().wait()


class AskAtGate:
    async def propose(self, run):
        world.record("began", run.id)
        while not world.is_open(run.data):
            await asyncio.sleep(0.02)
        return Ask()


TOOLS = [hang, hold_the_gil, spin, use_up_files, wait_for, pay, block_the_loop]
doer = Agent("doer", model=Scripted(follow_data), tools=TOOLS, lifespan=lifespan)

if url := os.environ.get("PROVIDER_URL"):
    terms = {"price": Price(input=1, output=2), "context_window": 100_000}
    model = Model("openai-chat:test-model", base_url=f"{url}/v1", **terms)
    chat = Agent("chat", model=model, harness=AskAtGate())
