"""Works through a turn's calls in order. Neighbouring reads run together, and the rest alone.

Each call is judged just before it runs, so a policy sees what the calls before it did.
"""

from roundsman.core import budget, effects, endings, log
from roundsman.core.ledger import ActionState
from roundsman.core.money import cost_in_micros
from roundsman_worker.steps.choose import Wait
from roundsman_worker.steps.execute import execute, reconcile
from roundsman_worker.steps.validate import Ruling, Valid, equal_read, judge, parse_call
from roundsman_worker.workplace import Round

MAX_PARALLEL_READS = 16


async def act(round: Round) -> int | None:
    """Return the time to wake at, if the next call must wait."""
    while True:
        batch, waits = await _reserve_batch(round)
        if not batch:
            return min(waits, default=None)
        await execute(round, batch)


async def _reserve_batch(round: Round) -> tuple[list[Valid], list[int]]:
    """Add the intents of the calls that can run now."""
    run = round.run
    batch: list[Valid] = []
    waits: list[int] = []
    for action in run.open_actions:
        tool = round.tools.get(action.tool)
        is_read = tool is not None and tool.rules.effect == "read"
        if not round.may_begin_calls or endings.blocking_stop(run):
            break
        if len(batch) == MAX_PARALLEL_READS or ((batch or waits) and not is_read):
            break
        call = await (_retry(round, action) if action.attempts else _first_try(round, action))
        if isinstance(call, Wait):
            waits.append(call.until_ms)
        elif call and _reserve(round, call):
            batch.append(call)
        if action.is_open and not is_read:
            break
    return batch, waits


async def _first_try(round: Round, action: ActionState) -> Valid | Wait | None:
    call = parse_call(round, action)
    if isinstance(call, Ruling):
        _record(round, action, call, None)
        return None
    if (twin := equal_read(round, call)) and twin.is_open:
        return None  # it takes its twin's result, once there is one
    poll_ms = round.run.repetition.next_poll_ms(call.fingerprint)
    if call.tool.rules.polls and not twin and poll_ms > round.now_ms:
        return Wait(poll_ms)

    ruling = await judge(round, call)
    _record(round, action, ruling, call)
    if ruling.verdict == "review":
        await _gather_reviews(round)
    return call if ruling.verdict == "allow" else None


async def _retry(round: Round, action: ActionState) -> Valid | Wait | None:
    call = parse_call(round, action)
    if isinstance(call, Ruling):  # a deploy has removed the tool, or changed its parameters
        round.add(*effects.give_up(action))
        return None
    rules = call.tool.rules
    match effects.way_forward(action, rules.effect, rules.retries, rules.reconcile is not None):
        case "reconcile":
            await reconcile(round, call)
            return await _retry(round, action) if action.is_open else None
        case "give_up":
            round.add(*effects.give_up(action))
            return None
        case "retry":
            retry_ms = effects.retry_at_ms(action)
            return Wait(retry_ms) if retry_ms > round.now_ms else call


def _reserve(round: Round, call: Valid) -> bool:
    run, rules = round.run, call.tool.rules
    cost = cost_in_micros(rules.cost_usd)
    stop = budget.cannot_afford_attempt(run, call.action, cost)
    stop = stop or endings.out_of_time(run, round.now_ms)
    round.add(
        stop or log.Attempted(action_id=call.action.id, effect=rules.effect, hold_micros=cost)
    )
    return stop is None


async def _gather_reviews(round: Round) -> None:
    """Find the turn's other calls that need a person, so that one handoff covers them all."""
    for action in round.run.open_actions:
        if action.status == "planned" and not action.attempts:
            call = parse_call(round, action)
            if isinstance(call, Valid) and (ruling := await judge(round, call)).verdict == "review":
                _record(round, action, ruling, call)


def _record(round: Round, action: ActionState, ruling: Ruling, call: Valid | None) -> None:
    """Log a verdict, and what follows from it."""
    run, verdict, why = round.run, ruling.verdict, ruling.why
    round.add(
        log.Judged(
            action_id=action.id,
            verdict=verdict,
            why=why,
            estimate_micros=cost_in_micros(call.tool.rules.cost_usd) if call else 0,
            agent_version=round.served.manifest.versions.agent,
            fingerprint=call.fingerprint if call and verdict in ("allow", "refuse") else None,
            polls=bool(call and call.tool.rules.polls and verdict == "allow"),
        )
    )
    match verdict:
        case "review" if run.stop is None:
            detail = f"A call to {action.tool} waits for a person: {why}"
            round.add(log.Stop(reason="review_required", detail=detail))
        case "deny":
            round.add(action.closed("denied", error=f"Denied: {why}"))
            if run.streaks.denials > run.limits.max_denials:
                detail = f"A call to {action.tool} was denied: {why}"
                round.add(log.Stop(reason="policy_denied", detail=detail, limit_hit="max_denials"))
        case "invalid":
            round.add(action.closed("failed", error=why))
        case "refuse":
            round.add(action.closed("blocked", error=why))
        case "block":
            detail = f"The model proposed the same call to {action.tool} again, with nothing new."
            round.add(action.closed("blocked", error=why))
            round.add(log.Stop(reason="non_progress", detail=detail))
        case "reuse" if call and (twin := equal_read(round, call)):
            round.add(action.closed(twin.status, result=twin.result, error=twin.error))
