"""Persist: check the run's progress, and commit what comes next: an ending, a wait or a round."""

from roundsman.core import log
from roundsman.core.delays import Delay
from roundsman.core.log.states import SUCCESSES
from roundsman.core.rules import endings, tasks
from roundsman.core.rules.waits import purpose
from roundsman.core.state.run import Run
from roundsman.core.values import as_datetime
from roundsman.core.views import metrics
from roundsman.runtime.logs import get_logger
from roundsman.store.header import Place
from roundsman.store.schedule import RoundMessage
from roundsman_worker.progress import check_progress
from roundsman_worker.round.context import Halt, Round
from roundsman_worker.round.earlier_writes import await_earlier_writes
from roundsman_worker.round.waits import settle_waits

logger = get_logger(__name__)


async def persist(round: Round) -> None:
    run, header = round.run, round.lease.header
    has_news = await settle_waits(round)
    await _check_turn(round)
    stop = await _ending(round)
    round.journal.count(metrics.observed("queue_wait", run.job.queue, header.waited_ms))
    round.journal.count(metrics.observed("round", run.job.agent, round.now_ms - round.began_ms))

    halt, home = round.halted, round.agent.queue
    if stop:
        if stop.reason in ("review_required", "policy_denied"):
            # A person may let these calls run. If Redis lost them along with the packet, the model
            # would be asked again, and other calls would come under the ids that were shown.
            await round.commit()
        round.journal.extend(endings.end(run, stop, round.now_ms))
        await round.commit_and_release("ended")
        logger.info("run ended", agent=run.job.agent, reason=run.state, rounds=run.rounds)
    elif halt.for_children:
        _wait(round, Delay(kind="sub_agents"))
        await round.commit_and_release("waiting")
    elif halt.until_ms > round.now_ms:
        delay = halt.delay or Delay(kind="timer")
        _wait(round, delay, halt.until_ms, stops_clock=halt.stops_clock)
        # Its tasks are still followed: one of them may hold the permit that it waits for.
        looks_ms = (tasks.due_ms(run, wait, round.now_ms) for _, wait in tasks.waiting(run))
        await round.commit_and_release("waiting", min([halt.until_ms, *looks_ms]), halt.queue)
    elif halt.queue:
        _wait(round, Delay(kind="worker", about=halt.queue))
        await round.commit_and_release("queued", queue=halt.queue)
    elif (waits := run.ledger.waits) and round.may_begin_calls and not (has_news or halt.until_ms):
        first = waits[0]
        delay = Delay(kind=first.waits_for, about=first.name or first.task_id)
        _wait(round, delay, first.until_ms, why=purpose(first), stops_clock=True)
        due_ms = min(tasks.due_ms(run, wait, round.now_ms) for wait in waits)
        await round.commit_and_release("waiting", due_ms, home)
    else:
        round.change_state("ready", "next round")
        place: Place = "sent" if header.queue == home else "queued"
        committed = await round.commit_and_release(place, queue=home)
        if committed.outcome == "sent":
            worker = round.worker
            stays = not worker.draining and worker.leases.may_keep(home, committed.load)
            worker.send(RoundMessage(run.id, run.version, worker.leases.queue if stays else home))


def _wait(
    round: Round, delay: Delay, until_ms: int = 0, *, why: str = "", stops_clock: bool = False
) -> None:
    moved = round.run.changed_to("waiting", why or delay.purpose, stops_clock)
    delay = delay.model_copy(update={"until": as_datetime(until_ms) if until_ms else None})
    round.add(moved.model_copy(update={"delay": delay}))


async def _check_turn(round: Round) -> None:
    """Once the turn's calls are done, or cannot go on, check its answer and ask `done_when`."""
    run, agent = round.run, round.agent
    if run.state != "executing" or run.progress.checked or run.ledger.delegations:
        return
    if run.ledger.open and not (endings.blocking_stop(run) or round.lease.cancelled_by):
        return
    if agent.tools_only:
        round.halt(Halt(queue=agent.queue))
        return
    turn = run.conversation.last_turn
    if turn and not (turn.actions or turn.draft or run.hosting.turns):
        round.add(agent.answer_form.check(turn.turn, round.toolbox(with_recall=False).tools))
    round.add(await check_progress(round))


async def _ending(round: Round) -> log.Stop | None:
    """The ending that the run has reached, if it has reached one."""
    run, lease = round.run, round.lease
    if run.ledger.delegations:
        return None  # not even a cancel ends a run before its children
    stop = endings.due_stop(run)
    if lease.cancelled_by or (stop and stop.reason in SUCCESSES and run.rounds_left > 0):
        await round.read_inbox()  # a message that came during the last turn still steers this run
        stop = endings.due_stop(run)
    if lease.cancelled_by and not (stop and stop.reason in SUCCESSES):
        return endings.cancelled(lease.cancelled_by)
    if stop and _is_acted_on_at_once(run, stop):
        try:
            await await_earlier_writes(round)
        except Halt as halt:
            round.halted = halt
            return halt.stop
    return stop


def _is_acted_on_at_once(run: Run, stop: log.Stop) -> bool:
    """A backend acts on a success, and a parent on its child's ending, with no person between."""
    goes_to_parent = run.job.ancestors and stop.reason not in ("user_cancel", "effect_unknown")
    return stop.reason in SUCCESSES or bool(goes_to_parent)
