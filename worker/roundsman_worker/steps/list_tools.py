"""Asks each server that names its own tools for them, once a run. The run then keeps the list."""

import asyncio
from functools import partial

from roundsman.core import effects, endings, log
from roundsman.tools import ToolError, TransientError
from roundsman_worker.hands.calling import Raised, Running
from roundsman_worker.hands.results import explain
from roundsman_worker.steps.pauses import Wait
from roundsman_worker.workplace import Round

TIMEOUT_S = 60
MAX_FAILURES = 8


async def list_tools(round: Round) -> Wait | log.Stop | None:
    run = round.run
    if not (names := [name for name in round.served.listers if name not in run.listings]):
        return None
    round.move("deciding", "listing tools")
    await round.save()
    errors = await asyncio.gather(*(_ask(round, name) for name in names))
    if round.lease.interrupt.done():
        return Wait(round.now_ms)
    failed = [(name, error) for name, error in zip(names, errors, strict=True) if error]
    if not failed:
        return None

    name, error = max(failed, key=lambda failure: isinstance(failure[1], ToolError))
    why = explain(error, round.scrubber)
    round.add(log.ListingFailed(source=name, error=why))
    if isinstance(error, ToolError) or run.streaks.failed_listings >= MAX_FAILURES:
        return log.Stop(reason="tool_exhausted", detail=f"{name} did not list its tools: {why}")
    retry_ms = round.now_ms + effects.backoff_ms(run.streaks.failed_listings, run.id)
    return endings.out_of_time(run, round.now_ms) or Wait(retry_ms)


async def _ask(round: Round, name: str) -> BaseException | None:
    asking = Running(partial(round.served.listers[name].list_tools, round.inside()))
    ending = await asking.wait(min(TIMEOUT_S, round.seconds_left), round.lease.interrupt)
    if ending is None:
        return TransientError("It did not answer.")
    if isinstance(ending, Raised):
        return ending.error
    round.add(log.Listed(source=name, tools=round.scrubber.json(ending.value)))
    return None
