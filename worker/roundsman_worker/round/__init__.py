"""One task is one round:

lease → check limits → decide → validate → reserve → execute → persist → next round | packet
"""

from functools import partial

import structlog

from roundsman.core import log
from roundsman.core.errors import StoreUnavailable
from roundsman.core.log.states import SUCCESSES
from roundsman.core.rules import endings
from roundsman.core.state.run import Run
from roundsman.runtime.logs import get_logger
from roundsman.store.journal import Fenced
from roundsman_worker.round.cache import Kept
from roundsman_worker.round.context import Round, WorkerContext
from roundsman_worker.round.decide import decide
from roundsman_worker.round.lease import ask_for_lease, pass_on, presume_lease
from roundsman_worker.round.persist import assess
from roundsman_worker.round.reserve import await_earlier_writes
from roundsman_worker.round.resume import better_release, must_run_alone
from roundsman_worker.round.spans import round_span
from roundsman_worker.round.validate import ForChildren, Hop, Pause, Wait, act, look_again
from roundsman_worker.secret_arguments import unreadable_secrets

logger = get_logger(__name__)


async def run_round(worker: WorkerContext, run_id: str, version: int) -> None:
    """Whatever goes wrong here, the run stays due, and the dispatcher sends it round again."""
    bound = structlog.contextvars.bind_contextvars(run_id=run_id)
    try:
        await _lease_and_play(worker, run_id, version)
    except Fenced:
        logger.warning("lease lost")
    except StoreUnavailable as error:
        logger.warning("round put off", error=str(error))
    finally:
        structlog.contextvars.reset_contextvars(**bound)


async def _lease_and_play(worker: WorkerContext, run_id: str, version: int) -> None:
    ask = partial(ask_for_lease, worker, run_id, version)
    kept = await worker.replicas.peek(run_id)
    round = kept and presume_lease(worker, kept, version)
    if not (round := round or await ask(kept, may_presume=worker.leases.may_presume)):
        return
    try:
        await _play(round)
    except Fenced:
        if round.lease.has_committed or not round.lease.header.is_presumed:
            raise
        if again := await ask(None, may_presume=False):  # there was news after all
            await _play(again)


async def _play(round: Round) -> None:
    worker = round.worker
    try:
        with round_span(round.run):
            await _persist(round, await _advance(round))
    finally:
        del worker.leases.held[round.lease.token]
        worker.quarantine.leave(round.lease.token)
        if round.if_unsaved:
            round.if_unsaved()
    if worker.snapshots:
        await worker.snapshots.after_round(round.run)


async def _advance(round: Round) -> Pause | None:
    """Take the run as far as one turn goes, or until it must pause."""
    run, served = round.run, round.served
    await _pick_up(round)
    if _may_go_on(round) and (pause := await better_release(round) or await _screen(round)):
        return pause
    if run.terms is None and not served.tools_only:
        round.add(served.terms(run.job, round.scrubber))
    if run.needs_turn and _may_go_on(round):
        pause = Hop(served.agent.queue) if served.tools_only else await decide(round)
        if pause := pause or (await better_release(round) if run.open_actions else None):
            return pause
    if run.needs_turn or endings.due_stop(run):
        return None
    round.move("executing", "acting on the turn")
    pause = await act(round)
    stops = endings.blocking_stop(run) or round.lease.cancelled_by
    if (stops and not run.delegations) or not run.open_actions:
        if served.tools_only:
            return Hop(served.agent.queue)
        await assess(round)
    return pause


async def _screen(round: Round) -> Pause | None:
    """A run that may be killing its workers waits, with no slot, for its turn among suspects."""
    if not round.worker.quarantine.enter(round.run, round.lease.token):
        return look_again(round.run, round.now_ms)
    if must_run_alone(round.run):
        round.add(log.Isolated())
        await round.save()
    return None


async def _pick_up(round: Round) -> None:
    run, lost_by = round.run, round.lease.header.lost_by
    if round.lease.header.sent > len(run.messages):
        await round.hear()
    if run.stop is None and (stop := unreadable_secrets(round)):
        round.add(stop)
    if lost_by is None:
        round.move("ready", "its wait is over")
        return
    logger.info("taking over", lost_by=lost_by)
    round.add(log.TakenOver(worker=lost_by))
    stopped = round.worker.is_known_dead(lost_by)
    round.journal.extend(endings.settle_lost_work(run, may_still_act=not stopped, worker=lost_by))
    round.move("ready", "taken over")
    await round.save()


def _may_go_on(round: Round) -> bool:
    return round.may_begin_calls and endings.due_stop(round.run) is None


async def _persist(round: Round, pause: Pause | None) -> None:
    run, worker = round.run, round.worker
    round.journal.time("queue_wait", run.job.queue, round.lease.header.waited_ms)
    round.journal.time("round", run.job.agent, round.now_ms - round.began_ms)
    stop = await _ending(round)
    if stop and _lets_others_act(run, stop) and (held_up := await await_earlier_writes(round)):
        stop, pause = (held_up, None) if isinstance(held_up, log.Stop) else (None, held_up)
    if stop:
        round.journal.extend(endings.end(run, stop, round.now_ms))
        await round.release("ended")
        logger.info("run ended", agent=run.job.agent, reason=run.state, rounds=run.rounds)
        return

    match pause:
        case ForChildren():
            round.move("waiting", "for its sub-agents")
            await round.release("waiting")
        case Wait(until_ms, queue) if until_ms > round.now_ms:
            round.move("waiting", f"for {(until_ms - round.now_ms) / 1000:.1f} s")
            await round.release("waiting", until_ms, queue)
        case Hop(queue):
            round.move("waiting", f"for a worker of {queue}")
            await round.release("queued", queue=queue)
        case _:
            round.move("ready", "next round")
            await pass_on(round)
            return
    worker.replicas.keep(Kept(round.journal.replica, round.now_ms, quiet_lease=None))


def _lets_others_act(run: Run, stop: log.Stop) -> bool:
    """A backend acts on a success, and a parent on its child's ending, with no person between."""
    goes_to_parent = run.job.ancestors and stop.reason not in ("user_cancel", "effect_unknown")
    return stop.reason in SUCCESSES or bool(goes_to_parent)


async def _ending(round: Round) -> log.Stop | None:
    run, lease = round.run, round.lease
    if run.delegations:
        return None  # not even a cancel ends a run before its children
    stop = endings.due_stop(run)
    if lease.cancelled_by or (stop and stop.reason in SUCCESSES and run.rounds_left > 0):
        await round.hear()  # a message that came during the last turn still steers this run
        stop = endings.due_stop(run)
    if lease.cancelled_by and not (stop and stop.reason in SUCCESSES):
        return endings.cancelled(lease.cancelled_by)
    return stop
