"""Decide: the harness proposes the next step, which is mostly to ask the model."""

from roundsman.core import log
from roundsman.core.model import Model
from roundsman.core.values import encodable
from roundsman.harness import Ask, Loop
from roundsman.scripted import Call, Say, Scripted
from roundsman_worker.context.reminders import reminder
from roundsman_worker.hands.calling import call_hook
from roundsman_worker.hands.results import describe, log_failure
from roundsman_worker.steps.choose import choose_model
from roundsman_worker.steps.frame import frame
from roundsman_worker.steps.list_tools import list_tools
from roundsman_worker.steps.metered import Answer, ask_model
from roundsman_worker.steps.pauses import Wait
from roundsman_worker.steps.script import ask_script, turn_of
from roundsman_worker.steps.tidy import tidy
from roundsman_worker.workplace import Round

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
    round.add(log.Replied(round=run.rounds + 1, turn=tidy(round, turn)))
    return None


async def _ask(round: Round, ask: Ask) -> Wait | log.Stop | None:
    run = round.run
    say = ask.say and round.scrubber.text(encodable(ask.say))
    if say and say != run.harness_said:
        round.add(log.Told(text=say, by="harness"))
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
        log.Replied(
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
    round.add(log.Summarised(bill=answer.bill))
    summary = answer.turn.answer.strip()[: plan.max_chars]
    if summary and answer.turn.finish != "refused":  # or else what code knows has to do
        round.add(plan.layout.model_copy(update={"summary": summary}))
    return Wait(round.now_ms)
