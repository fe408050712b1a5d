"""Decide: get the run's next turn. The harness proposes it, which mostly means asking the model."""

import asyncio
from functools import partial

from roundsman.authoring.framework import Framework
from roundsman.authoring.harness import Ask
from roundsman.authoring.scripted import Call, Say
from roundsman.authoring.tools import ToolError, TransientError
from roundsman.core import log
from roundsman.core.delays import Delay
from roundsman.core.log.transcript import Turn
from roundsman.core.rules import effects, endings
from roundsman.core.values import encodable, size_bytes
from roundsman_worker.context.answers import reminder
from roundsman_worker.loops.listing import LOOP
from roundsman_worker.loops.turns import check_harness, reach_open_calls, take_turn
from roundsman_worker.models.scripted import turn_of
from roundsman_worker.round.asking import ask_model
from roundsman_worker.round.context import Halt, Round, halt_on
from roundsman_worker.round.releases import leave_to_better_release
from roundsman_worker.secret_arguments import sanitize
from roundsman_worker.tools.calling import Raised, UserCall, call_hook
from roundsman_worker.tools.failures import describe, explain, log_failure

LISTING_TIMEOUT_S = 60
MAX_LISTING_FAILURES = 8


async def decide(round: Round) -> None:
    """There is no new turn while calls of the last are still open."""
    run, agent = round.run, round.agent
    if run.start is None and not agent.tools_only:
        await _start(round)
    if not round.may_go_on:
        return
    if not run.needs_turn:
        if agent.framework and not agent.tools_only:
            await reach_open_calls(round)
        return
    if agent.tools_only:
        raise Halt(queue=agent.queue)

    check_harness(round)
    await _list_tools(round)
    if agent.framework:
        await take_turn(round)
    else:
        await _propose_turn(round)
    if run.ledger.open:
        await leave_to_better_release(round)


async def _propose_turn(round: Round) -> None:
    proposal = await _ask_harness(round)
    if isinstance(proposal, Ask):
        _add_instructions(round, proposal)
        await ask_model(round, proposal)
    else:
        round.add(log.ModelResponded(round=round.run.rounds + 1, turn=sanitize(round, proposal)))


async def _start(round: Round) -> None:
    """Fix the instructions, models and limits that the run keeps."""
    agent, job = round.agent, round.run.job
    if job.model not in agent.choices:
        detail = f"The agent no longer has the model {job.model}, which the job chose."
        raise Halt(stop=log.Stop(reason="fatal_error", detail=detail, source=agent.name))
    round.add(agent.start_entry(job, round.scrubber, await _work_out_instructions(round)))


async def _work_out_instructions(round: Round) -> str:
    if isinstance(declared := round.agent.declared.instructions, str):
        return ""
    result, most = await call_hook(declared, round.view()), round.run.limits.max_payload_bytes
    if isinstance(result, Raised):
        log_failure("instructions raised", result.error, round.scrubber)
        detail = f"The instructions raised {describe(result.error, round.scrubber)}"
    elif not isinstance(result.value, str):
        detail = f"The instructions must return text, not {type(result.value).__name__}."
    elif size_bytes(encodable(result.value)) > most:
        detail = f"The instructions are over the limit of {most} bytes."
    else:
        return result.value
    source = f"instructions of {round.agent.name}"
    raise Halt(stop=log.Stop(reason="fatal_error", detail=detail, source=source))


async def _ask_harness(round: Round) -> Ask | Turn:
    harness = round.agent.declared.harness
    assert not isinstance(harness, Framework)
    result = await call_hook(harness.propose, round.view())
    try:
        proposal = result.unwrap()
        if isinstance(proposal, Ask):
            return proposal
        if isinstance(proposal, Call | Say | list | tuple):
            return turn_of(proposal, round.run.rounds + 1, origin="harness")
        detail = "The harness must propose an Ask, a Call, a Say, or a list of the last two."
    except BaseException as error:
        log_failure("harness raised", error, round.scrubber)
        detail = f"The harness raised {describe(error, round.scrubber)}"
    source = f"harness of {round.agent.name}"
    raise Halt(stop=log.Stop(reason="fatal_error", detail=detail, source=source))


def _add_instructions(round: Round, ask: Ask) -> None:
    say = ask.say and round.scrubber.text(encodable(ask.say))
    if say and say != round.run.conversation.harness_said:
        round.add(log.InstructionAdded(text=say, by="harness"))
    if instruction := reminder(round.run, round.agent.answer_form):
        round.add(instruction)


async def _list_tools(round: Round) -> None:
    """Ask each MCP server for its tools, once in a run."""
    run = round.run
    listed = (*run.conversation.listings, LOOP)  # a framework lists its tools in each request
    if not (names := [name for name in round.agent.servers if name not in listed]):
        return
    round.change_state("deciding", "listing tools")
    await round.commit()  # listing may be slow, and the run's clock has started
    errors = await asyncio.gather(*(_list_tools_of(round, name) for name in names))
    if round.lease.interrupt.done():
        raise Halt
    if not (failed := [(name, e) for name, e in zip(names, errors, strict=True) if e]):
        return
    name, error = max(failed, key=lambda failure: isinstance(failure[1], ToolError))
    why = explain(error, round.scrubber)
    round.add(log.ListingFailed(source=name, error=why))
    if isinstance(error, ToolError) or run.streaks.failed_listings >= MAX_LISTING_FAILURES:
        detail = f"{name} did not list its tools: {why}"
        raise Halt(stop=log.Stop(reason="tool_exhausted", detail=detail, source=name))
    halt_on(endings.out_of_time(run, round.now_ms))
    until_ms = round.now_ms + effects.backoff_ms(run.streaks.failed_listings, run.id)
    raise Halt(until_ms=until_ms, delay=Delay(kind="retry", about=name))


async def _list_tools_of(round: Round, name: str) -> BaseException | None:
    """Return the error, if it failed."""
    call = UserCall(partial(round.agent.servers[name].list_tools, round.internal_context()))
    result = await call.wait(min(LISTING_TIMEOUT_S, round.seconds_left), round.lease.interrupt)
    if result is None:
        return TransientError("It did not answer.")
    if isinstance(result, Raised):
        return result.error
    round.add(log.ToolsListed(source=name, tools=round.scrubber.json(result.value)))
    return None
