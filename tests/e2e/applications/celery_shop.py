"""An application's own Celery, and an agent whose tools are its tasks.

Each task notes its start in a file. A job's data is the calls to make, all in one turn.
"""

import os
import signal
import time
from contextlib import contextmanager
from decimal import Decimal
from pathlib import Path

from celery import Celery, shared_task, signals

from roundsman import Agent, Call, Happened, NotHappened, Say, Scripted, ToolError
from roundsman.contrib.celery import celery_tool

FOLDER = Path(os.environ["WORLD"])

app = Celery("shop", broker=os.environ["SHOP_REDIS"], backend=os.environ["SHOP_REDIS"])


def note(word):
    with (FOLDER / "notes").open("a") as file:
        print(word, file=file)


def act(order, how):
    note(order)
    while how == "hold" and not (FOLDER / order).exists():
        time.sleep(0.02)
    if how == "raise":
        raise ConnectionError("the gateway's own words")
    if how == "decline":
        raise ToolError("The card was declined.")
    if how == "die":
        os.kill(os.getpid(), signal.SIGKILL)


@shared_task(bind=True)
def charge(self, order: str, how: str = "", usd: Decimal = Decimal(1)):
    """Charge for an order."""
    act(order, how)
    if how == "retry" and self.request.retries < 2:
        raise self.retry(countdown=0)
    return {"usd": str(usd * 2), "run": self.request.headers["roundsman_run_id"]}


@app.task
def report(order: str, how: str = ""):
    """Report on an order."""
    act(order, how)
    return os.environ["SHOP_API_KEY"] + "x" * (50_000 if how == "long" else 0)


@app.task(queue="unserved")
def later(order: str):
    """Do something on a queue that has no worker yet."""
    note(order)


def _die_once(kwargs, how):
    if kwargs.get("how") == how and not (mark := FOLDER / how).exists():
        mark.touch()
        os.kill(os.getpid(), signal.SIGKILL)


@signals.before_task_publish.connect
def _before(body, **_):
    _die_once(body[1], "kill_sender_before")


@signals.after_task_publish.connect
def _after(body, **_):
    _die_once(body[1], "kill_sender_after")


@contextmanager
def around(ctx):
    yield
    if ctx.tenant == "commit-fails" and ctx.attempt == 1:
        raise ConnectionError


def script(run):
    calls = [Call(tool, **arguments) for tool, arguments in run.data]
    return calls if calls and not run.actions else Say("Done.")


agent = Agent(
    "shop",
    model=Scripted(script),
    around_tool=around,
    tools=[
        celery_tool(charge, effect="unsafe"),
        celery_tool(charge, effect="idempotent", name="charge_again"),
        celery_tool(charge, effect="unsafe", name="charge_quickly", timeout_s=2),
        celery_tool(
            charge,
            effect="unsafe",
            name="charge_checked",
            reconcile=lambda ctx, **_: Happened("ok"),
        ),
        celery_tool(
            charge, effect="unsafe", name="charge_unseen", reconcile=lambda ctx, **_: NotHappened()
        ),
        celery_tool(charge, effect="unsafe", name="charge_alone", max_concurrency=1),
        celery_tool(report, effect="read"),
        celery_tool(report, effect="read", name="report_quickly", timeout_s=2),
        celery_tool(report, effect="read", name="report_alone", max_concurrency=1),
        celery_tool(later, effect="unsafe"),
    ],
)
