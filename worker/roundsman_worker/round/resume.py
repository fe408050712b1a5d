"""Resume: take in what has happened since the run's last round, such as the death of its worker."""

from roundsman.core import log
from roundsman.core.delays import Delay
from roundsman.core.rules import effects
from roundsman.runtime.logs import get_logger
from roundsman_worker.round.context import Round
from roundsman_worker.round.quarantine import must_run_alone
from roundsman_worker.round.releases import leave_to_better_release
from roundsman_worker.round.waits import adopt_tasks
from roundsman_worker.secret_arguments import unreadable_secrets

logger = get_logger(__name__)


async def resume(round: Round) -> None:
    run, header = round.run, round.lease.header
    if header.messages_sent > run.conversation.inbox_read:
        await round.read_inbox()
    if run.stop is None and (stop := unreadable_secrets(round)):
        round.add(stop)
    if header.lost_by:
        _take_over(round, header.lost_by)
    round.change_state("ready", "taken over" if header.lost_by else "its wait is over")

    if round.may_go_on:
        await leave_to_better_release(round)
        if not round.worker.quarantine.enter(run, round.lease.token):
            raise round.poll_later(delay=Delay(kind="quarantine"))
        if must_run_alone(run):
            round.add(log.Isolated())
    if header.lost_by or run.isolated:
        await round.commit()  # so that another crash is counted against the run


def _take_over(round: Round, lost_by: str) -> None:
    """Mark each attempt that a dead worker had in flight as lost.

    sweep.lua set `lost_by` when the lease expired. In `validate`, `effects.way_forward` then
    decides whether to retry each call, to reconcile it, or to give up.
    """
    logger.info("taking over", lost_by=lost_by)
    round.add(log.TakenOver(worker=lost_by))
    adopt_tasks(round)
    may_still_act = not round.worker.is_known_dead(lost_by)
    lost_work = effects.settle_lost_work(round.run, may_still_act=may_still_act, worker=lost_by)
    round.journal.extend(lost_work)
