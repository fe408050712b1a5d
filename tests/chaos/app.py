"""The agents under chaos, in two versions. A job's prompt lists the calls for it to make.

The new version has a tool that the old one lacks, and another default for a refund.
"""

import base64
import json
import os
import sys
import time
from pathlib import Path

from roundsman import (
    Agent,
    Call,
    Happened,
    Model,
    NotHappened,
    Say,
    Scripted,
    ToolContext,
    TransientError,
    WaitFor,
    tool,
)
from tests.chaos import jobs, schedules
from tests.chaos.jobs import EFFECTS, FAR, RECEIPT, REVIEWED, TOOL_USD
from tests.chaos.leaks import MODEL_KEY, SHOP_TOKEN
from tests.chaos.outside import Outside
from tests.support.frameworks.plain import Plain

IS_NEW = os.environ["APP_VERSION"] == "new"
DEFAULT_USD = 1000 if IS_NEW else 10
outside = Outside(Path(os.environ["WORLD"]))


def work(ctx, name, record, step, seconds, late_s=0, **more):
    """The effect lands half-way, so that a fault is as likely before it as after."""
    facts = {"tool": name, "key": ctx.idempotency_key, "step": step, "attempt": ctx.attempt}
    if late_s and outside.seen("began", record, step=step):
        late_s = 0
    outside.record("began", record, far=FAR in sys.argv, late_s=late_s, **facts, **more)
    time.sleep(late_s + seconds / 2)
    outside.record("effect", record, **facts)
    time.sleep(seconds / 2)
    return f"{RECEIPT} {ctx.attempt}"


def look_up(ctx, record, **_):
    landed = outside.seen("effect", record, key=ctx.idempotency_key)
    return Happened(RECEIPT) if landed else NotHappened()


def ask_a_person(record, step, usd):
    outside.record("proposed", record, step=step, usd=usd)
    return True


def declare(name):
    def plain(
        ctx: ToolContext, record: str, step: int, turn: int, seconds: float, late_s: float = 0
    ):
        receipt = work(ctx, name, record, step, seconds, late_s)
        return WaitFor(ctx.idempotency_key, result=str) if "export" in name else receipt

    def reviewed(
        ctx: ToolContext, record: str, step: int, turn: int, seconds: float, usd: int = DEFAULT_USD
    ):
        return work(ctx, name, record, step, seconds, usd=usd)

    def blab(ctx: ToolContext, record: str, step: int, turn: int, seconds: float):
        receipt, token = work(ctx, name, record, step, seconds), os.environ[SHOP_TOKEN]
        login = base64.b64encode(f"{record}:{token}".encode()).decode()
        request = f"GET /orders?token={token} with Authorization: Basic {login}"
        if ctx.attempt == 1:
            raise TransientError(f"No answer to {request}")
        return f"{receipt} for {request}"

    rules = {"name": name, "cost_usd": TOOL_USD, "queue": FAR if name.endswith(FAR) else None}
    if "checked" in name:
        rules |= {"reconcile": look_up, "max_concurrency": 6}
    if "late" in name:
        rules["timeout_s"] = jobs.TIMEOUT_S
    if name in REVIEWED:
        return tool(EFFECTS[name], approval=ask_a_person, **rules)(reviewed)
    return tool(EFFECTS[name], **rules)(blab if name == "blab" else plain)


def follow_prompt(run):
    call = jobs.next_call(json.loads(run.prompt), [a.result for a in run.actions], TOOLS)
    return Call(call[0], **call[1]) if call else Say("finished")


def hand_out(run):
    calls = [Call(name, **arguments) for name, arguments in json.loads(run.prompt)["calls"]]
    return Say("finished") if run.rounds else calls


def hosted_model(protocol):
    return Model(
        f"{protocol}:test-model",
        base_url=os.environ["PROVIDER_URL"] + ("" if protocol == "anthropic" else "/v1"),
        api_key_env=None if protocol == jobs.KEYLESS else MODEL_KEY,
        price=jobs.PRICE,
        context_window=100_000,
        max_output_tokens=jobs.MAX_OUTPUT_TOKENS,
    )


def doer(name, model):
    if name != jobs.IN_A_FRAMEWORK:
        return Agent(name, model=model, tools=list(TOOLS.values()))
    # A loop that called the new tool would not replay on the old version.
    tools = [each for each in TOOLS.values() if each.name != jobs.NEW_TOOL]
    return Agent(name, model=model, tools=tools, harness=Plain([]))


TOOLS = {name: declare(name) for name in EFFECTS if IS_NEW or name != jobs.NEW_TOOL}
MODELS = {"scripted": Scripted(follow_prompt)}
if "PROVIDER_URL" in os.environ:
    MODELS |= {name: hosted_model(protocol) for name, protocol in jobs.HOSTED.items()}

lead = Agent(
    "lead",
    model=Scripted(hand_out),
    tools=[doer(name, model) for name, model in MODELS.items()],
)
ticker = schedules.ticker(os.environ["APP_VERSION"])
