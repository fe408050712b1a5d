"""Assess: read the answer, if the turn is one, and let code say what is still missing."""

from collections.abc import Mapping

from roundsman.authoring.agent import Progress
from roundsman.core import log
from roundsman.core.values import as_text
from roundsman_worker.round.context import Round
from roundsman_worker.tools.calling import Raised, call_hook
from roundsman_worker.tools.results import describe, log_failure, normalise


async def assess(round: Round) -> None:
    run = round.run
    if run.assessed:
        return
    if run.step and not run.step.actions and not run.step.draft:
        round.add(round.served.answer_form.read(run.step.turn))
    round.add(await ask_done_when(round))


async def ask_done_when(round: Round) -> log.ProgressChecked | log.Stop:
    if (done_when := round.served.agent.done_when) is None:
        return log.ProgressChecked()
    ending = await call_hook(done_when, round.view())
    if isinstance(ending, Raised):
        log_failure("done_when raised", ending.error, round.scrubber)
        return _broken(f"raised {describe(ending.error, round.scrubber)}")
    return _change(round, ending.value)


def _change(round: Round, progress: object) -> log.ProgressChecked | log.Stop:
    if not (
        isinstance(progress, Progress)
        and isinstance(progress.covered, Mapping)
        and isinstance(progress.missing, list | tuple)
    ):
        return _broken("must return Progress(covered=<a dict>, missing=<a list>).")
    run, max_bytes = round.run, round.run.limits.max_payload_bytes
    try:
        covered = normalise(progress.covered, round.scrubber, max_bytes)
        missing = normalise(progress.missing, round.scrubber, max_bytes)
    except Exception as error:
        return _broken(f"returned what raised {describe(error, round.scrubber)}")
    if not (isinstance(covered, dict) and isinstance(missing, list)):
        return _broken(f"returned over {max_bytes} bytes.")
    missing = tuple(map(as_text, missing))
    return log.ProgressChecked(
        covered={
            item: evidence
            for item, evidence in covered.items()
            if item not in run.covered or run.covered[item] != evidence
        },
        uncovered=tuple(item for item in run.covered if item not in covered),
        missing=None if missing == run.missing else missing,
    )


def _broken(how: str) -> log.Stop:
    return log.Stop(reason="fatal_error", detail=f"done_when {how}")
