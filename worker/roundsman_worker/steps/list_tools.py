"""Asks each server that names its own tools for them, once a run. The run then keeps the list."""

from functools import partial

from roundsman.core import effects, log
from roundsman.tools import ToolError, TransientError
from roundsman_worker.hands.calling import Raised, Running
from roundsman_worker.hands.results import describe, message_of
from roundsman_worker.steps.pauses import Wait
from roundsman_worker.workplace import Round

TIMEOUT_S = 60
MAX_FAILURES = 5


async def list_tools(round: Round) -> Wait | log.Stop | None:
    run = round.run
    for name, hands in round.served.listers.items():
        if name in run.listings:
            continue
        asking = Running(partial(hands.list_tools, round.inside()))
        ending = await asking.wait(TIMEOUT_S, round.lease.interrupt)
        if ending is not None and not isinstance(ending, Raised):
            round.add(log.Listed(source=name, tools=round.scrubber.json(ending.value)))
            continue

        error = ending.error if ending else TransientError("it did not answer")
        tell = message_of if isinstance(error, ToolError | TransientError) else describe
        why = tell(error, round.scrubber)
        round.add(log.ListingFailed(source=name, error=why))
        if isinstance(error, ToolError) or run.streaks.failed_listings >= MAX_FAILURES:
            return log.Stop(reason="tool_exhausted", detail=f"{name} did not list its tools: {why}")
        return Wait(round.now_ms + effects.backoff_ms(run.streaks.failed_listings, run.id))
    return None
