"""The agents of the tests on real processes.

A job's `data` lists its turns: a tool, its arguments, and perhaps how many such calls to make.
"""

import asyncio
import os
import subprocess
import sys
import time
from contextlib import asynccontextmanager

from pydantic import SecretStr

from roundsman import (
    Agent,
    Call,
    Happened,
    Limits,
    Model,
    NotHappened,
    Price,
    Say,
    Scripted,
    ToolContext,
    TransientError,
    tool,
)
from tests.support.world import World

world = World(os.environ["WORLD"])


def held_at(gate):
    while not world.is_open(gate):
        time.sleep(0.02)


def effect(ctx, before, after):
    """The test holds the call before or after its effect, for as long as it likes."""
    world.record("began", ctx.run_id, key=ctx.idempotency_key)
    held_at(before)
    world.record("effect", ctx.run_id, key=ctx.idempotency_key)
    held_at(after)
    return "done"


def look_up(ctx, **_):
    landed = [e for e in world.seen("effect", ctx.run_id) if e["key"] == ctx.idempotency_key]
    return Happened("found") if landed else NotHappened()


@tool(effect="read", cost_usd=0.01)
def look(ctx: ToolContext, n: int = 0, before: str | None = None, after: str | None = None):
    return effect(ctx, before, after)


@tool(effect="idempotent", cost_usd=0.01)
def put(ctx: ToolContext, n: int = 0, before: str | None = None, after: str | None = None):
    return effect(ctx, before, after)


@tool(effect="unsafe", cost_usd=0.01)
def pay(ctx: ToolContext, n: int = 0, before: str | None = None, after: str | None = None):
    return effect(ctx, before, after)


@tool(effect="unsafe", reconcile=look_up)
def pay_checked(ctx: ToolContext, before: str | None = None, after: str | None = None):
    return effect(ctx, before, after)


@tool(effect="unsafe", approval=True)
def pay_reviewed(ctx: ToolContext):
    return effect(ctx, None, None)


@tool(effect="unsafe")
def sleep(ctx: ToolContext, seconds: float):
    time.sleep(seconds)
    return effect(ctx, None, None)


@tool(effect="unsafe")
async def block_the_loop(ctx: ToolContext, seconds: float = 0, after: str | None = None):
    time.sleep(seconds)
    return effect(ctx, None, after)


@tool(effect="read")
async def nap(seconds: float, n: int = 0):
    await asyncio.sleep(seconds)
    return n


@tool(effect="read")
async def download(size: int, n: int = 0):
    return str(n).ljust(size, "x")


@tool(effect="read")
def flaky(ctx: ToolContext):
    if ctx.attempt == 1:
        raise TransientError("busy")
    return ctx.attempt


@tool(effect="read")
def deps(ctx: ToolContext):
    return ctx.deps


@tool(effect="read")
async def leave(ctx: ToolContext, how: str, attempts: int = 1000):
    if ctx.attempt > attempts:
        return "stayed"
    if how == "sys.exit":
        sys.exit(1)
    if how == "from a task":
        await asyncio.create_task(leave(ctx, "sys.exit"))
    os._exit(1)


@tool(effect="read")
def leave_thread():
    sys.exit(1)


crowd = set()


@tool(effect="read")
def join_crowd(ctx: ToolContext, before: str, n: int = 0):
    """The most calls that this one saw under way in its process."""
    crowd.add(ctx.idempotency_key)
    most = len(crowd)
    effect(ctx, before, None)
    crowd.remove(ctx.idempotency_key)
    return most


@tool(effect="idempotent")
def run_child(ctx: ToolContext):
    if ctx.attempt == 1:
        with subprocess.Popen(["sleep", "120"]):
            world.record("began", ctx.run_id)
    return ctx.attempt


@tool(effect="read")
def quote_key():
    raise ConnectionError(f"the shop refused {os.environ['SHOP_API_KEY']}")


@tool(effect="idempotent")
def sign_in(ctx: ToolContext, password: SecretStr, after: str):
    world.record("signed in", ctx.run_id, password=password.get_secret_value())
    held_at(after)
    return f"welcome, {password.get_secret_value()}"


@asynccontextmanager
async def lifespan():
    world.record("entered", None)
    yield {"pid": os.getpid()}
    world.record("left", None)


def follow_data(run):
    world.record("asked", run.id, round=run.rounds + 1)
    if run.rounds == len(run.data):
        return Say("finished")
    name, arguments, *copies = run.data[run.rounds]
    if name == "crash while deciding":
        os._exit(1)
    if name == "sign_in":  # `data` is stored as it is, so the password cannot come in it
        return Call(name, password=os.environ["MODEL_KNOWS"], **arguments)
    if copies:
        return [Call(name, n=n, **arguments) for n in range(*copies)]
    return Call(name, **arguments)


TOOLS = [look, put, pay, pay_checked, pay_reviewed, sleep, block_the_loop, nap, flaky, deps, leave]
TOOLS += [leave_thread, join_crowd, run_child, quote_key, download]
TOOLS = [each for each in TOOLS if each.name != os.environ.get("WITHOUT_TOOL")]

doer = Agent(
    os.environ.get("AGENT_NAME", "doer"),
    model=Scripted(follow_data),
    tools=[*TOOLS, sign_in],  # not for the others: a secret argument holds back live text
    lifespan=lifespan,
    queue=os.environ.get("AGENT_QUEUE", "default"),
)

if url := os.environ.get("PROVIDER_URL"):

    def hosted(protocol, base_url):
        terms = {"price": Price(input=1, output=2), "context_window": 100_000}
        name = os.environ.get("MODEL_NAME", "test-model")
        return Agent(
            protocol,
            model=Model(f"{protocol}:{name}", base_url=base_url, **terms),
            instructions=os.environ.get("BRIEF", ""),
            tools=TOOLS,
            limits=Limits(max_rounds=int(os.environ.get("MAX_ROUNDS", 25))),
        )

    chat = hosted("openai-chat", f"{url}/v1")
    if not os.environ.get("CHAT_ONLY"):  # a second SDK doubles the time to start
        responses = hosted("openai", f"{url}/v1")
        messages = hosted("anthropic", url)
