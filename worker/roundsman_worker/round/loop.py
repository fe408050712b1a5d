"""One Celery task is one round: a turn of the model, and the tool calls that it asks for.

Each step has a file of its own. A step that returns lets the round go on. One that cannot go on
raises `Halt`, which says whether the run is to wait or to stop.
"""

from collections.abc import Iterator
from contextlib import contextmanager

from roundsman.core.errors import StoreUnavailable
from roundsman.runtime import sentry
from roundsman.runtime.log_records import LoggedRun, current_mask, logging_run, masked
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
    logged = LoggedRun(run_id, lambda: worker.scrubber)
    with logging_run(logged), sentry.round_scope(run_id), _logging_failures():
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
def _logging_failures() -> Iterator[None]:
    """Whatever goes wrong in a round, the run stays due, and the dispatcher sends it again."""
    try:
        yield
    except NotLeased:
        pass
    except Fenced:
        logger.warning("lease lost")
    except StoreUnavailable as error:
        logger.warning("round put off", error=str(error))
    except Exception as error:
        # The caller logs it, and no longer knows the run's secrets.
        if (safe := masked(error, current_mask())) is not error:
            raise safe from None
        raise
