"""Asks for a turn: chooses the model, and builds its prompt."""

from roundsman.authoring.harness import Ask
from roundsman.authoring.tools import ToolError, TransientError
from roundsman.core import log
from roundsman.core.delays import Delay
from roundsman.core.model import Model
from roundsman.core.rules import effects
from roundsman.core.values import encodable
from roundsman.store.breakers import BreakerState
from roundsman_worker.context.compaction import Summarise
from roundsman_worker.context.request import Prompt, PromptBuilder
from roundsman_worker.models.config import base_url, with_key
from roundsman_worker.round.context import Halt, Round, halt_on
from roundsman_worker.round.model_call import ModelCall


class NoKey(Exception):
    """The tenant has no key that can be used, until a person sets one."""


async def ask_model(round: Round, ask: Ask) -> None:
    """Add the model's turn. If there must first be a summary, that is all that this round gets."""
    call = await choose_model(round)
    prompt = await _build_prompt(round, call.model)
    reply, bill, out_of_money = await call.make(prompt)
    if plan := prompt.summary:
        round.add(log.SummaryReceived(bill=bill))
        summary = reply.turn.answer.strip()[: plan.max_chars]
        if summary and reply.turn.finish != "refused":  # or else what code knows has to do
            round.add(plan.layout.model_copy(update={"summary": summary}))
        raise Halt
    only = None if ask.tools is None else tuple(map(encodable, ask.tools))
    number, draft = round.run.rounds + 1, not ask.final
    round.add(log.ModelResponded(round=number, turn=reply.turn, bill=bill, only=only, draft=draft))
    if out_of_money:
        round.add(out_of_money)


async def choose_model(round: Round) -> ModelCall:
    """The run's first model that is not ruled out, has a key, and whose breaker is closed."""
    run, open_breakers = round.run, []
    why = run.failures[-1].message if run.failures else "the agent has changed"
    for model in round.agent.models_for(run):
        if model.origin not in run.streaks.ruled_out:
            try:
                keyed = await _with_tenants_key(round, model) if model.vault else model
            except NoKey as error:
                why = str(error)
                continue
            call = ModelCall(round, keyed)
            breaker = await call.check_breaker()
            if breaker.wait_until_ms is None:
                return call
            if not breaker.is_open:  # a rate limit passes, so it is no cause to fall back
                delay = Delay(kind="rate_limit", about=model.spec)
                raise Halt(until_ms=breaker.wait_until_ms, delay=delay)
            open_breakers.append((model, breaker))
    if open_breakers:
        raise _wait_out_outage(round, open_breakers)
    detail = f"No model can take this run: {why}"
    raise Halt(stop=log.Stop(reason="fatal_error", detail=detail, source="model"))


def _wait_out_outage(round: Round, behind: list[tuple[Model, BreakerState]]) -> Halt:
    models, breakers = zip(*behind, strict=True)
    delay = Delay(kind="breaker", about=" or ".join(model.spec for model in models))
    run, max_outage_s = round.run, round.run.limits.max_outage_s
    if run.streaks.outage_since_ms is None:
        round.add(log.OutageStarted())
    give_up_ms = (run.streaks.outage_since_ms or 0) + int(max_outage_s * 1000)
    wake_ms = min(breaker.wait_until_ms or 0 for breaker in breakers)
    if not all(breaker.probe_failed for breaker in breakers):
        return Halt(until_ms=wake_ms, delay=delay)
    if round.now_ms < give_up_ms:
        return Halt(until_ms=min(wake_ms, give_up_ms), delay=delay)
    detail = f"The provider stayed down for over {max_outage_s:g} seconds."
    return Halt(stop=log.Stop(reason="circuit_breaker", detail=detail, limit_hit="max_outage_s"))


async def _build_prompt(round: Round, model: Model) -> Prompt:
    """The conversation, compacted if it must be; or a request for a summary, to make it fit."""
    run, builder = round.run, PromptBuilder(round, model, round.cached.rendered_turns)
    halt_on(builder.compactions_exhausted())
    files = await round.read_files()
    prompt = builder.conversation()
    if prompt.size.chars > builder.limit_chars:
        plan = builder.compactor.plan(may_summarise=not run.streaks.summary_tried)
        if isinstance(plan, Summarise):
            return builder.summary(plan)
        if builder.compactor.size(plan) < prompt.window.chars:
            round.add(plan)
            prompt = builder.conversation()
        halt_on(builder.overflow(prompt))
    if run.job.attachments:
        prompt.window.attach(run.job.attachments, files)
    return prompt


async def _with_tenants_key(round: Round, model: Model) -> Model:
    """For a model that has `vault=True`. The key is read anew for each call."""
    run, server = round.run, base_url(model)
    try:
        credential = await round.agent.credentials.credential(run.job.tenant, server)
    except TransientError:
        until_ms = round.now_ms + effects.backoff_ms(run.streaks.waits + 1, run.id)
        raise Halt(until_ms=until_ms, delay=Delay(kind="retry", about=model.spec)) from None
    except ToolError as error:
        raise NoKey(str(error)) from None
    if not (credential and credential.access_token):
        raise NoKey(f"The tenant has no credential for {server}: use `roundsman vault set`.")
    round.scrubber = round.scrubber.knowing(credential.secrets)
    return with_key(model, credential.access_token)
