"""The one path of every model call: held and recorded before it is sent, and settled after."""

import asyncio
from dataclasses import dataclass, replace
from typing import Literal

from roundsman.core import budget, effects, endings, log
from roundsman.core.estimates import Estimate
from roundsman.core.model import Model
from roundsman.core.transcript import Turn, Usage
from roundsman.core.values import digest, encodable
from roundsman_worker.hands.calling import first_of
from roundsman_worker.models import pricing
from roundsman_worker.models.contract import ModelError, Reply, Request
from roundsman_worker.models.secrets import credential_id
from roundsman_worker.spans import chat_span, note_answer
from roundsman_worker.steps.frame import Question
from roundsman_worker.steps.live_text import LiveText
from roundsman_worker.steps.pauses import Wait
from roundsman_worker.steps.reserve import Granted, reserve_shared
from roundsman_worker.steps.tidy import tidy
from roundsman_worker.workplace import Round, through_outage

FAILURES_TO_RULE_OUT = 10
"""In a row, with the breaker closed: the model answers other runs, but never this request."""


@dataclass(slots=True)
class Answer:
    turn: Turn
    bill: log.Bill
    stop: log.Stop | None
    """Set if it was cut off by a cap that money had shrunk."""


async def ask_model(
    round: Round, model: Model, question: Question
) -> Answer | Wait | log.Stop | None:
    """The caller logs an answer, which settles its hold. None if the run was interrupted."""
    reserved = await _reserve(round, model, question)
    if isinstance(reserved, Wait | log.Stop):
        return reserved
    asked, cap_of = reserved
    if wait := await _pace(round, model, asked):
        return wait
    round.move("deciding", "summarising" if question.summary else "asking the model")
    round.add(asked)
    await round.save()
    if round.lease.interrupt.done():
        round.add(log.AskFailed(trouble="interrupted", message="never sent", cost_micros=0))
        return None

    provider = model.protocol.removesuffix("-chat")
    with chat_span(provider, model.name, asked.max_output_tokens) as span:
        reply = await _stream(round, model, question, asked.max_output_tokens)
        note_answer(span, reply)
    if isinstance(reply, ModelError):
        return await _handle_failure(round, model, asked, reply)
    if reply is None:
        round.add(budget.lost_ask(asked, "the call was cut short"))
        return None if round.lease.interrupt.done() else endings.timed_out(round.run)

    await _report(round, model, "ok")
    await _correct_pace(round, model, reply.usage)
    bill = log.Bill(usage=asked.worst_case, counted=False, cost_micros=asked.hold_micros)
    if usage := reply.usage:
        cost = pricing.cost_micros(model, usage, reply.service_tier)
        bill = log.Bill(usage=usage, counted=usage.input_tokens > 0, cost_micros=cost)
    if reply.turn.finish == "cut" and asked.max_output_tokens < question.output_cap:
        detail = "The reply was cut off, because the money left could buy no more of it."
        return Answer(reply.turn, bill, budget.money_stop(detail, cap_of))
    return Answer(reply.turn, bill, None)


async def _reserve(
    round: Round, model: Model, question: Question
) -> tuple[log.Asked, str | None] | Wait | log.Stop:
    """The hold, and whose cap shrank it if that is not the run's own."""
    run = round.run
    bound = run.meter.input_bound(model.origin, question.size, run.job.attachments)
    quote = budget.Quote(bound, *pricing.dearest_rates(model, bound), question.output_cap)
    if stop := budget.cannot_afford_ask(run, quote):
        return stop
    most = quote.micros(quote.cap_within(run.free_micros))
    grant = await reserve_shared(round, "The next model call", quote.least_micros, most)
    if not isinstance(grant, Granted):
        return grant
    output_cap = quote.cap_within(grant.micros)
    asked = log.Asked(
        origin=model.origin,
        size=question.size,
        input_bound=bound,
        max_output_tokens=output_cap,
        hold_micros=quote.micros(output_cap),
        summary=question.summary is not None,
    )
    return endings.out_of_time(run, round.now_ms) or (asked, grant.cap_of)


async def _pace(round: Round, model: Model, asked: log.Asked) -> Wait | None:
    gates = round.place.store.gates
    if not (model.requests_per_minute or model.tokens_per_minute):
        return None
    per_token = round.run.estimates.get(model.origin, Estimate()).chars_per_token
    tokens = int(asked.size.chars / per_token) + asked.max_output_tokens
    credential, call = _credential(round, model), _name_of_call(round)
    until_ms = await through_outage(lambda: gates.pace(model, credential, call, tokens))
    return Wait(until_ms) if until_ms else None


async def _correct_pace(round: Round, model: Model, usage: Usage | None) -> None:
    if usage and model.tokens_per_minute:
        gates, used = round.place.store.gates, usage.input_tokens + usage.output_tokens
        credential, call = _credential(round, model), _name_of_call(round)
        await through_outage(lambda: gates.correct_pace(model, credential, call, used))


def _credential(round: Round, model: Model) -> str:
    return credential_id(model, round.place.sealer.pepper)


def _name_of_call(round: Round) -> str:
    """A round that begins again, with its call not yet stored, is counted once."""
    return f"{round.run.id}/{round.lease.header.version}"


async def _stream(
    round: Round, model: Model, question: Question, output_cap: int
) -> Reply | ModelError | None:
    """None if a cancel, a lost lease or the run's deadline cut the call short."""
    live, reply = LiveText(round), None
    on_delta = live.add if question.summary is None else lambda kind, text: None
    said = question.instructions, question.window.messages, question.tools
    cache_key = None if question.summary else digest(round.run.id)  # no request repeats one
    request = Request(model, *said, output_cap, cache_key=cache_key)
    call = asyncio.create_task(round.place.providers.ask(request, on_delta))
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


async def _handle_failure(round: Round, model: Model, asked: log.Asked, error: ModelError) -> Wait:
    run, trouble = round.run, error.trouble
    message = round.scrubber.text(encodable(str(error)))
    usage, cost = error.usage, 0
    if usage:
        cost = pricing.cost_micros(model, usage)
    elif error.billed:
        usage, cost = asked.worst_case, asked.hold_micros
    round.add(log.AskFailed(trouble=trouble, message=message, usage=usage, cost_micros=cost))

    if trouble == "overflow" or (trouble == "refused" and asked.summary):
        return Wait(round.now_ms)  # the next request is framed smaller
    if trouble in ("rate_limit", "unavailable"):
        breaker_open = await _report(round, model, trouble, error.retry_after_s)
        failures = run.streaks.failed_asks
        if trouble == "rate_limit" or breaker_open or failures == 1:
            return Wait(round.now_ms)  # any wait is the gate's to impose, on the whole fleet
        if failures < FAILURES_TO_RULE_OUT:
            return Wait(round.now_ms + effects.backoff_ms(failures - 1, run.id))
    round.add(log.RuledOut(origin=model.origin))
    return Wait(round.now_ms)


async def _report(
    round: Round,
    model: Model,
    outcome: Literal["ok", "rate_limit", "unavailable"],
    retry_after_s: float | None = None,
) -> bool:
    gates, lease, whose = round.place.store.gates, round.lease.header, _credential(round, model)
    return await through_outage(lambda: gates.report(model, lease, outcome, retry_after_s, whose))
