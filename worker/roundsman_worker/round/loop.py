"""One Celery task is one round: a turn of the model, and the tool calls that it asks for.

Each step has a file of its own. A step that returns lets the round go on. One that cannot go on
raises `Halt`, which says whether the run is to wait or to stop.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

import structlog

from roundsman.core.errors import StoreUnavailable
from roundsman.runtime.logs import get_logger
from roundsman.store.runs.journal import Fenced
from roundsman_worker.round.context import Halt, WorkerContext
from roundsman_worker.round.decide import decide
from roundsman_worker.round.execute import execute
from roundsman_worker.round.lease import NotLeased, lease
from roundsman_worker.round.persist import persist
from roundsman_worker.round.reserve import reserve
from roundsman_worker.round.resume import resume
from roundsman_worker.round.validate import validate

logger = get_logger(__name__)


async def run_round(worker: WorkerContext, run_id: str, version: int) -> None:
    with _logging_failures(run_id):
        async with lease(worker, run_id, version) as round:
            try:
                await resume(round)  # commits a takeover, if the last worker died
                await decide(round)  # commits the model call's hold
                while True:
                    valid = validate(round)  # yields the calls that may run together
                    calls = await reserve(round, valid)  # commits the reply, verdicts and intents
                    if not calls:
                        break
                    await execute(round, calls)  # commits each result that more work follows
            except Halt as halt:
                round.halt(halt)
            await persist(round)  # commits the rest, with the next round, a wait or a packet


@contextmanager
def _logging_failures(run_id: str) -> Iterator[None]:
    """Whatever goes wrong in a round, the run stays due, and the dispatcher sends it again."""
    with structlog.contextvars.bound_contextvars(run_id=run_id), suppress(NotLeased):
        try:
            yield
        except Fenced:
            logger.warning("lease lost")
        except StoreUnavailable as error:
            logger.warning("round put off", error=str(error))
