"""Works through a turn's calls in order.

Neighbouring reads run together, and so do neighbouring sub-agents. The rest run alone. Each call is
judged just before it runs, so a policy sees what the calls before it did.
"""

from dataclasses import dataclass, replace
from functools import partial

from roundsman.core import log
from roundsman.core.money import cost_in_micros
from roundsman.core.rules import effects, endings, holds
from roundsman.core.rules.effects import backoff_ms
from roundsman.core.state.ledger import ActionState
from roundsman.core.state.run import Run
from roundsman.core.values import encodable
from roundsman_worker.round.children import children_are_back
from roundsman_worker.round.context import Round
from roundsman_worker.round.execute import execute, reconcile
from roundsman_worker.round.reserve import Granted, await_earlier_writes, check_room, reserve_shared
from roundsman_worker.round.verdicts import (
    ValidCall,
    Verdict,
    equal_read,
    gather_reviews,
    has_changed,
    judge,
    parse_call,
    record,
)
from roundsman_worker.tools.calling import Raised, UserCall
from roundsman_worker.tools.results import explain

MAX_PARALLEL_READS = 16


async def act(round: Round) -> Pause | None:
    while True:
        if round.run.delegations and not await children_are_back(round):
            return ForChildren()
        batch, pauses = await _reserve_batch(round)
        if batch and not await execute(round, batch):
            return look_again(round.run, round.now_ms)
        if not (batch or round.run.delegations):
            return min(pauses, key=lambda pause: getattr(pause, "until_ms", 0), default=None)


async def _reserve_batch(round: Round) -> tuple[list[ValidCall], list[Pause]]:
    """Add the intents of the calls that can run now."""
    run, company = round.run, None
    batch: list[ValidCall] = []
    pauses: list[Pause] = []
    for action in run.open_actions:
        if not round.may_begin_calls or endings.blocking_stop(run):
            break
        if len(batch) == MAX_PARALLEL_READS or company not in (None, _company(round, action)):
            break
        step = await (_retry(round, action) if action.tries else _first_try(round, action))
        if isinstance(step, ValidCall):
            step = await _reserve(round, step)
        if isinstance(step, ValidCall):
            batch.append(step)
        elif step:
            pauses.append(step)
        if action.is_open:
            company = _company(round, action)
    return batch, pauses


def _company(round: Round, action: ActionState) -> str:
    """Calls that are under way together have this in common."""
    tool = round.tools.get(action.tool)
    if tool and tool.delegates:
        return "sub-agents"
    return "reads" if tool and tool.rules.effect == "read" else action.id


async def _first_try(round: Round, action: ActionState) -> ValidCall | Pause | None:
    if round.served.tools_only and not action.cleared:
        return Hop(round.served.agent.queue)  # calls are judged where the agent's rounds run
    call = parse_call(round, action)
    if isinstance(call, Verdict):
        record(round, action, call, None)
        return None
    changed = action.cleared and has_changed(round, call)
    if changed and round.served.tools_only:
        # The release that judged it may never come back, so its own queue may judge it again.
        return Wait(look_again(round.run, round.now_ms).until_ms, round.served.agent.queue)
    if changed or not action.cleared:
        if (twin := equal_read(round, call)) and twin.is_open:
            return None  # it takes its twin's result, once there is one
        poll_ms = round.run.repetition.next_poll_ms(call.fingerprint)
        if call.tool.rules.polls and not twin and poll_ms > round.now_ms:
            return Wait(poll_ms)
        ruling = await judge(round, call)
        if ruling.verdict == "review" and call.tool.preview:
            if hop := await _elsewhere(round, call):
                return hop
            ruling = await with_preview(round, call, ruling)
        record(round, action, ruling, call)
        if ruling.verdict == "review":
            await gather_reviews(round)
        if ruling.verdict != "allow":
            return None
    return await _elsewhere(round, call) or call


async def _retry(round: Round, action: ActionState) -> ValidCall | Pause | None:
    call = parse_call(round, action)
    # A deploy may have removed the tool, or changed what the call would do under the same key.
    if isinstance(call, Verdict) or (action.effect != "read" and has_changed(round, call)):
        round.add(*effects.give_up(action))
        return None
    rules = call.tool.rules
    match effects.way_forward(action, rules.effect, rules.retries, rules.reconcile is not None):
        case "reconcile":
            if hop := await _elsewhere(round, call):
                return hop
            await reconcile(round, call)
            return await _retry(round, action) if action.is_open else None
        case "give_up":
            round.add(*effects.give_up(action, contained=call.tool.contained))
            return None
        case "retry":
            retry_ms = effects.retry_at_ms(action)
            if retry_ms > round.now_ms:
                return Wait(retry_ms)
            return await _elsewhere(round, call) or call


async def _elsewhere(round: Round, call: ValidCall) -> Hop | None:
    tool, home = call.tool, round.served.agent.queue
    where = None if round.served.tools_only else tool.where  # its hands are alive only at home
    queue = await round.ask_hands(where) if where else tool.rules.queue
    return None if (queue or home) in round.worker.leases.queues else Hop(queue or home)


async def _reserve(round: Round, call: ValidCall) -> ValidCall | Pause | None:
    run, action, rules = round.run, call.action, call.tool.rules
    held_up = None if rules.effect == "read" else await await_earlier_writes(round)
    held_up = held_up or (None if call.tool.delegates else await check_room(round, action.tool))
    if isinstance(held_up, log.Stop):
        round.add(held_up)
        return None
    if held_up:
        return held_up
    cost = cost_in_micros(rules.cost_usd)
    grant = holds.cannot_afford_attempt(run, action, cost) or await reserve_shared(
        round, f"A call to {action.tool}", cost, cost
    )
    if isinstance(grant, Wait):
        return grant
    if stop := (endings.out_of_time(run, round.now_ms) if isinstance(grant, Granted) else grant):
        round.add(stop)
        return None
    if call.tool.delegates:
        round.add(log.ChildRequested(action_id=action.id))
        return None
    round.add(
        log.AttemptStarted(
            action_id=action.id,
            effect=rules.effect,
            hold_micros=cost,
            contained=call.tool.contained,
            timeout_s=None if rules.effect == "read" else rules.timeout_s,
        )
    )
    return call


async def with_preview(round: Round, call: ValidCall, review: Verdict) -> Verdict:
    """Nobody is asked to approve what cannot be shown: the call fails, and the model is told."""
    assert call.tool.preview is not None
    await round.save()  # it may take a while
    look = partial(call.tool.preview, round.inside(call.action), **call.values_for_hook())
    ending = await UserCall(look).wait(call.tool.rules.timeout_s)
    if ending is None:
        return Verdict("invalid", "It took too long to show this call to a reviewer.")
    if isinstance(ending, Raised):
        return Verdict("invalid", explain(ending.error, round.scrubber))
    return replace(review, preview=round.scrubber.text(encodable(ending.value)))


MAX_DOUBLINGS = 3


@dataclass(frozen=True)
class Wait:
    until_ms: int
    queue: str | None = None
    """Where the run goes when the wait is over, if not to the queue that it is on."""


@dataclass(frozen=True)
class Hop:
    """The next step belongs to the workers of another queue, so the run goes there."""

    queue: str


@dataclass(frozen=True)
class ForChildren:
    pass


Pause = Wait | Hop | ForChildren


def look_again(run: Run, now_ms: int) -> Wait:
    """For what other runs or processes hold up. The pause grows to two seconds."""
    waits = min(run.streaks.waits + 1, MAX_DOUBLINGS)
    return Wait(now_ms + backoff_ms(waits, f"{run.id}/{run.version}"))
