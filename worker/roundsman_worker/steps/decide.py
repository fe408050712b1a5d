"""Decide: one metered attempt to get the model's next turn."""

import asyncio
from dataclasses import replace
from typing import Literal

from roundsman.core import budget, effects, endings, log
from roundsman.core.values import encodable, size_bytes
from roundsman_worker.context.reminders import reminder
from roundsman_worker.hands.calling import first_of
from roundsman_worker.models.contract import ModelError, Reply
from roundsman_worker.models.sources import Hosted, Source
from roundsman_worker.spans import chat_span, note_answer
from roundsman_worker.steps.choose import Wait, choose_source
from roundsman_worker.steps.live_text import LiveText
from roundsman_worker.steps.tidy import tidy
from roundsman_worker.workplace import Round, through_outage

FAILURES_TO_RULE_OUT = 10
"""In a row, with the breaker closed: the model answers other runs, but never this request."""


async def decide(round: Round) -> int | None:
    """Add a turn or a cause to stop. Or else, return the time at which to try again."""
    if told := reminder(round.run):
        round.add(told)
    source = await choose_source(round)
    if isinstance(source, Wait):
        return source.until_ms
    if isinstance(source, log.Stop):
        round.add(source)
        return None
    asked = _reserve(round, source)
    if isinstance(asked, log.Stop):
        round.add(asked)
        return None

    round.move("deciding", "asking the model")
    round.add(asked)
    await round.save()
    if round.lease.interrupt.done():
        round.add(log.AskFailed(trouble="interrupted", message="never sent", cost_micros=0))
        return None

    with chat_span(source, asked.max_output_tokens) as span:
        answer = await _ask(round, source, asked)
        note_answer(span, answer)
    match answer:
        case Reply() as reply:
            _record_reply(round, source, asked, reply)
            if isinstance(source, Hosted):
                await _report(round, source, "ok")
            return None
        case ModelError() as error:
            return await _handle_failure(round, source, asked, error)
        case None:
            round.add(budget.lost_ask(asked, "the call was cut short"))
            if not round.lease.interrupt.done():
                round.add(endings.timed_out(round.run))
            return None


def _reserve(round: Round, source: Source) -> log.Asked | log.Stop:
    run, served = round.run, round.served
    assert run.terms is not None
    preamble_bytes = size_bytes(run.terms.instructions) + served.tools_bytes
    input_bound = run.meter.input_bound(source.origin, served.tools_digest, preamble_bytes)
    terms = budget.affordable_ask(run, input_bound, source.output_cap, *source.rates(input_bound))
    if isinstance(terms, log.Stop):
        return terms
    return endings.out_of_time(run, round.now_ms) or log.Asked(
        origin=source.origin,
        input_bound=input_bound,
        max_output_tokens=terms[0],
        hold_micros=terms[1],
        tools_digest=served.tools_digest,
    )


async def _ask(round: Round, source: Source, asked: log.Asked) -> Reply | ModelError | None:
    """None if a cancel, a lost lease or the run's deadline cut the call short."""
    live = LiveText(round)
    call = asyncio.create_task(source.ask(round.run, asked.max_output_tokens, live.add))
    reply = None
    try:
        await first_of(call, round.lease.interrupt, round.seconds_left)
        if call.done():
            reply = replace(call.result(), turn=tidy(round, call.result().turn))
    except ModelError as error:
        return error
    finally:
        call.cancel()
        await live.close(tidied=reply is not None)
    return reply


def _record_reply(round: Round, source: Source, asked: log.Asked, reply: Reply) -> None:
    run, usage = round.run, reply.usage
    round.add(
        log.Replied(
            round=run.rounds + 1,
            turn=reply.turn,
            usage=usage or asked.worst_case,
            counted=bool(usage and usage.input_tokens),
            cost_micros=source.cost_micros(usage, reply.service_tier)
            if usage
            else asked.hold_micros,
        )
    )
    if reply.turn.finish == "cut" and asked.max_output_tokens < source.output_cap:
        detail = "The reply was cut off, because the money left could buy no more of it."
        round.add(log.Stop(reason="budget_exhausted", detail=detail, limit_hit="max_cost_usd"))


async def _handle_failure(
    round: Round, source: Source, asked: log.Asked, error: ModelError
) -> int | None:
    run, trouble = round.run, error.trouble
    message = round.scrubber.text(encodable(str(error)))
    usage, cost = error.usage, 0
    if usage:
        cost = source.cost_micros(usage)
    elif error.billed:
        usage, cost = asked.worst_case, asked.hold_micros
    round.add(log.AskFailed(trouble=trouble, message=message, usage=usage, cost_micros=cost))

    if trouble == "overflow":
        detail = f"The conversation does not fit the model's window: {message}"
        round.add(log.Stop(reason="context_overflow", detail=detail))
        return None
    if isinstance(source, Hosted) and trouble in ("rate_limit", "unavailable"):
        breaker_open = await _report(round, source, trouble, error.retry_after_s)
        failures = run.streaks.failed_asks
        if trouble == "rate_limit" or breaker_open or failures == 1:
            return round.now_ms  # any wait is the gate's to impose, on the whole fleet
        if failures < FAILURES_TO_RULE_OUT:
            return round.now_ms + effects.backoff_ms(failures - 1, run.id)
    round.add(log.RuledOut(origin=source.origin))
    return round.now_ms


async def _report(
    round: Round,
    source: Hosted,
    outcome: Literal["ok", "rate_limit", "unavailable"],
    retry_after_s: float | None = None,
) -> bool:
    gates, lease = round.place.store.gates, round.lease.header
    return await through_outage(lambda: gates.report(source.model, lease, outcome, retry_after_s))
