"""Decide: the harness proposes the next step, which is mostly to ask the model."""

import asyncio
from functools import partial

from roundsman.authoring.harness import Ask, Loop
from roundsman.authoring.scripted import Call, Say, Scripted
from roundsman.authoring.tools import ToolError, TransientError
from roundsman.core import log
from roundsman.core.model import Model
from roundsman.core.rules import effects, endings
from roundsman.core.values import encodable
from roundsman_worker.context.answers import reminder
from roundsman_worker.context.request import frame
from roundsman_worker.models.scripted import ask_script, turn_of
from roundsman_worker.round.context import Round
from roundsman_worker.round.model_call import Answer, ask_model, choose_model
from roundsman_worker.round.validate import Wait
from roundsman_worker.secret_arguments import tidy
from roundsman_worker.tools.calling import Raised, UserCall, call_hook
from roundsman_worker.tools.results import describe, explain, log_failure

HARNESS = "harness"

_PLAIN_ASK = Ask()


async def decide(round: Round) -> Wait | None:
    """Add a turn or a cause to stop. Or else, say when to try again."""
    outcome = await list_tools(round) or await _propose(round)
    if isinstance(outcome, Ask):
        outcome = await _ask(round, outcome)
    if isinstance(outcome, log.Stop):
        round.add(outcome)
    return outcome if isinstance(outcome, Wait) else None


async def _propose(round: Round) -> Ask | Wait | log.Stop | None:
    run, harness = round.run, round.served.agent.harness
    if type(harness) is Loop:  # it needs no task and no deadline
        return _PLAIN_ASK
    ending = await call_hook(harness.propose, round.view())
    try:
        proposal = ending.unwrap()
        if isinstance(proposal, Ask):
            return proposal
        if not isinstance(proposal, Call | Say | list | tuple):
            detail = "The harness must propose an Ask, a Call, a Say, or a list of the last two."
            return log.Stop(reason="fatal_error", detail=detail)
        turn = turn_of(proposal, run.rounds + 1, HARNESS)
    except BaseException as error:
        log_failure("harness raised", error, round.scrubber)
        detail = f"The harness raised {describe(error, round.scrubber)}"
        return log.Stop(reason="fatal_error", detail=detail)
    round.add(log.ModelResponded(round=run.rounds + 1, turn=tidy(round, turn)))
    return None


async def _ask(round: Round, ask: Ask) -> Wait | log.Stop | None:
    run = round.run
    say = ask.say and round.scrubber.text(encodable(ask.say))
    if say and say != run.harness_said:
        round.add(log.InstructionAdded(text=say, by="harness"))
    if told := reminder(run):
        round.add(told)

    model = await choose_model(round)
    if isinstance(model, Wait | log.Stop):
        return model
    answer = await (
        ask_script(round, model) if isinstance(model, Scripted) else _hosted(round, model)
    )
    if not isinstance(answer, Answer):
        return answer

    only = None if ask.tools is None else tuple(map(encodable, ask.tools))
    round.add(
        log.ModelResponded(
            round=run.rounds + 1, turn=answer.turn, bill=answer.bill, only=only, draft=not ask.final
        )
    )
    return answer.stop


async def _hosted(round: Round, model: Model) -> Answer | Wait | log.Stop | None:
    """If there must be a summary first, it is all that this round asks for."""
    question = await frame(round, model)
    if isinstance(question, log.Stop):
        return question
    answer = await ask_model(round, model, question)
    if not (isinstance(answer, Answer) and (plan := question.summary)):
        return answer
    round.add(log.SummaryReceived(bill=answer.bill))
    summary = answer.turn.answer.strip()[: plan.max_chars]
    if summary and answer.turn.finish != "refused":  # or else what code knows has to do
        round.add(plan.layout.model_copy(update={"summary": summary}))
    return Wait(round.now_ms)


TIMEOUT_S = 60
MAX_FAILURES = 8


async def list_tools(round: Round) -> Wait | log.Stop | None:
    run = round.run
    if not (names := [name for name in round.served.listers if name not in run.listings]):
        return None
    round.move("deciding", "listing tools")
    await round.save()
    errors = await asyncio.gather(*(_ask(round, name) for name in names))
    if round.lease.interrupt.done():
        return Wait(round.now_ms)
    failed = [(name, error) for name, error in zip(names, errors, strict=True) if error]
    if not failed:
        return None

    name, error = max(failed, key=lambda failure: isinstance(failure[1], ToolError))
    why = explain(error, round.scrubber)
    round.add(log.ListingFailed(source=name, error=why))
    if isinstance(error, ToolError) or run.streaks.failed_listings >= MAX_FAILURES:
        return log.Stop(reason="tool_exhausted", detail=f"{name} did not list its tools: {why}")
    retry_ms = round.now_ms + effects.backoff_ms(run.streaks.failed_listings, run.id)
    return endings.out_of_time(run, round.now_ms) or Wait(retry_ms)


async def _ask(round: Round, name: str) -> BaseException | None:
    asking = UserCall(partial(round.served.listers[name].list_tools, round.inside()))
    ending = await asking.wait(min(TIMEOUT_S, round.seconds_left), round.lease.interrupt)
    if ending is None:
        return TransientError("It did not answer.")
    if isinstance(ending, Raised):
        return ending.error
    round.add(log.ToolsListed(source=name, tools=round.scrubber.json(ending.value)))
    return None
