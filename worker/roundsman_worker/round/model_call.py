"""The one path of every model call: held and recorded before it is sent, and settled after."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

from roundsman.authoring.scripted import Scripted
from roundsman.core import log
from roundsman.core.log.transcript import Turn, Usage
from roundsman.core.model import SCRIPTED, Model
from roundsman.core.rules import effects, endings, holds
from roundsman.core.state.conversation import Estimate
from roundsman.core.values import digest, encodable
from roundsman.store.runs.header import Gate
from roundsman_worker.context.request import Question
from roundsman_worker.models import pricing
from roundsman_worker.models.contract import ModelError, Reply, Request
from roundsman_worker.models.secrets import credential_id
from roundsman_worker.round.context import Round, retry_store
from roundsman_worker.round.live_text import LiveText
from roundsman_worker.round.reserve import Granted, reserve_shared
from roundsman_worker.round.spans import chat_span, note_answer
from roundsman_worker.round.validate import Wait
from roundsman_worker.secret_arguments import tidy
from roundsman_worker.tools.calling import first_of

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
        round.add(log.ModelFailed(trouble="interrupted", message="never sent", cost_micros=0))
        return None

    provider = model.protocol.removesuffix("-chat")
    with chat_span(provider, model.name, asked.max_output_tokens) as span:
        reply = await _stream(round, model, question, asked.max_output_tokens)
        note_answer(span, reply)
    if isinstance(reply, ModelError):
        return await _handle_failure(round, model, asked, reply)
    if reply is None:
        round.add(holds.lost_ask(asked, "the call was cut short"))
        return None if round.lease.interrupt.done() else endings.timed_out(round.run)

    await _report(round, model, "ok")
    await _correct_pace(round, model, reply.usage)
    bill = log.Bill(usage=asked.worst_case, counted=False, cost_micros=asked.hold_micros)
    if usage := reply.usage:
        cost = pricing.cost_micros(model, usage, reply.service_tier)
        bill = log.Bill(usage=usage, counted=usage.input_tokens > 0, cost_micros=cost)
    if reply.turn.finish == "cut" and asked.max_output_tokens < question.output_cap:
        detail = "The reply was cut off, because the money left could buy no more of it."
        return Answer(reply.turn, bill, holds.money_stop(detail, cap_of))
    return Answer(reply.turn, bill, None)


async def _reserve(
    round: Round, model: Model, question: Question
) -> tuple[log.ModelRequested, str | None] | Wait | log.Stop:
    """The hold, and whose cap shrank it if that is not the run's own."""
    run = round.run
    bound = run.meter.input_bound(model.origin, question.size, run.job.attachments)
    quote = holds.Quote(bound, *pricing.dearest_rates(model, bound), question.output_cap)
    if stop := holds.cannot_afford_ask(run, quote):
        return stop
    most = quote.micros(quote.cap_within(run.free_micros))
    grant = await reserve_shared(round, "The next model call", quote.least_micros, most)
    if not isinstance(grant, Granted):
        return grant
    output_cap = quote.cap_within(grant.micros)
    asked = log.ModelRequested(
        origin=model.origin,
        size=question.size,
        input_bound=bound,
        max_output_tokens=output_cap,
        hold_micros=quote.micros(output_cap),
        summary=question.summary is not None,
    )
    return endings.out_of_time(run, round.now_ms) or (asked, grant.cap_of)


async def _pace(round: Round, model: Model, asked: log.ModelRequested) -> Wait | None:
    breakers = round.worker.store.breakers
    if not (model.requests_per_minute or model.tokens_per_minute):
        return None
    per_token = round.run.estimates.get(model.origin, Estimate()).chars_per_token
    tokens = int(asked.size.chars / per_token) + asked.max_output_tokens
    credential, call = _credential(round, model), _name_of_call(round)
    until_ms = await retry_store(lambda: breakers.pace(model, credential, call, tokens))
    return Wait(until_ms) if until_ms else None


async def _correct_pace(round: Round, model: Model, usage: Usage | None) -> None:
    if usage and model.tokens_per_minute:
        breakers, used = round.worker.store.breakers, usage.input_tokens + usage.output_tokens
        credential, call = _credential(round, model), _name_of_call(round)
        await retry_store(lambda: breakers.correct_pace(model, credential, call, used))


def _credential(round: Round, model: Model) -> str:
    return credential_id(model, round.worker.sealer.pepper)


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
    call = asyncio.create_task(round.worker.providers.ask(request, on_delta))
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


async def _handle_failure(
    round: Round, model: Model, asked: log.ModelRequested, error: ModelError
) -> Wait:
    run, trouble = round.run, error.trouble
    message = round.scrubber.text(encodable(str(error)))
    usage, cost = error.usage, 0
    if usage:
        cost = pricing.cost_micros(model, usage)
    elif error.billed:
        usage, cost = asked.worst_case, asked.hold_micros
    round.add(log.ModelFailed(trouble=trouble, message=message, usage=usage, cost_micros=cost))

    if trouble == "overflow" or (trouble == "refused" and asked.summary):
        return Wait(round.now_ms)  # the next request is framed smaller
    if trouble in ("rate_limit", "unavailable"):
        breaker_open = await _report(round, model, trouble, error.retry_after_s)
        failures = run.streaks.failed_asks
        if trouble == "rate_limit" or breaker_open or failures == 1:
            return Wait(round.now_ms)  # any wait is the gate's to impose, on the whole fleet
        if failures < FAILURES_TO_RULE_OUT:
            return Wait(round.now_ms + effects.backoff_ms(failures - 1, run.id))
    round.add(log.ModelRuledOut(origin=model.origin))
    return Wait(round.now_ms)


async def _report(
    round: Round,
    model: Model,
    outcome: Literal["ok", "rate_limit", "unavailable"],
    retry_after_s: float | None = None,
) -> bool:
    breakers, lease, whose = (
        round.worker.store.breakers,
        round.lease.header,
        _credential(round, model),
    )
    return await retry_store(lambda: breakers.report(model, lease, outcome, retry_after_s, whose))


async def choose_model(round: Round) -> Model | Scripted | Wait | log.Stop:
    run, served, worker = round.run, round.served, round.worker
    assert run.terms is not None
    script = served.agent.model
    if (
        not run.terms.models
        and isinstance(script, Scripted)
        and SCRIPTED not in run.streaks.ruled_out
    ):
        return script

    broken: list[Gate] = []
    for model in map(served.as_of_today, run.terms.models):
        if model.origin in run.streaks.ruled_out:
            continue
        credential = credential_id(model, worker.sealer.pepper)
        enter = partial(worker.store.breakers.enter, model, round.lease.header, credential)
        gate = await retry_store(enter)
        if gate.wait_until_ms is None:
            return model
        if not gate.breaker_open:
            return Wait(gate.wait_until_ms)  # a rate limit passes, so it is no cause to fall back
        broken.append(gate)

    if broken:
        return _sit_out(round, broken)
    last_error = run.errors[-1].removeprefix("model: ") if run.errors else "the agent has changed"
    return log.Stop(reason="fatal_error", detail=f"No model can take this run: {last_error}")


def _sit_out(round: Round, broken: list[Gate]) -> Wait | log.Stop:
    run = round.run
    if run.streaks.outage_since_ms is None:
        round.add(log.OutageStarted())
    assert run.streaks.outage_since_ms is not None
    give_up_ms = run.streaks.outage_since_ms + int(run.limits.max_outage_s * 1000)
    wake_ms = min(gate.wait_until_ms for gate in broken if gate.wait_until_ms)
    if not all(gate.probe_failed for gate in broken):
        return Wait(wake_ms)
    if round.now_ms < give_up_ms:
        return Wait(min(wake_ms, give_up_ms))
    detail = f"The provider stayed down for over {run.limits.max_outage_s:g} seconds."
    return log.Stop(reason="circuit_breaker", detail=detail, limit_hit="max_outage_s")
