"""Execute: call the tools, and commit each result before any other work."""

import asyncio
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import partial

from roundsman.authoring.tasks import TaskTool
from roundsman.authoring.tools import ToolContext
from roundsman.core.errors import Rejected
from roundsman.core.log import Outcome
from roundsman.core.rules import effects, endings, sub_agents
from roundsman.core.state.ledger import ActionState
from roundsman.runtime.tracing import mark_failed
from roundsman_worker.loops.inside_tool import InsideTool
from roundsman_worker.round.context import Halt, Round, retry_store
from roundsman_worker.round.reserve import take_room
from roundsman_worker.round.spans import tool_span
from roundsman_worker.round.verdicts import ValidCall
from roundsman_worker.tools.attempt import Attempt, AttemptResult
from roundsman_worker.tools.calling import first_of
from roundsman_worker.tools.toolset import InternalToolContext

LARGE_RESULT_BYTES = 64_000
HUNG_S = 60
"""The least time past its time-out after which a call no longer keeps others from its tool."""
CANCEL_S = 0.05
"""How long a cancelled coroutine is given to end, before it counts as still running."""


async def execute(round: Round, calls: list[ValidCall]) -> None:
    if calls[0].tool.delegates:
        await run_children(round)
    elif len(calls) == 1:
        await _attempt(round, calls[0])
    else:
        attempts = (_attempt(round, call) for call in calls)
        for failure in filter(None, await asyncio.gather(*attempts, return_exceptions=True)):
            raise failure


async def run_children(round: Round) -> None:
    """Start each sub-agent whose intent is stored, unless it has started. Halt until all end."""
    store, actions = round.store, round.run.ledger.delegations
    headers = await retry_store(lambda: store.runs.headers([a.child_id for a in actions]))
    started = {header.id for header in headers}
    for action in actions:
        # A deploy may have removed the sub-agent. If it had not started by then, it never does.
        if action.child_id not in started and (child := round.worker.agents.get(action.tool)):
            job = sub_agents.child_job(round.run, action, child.manifest, action.arguments["task"])
            with suppress(Rejected):  # this run is cancelled, or is no longer ours
                await retry_store(partial(store.runs.submit, job, None, {}, round.lease.token))
    if not await retry_store(round.journal.join_children):
        raise Halt(for_children=True)


def context_for(round: Round, call: ValidCall) -> ToolContext:
    is_built_in = call.tool.signature.context_type is InternalToolContext
    return (round.internal_context if is_built_in else round.tool_context)(call.action)


async def _attempt(round: Round, call: ValidCall) -> None:
    action, rules = call.action, call.tool.rules
    # A read can be dropped at any time. A write is seen through, so that its outcome is known.
    wait_s = rules.timeout_s if action.is_write else min(rules.timeout_s, round.seconds_left)
    with tool_span(action) as span:
        context, max_bytes = context_for(round, call), round.run.limits.max_payload_bytes
        values, around = call.arguments.values, round.around(action)
        async with InsideTool(round, call) if round.loop else nullcontext():
            attempt = Attempt(call.tool, values, context, round.scrubber, max_bytes, around)
            result = await attempt.result(wait_s, round.lease.interrupt)
        if result is None or result.outcome != "returned":
            mark_failed(span, result.outcome if result else "timed_out")
    if result and result.open_wait and isinstance(call.tool, TaskTool):
        round.permits.pop(action.id, None)  # the store takes it back when the wait is over
    await _release_permit(round, call, attempt)

    timed_out = AttemptResult("timed_out", error=f"The tool timed out after {rules.timeout_s:g} s.")
    if action.is_write:
        await _record_write(round, action, attempt, result or timed_out)
    elif result and (size := result.size) > LARGE_RESULT_BYTES:
        await _store_large_read(round, action, result, size)
    elif result is None and round.lease.interrupt.done():
        round.add(*effects.attempt_ended(action, "abandoned"))
    elif result is None and wait_s < rules.timeout_s:
        round.add(*effects.attempt_ended(action, "abandoned"), endings.timed_out(round.run))
    else:
        round.add(*(result or timed_out).as_entries(action, round.now_ms))
    # Users' code may be slow, or kill the worker. If none follows, `persist` commits at once.
    if round.run.ledger.open or round.agent.declared.done_when:
        await round.commit()


async def _release_permit(round: Round, call: ValidCall, attempt: Attempt) -> None:
    """A call that is past its time-out is still at its backend, so it keeps its permit a while."""
    if (permit := round.permits.pop(call.action.id, None)) is None:
        return
    if (over := attempt.over).done():
        round.worker.release(permit)
        await asyncio.sleep(0)  # so that the release is sent before the run asks for another
    else:
        over.add_done_callback(lambda _: round.worker.release(permit))
        over.get_loop().call_later(max(HUNG_S, call.tool.rules.timeout_s), over.cancel)


async def _record_write(
    round: Round, action: ActionState, attempt: Attempt, result: AttemptResult
) -> None:
    runs_on = result.outcome != "returned" and attempt.has_work_left
    if not runs_on and result.outcome != "timed_out":
        round.unrecorded = result.as_late_result(action)
        round.add(*result.as_entries(action, round.now_ms))
        return
    # Whatever it raised, a tool whose work runs on cannot know that it changed nothing.
    outcome: Outcome = "timed_out" if result.outcome == "timed_out" else "raised"
    running_on = await _follow(round, action, attempt)
    round.add(
        *effects.attempt_ended(
            action, outcome, error=result.error, may_still_act=True, running_on=running_on
        )
    )


async def _follow(round: Round, action: ActionState, attempt: Attempt) -> str | None:
    """Keep a write's result when it comes. Return this worker's name if it is still running."""
    as_it_is_now = replace(action)
    last = asyncio.ensure_future(attempt.last_result())
    await first_of(last, None, CANCEL_S)
    if last.done() and last.result().outcome == "timed_out":  # it was cancelled cleanly
        round.unrecorded = last.result().as_late_result(action)
        return None

    async def keep_when_it_comes() -> None:
        round.keep_late_result((await last).as_late_result(as_it_is_now))

    round.worker.spawn(keep_when_it_comes())
    return round.worker.leases.worker


async def _store_large_read(
    round: Round, action: ActionState, result: AttemptResult, size: int
) -> None:
    """One at a time, so that each has a record of its own, and a page of the log stays small."""
    async with round.storing_large_result:
        if stop := await take_room(round, action.tool, size):
            round.add(*effects.attempt_ended(action, "abandoned"), stop)
        else:
            round.add(*result.as_entries(action, round.now_ms))
        await round.commit()
