"""Execute: store the intents, call the tools, and store each result as it arrives."""

import asyncio
from functools import partial

from roundsman.authoring.tools import Happened, NotHappened, ToolContext
from roundsman.core import log
from roundsman.core.rules import effects, endings
from roundsman.core.values import size_bytes
from roundsman.runtime.tracing import mark_failed
from roundsman_worker.round.context import Round, retry_store
from roundsman_worker.round.reserve import take_room
from roundsman_worker.round.spans import tool_span
from roundsman_worker.round.verdicts import ValidCall
from roundsman_worker.tools.attempt import Attempt, AttemptResult
from roundsman_worker.tools.calling import Raised, UserCall, first_of
from roundsman_worker.tools.results import log_failure, normalise
from roundsman_worker.tools.toolset import InternalToolContext

LARGE_RESULT_BYTES = 64_000
CANCEL_S = 0.05
"""How long a coroutine is given to end when it is cancelled, before it counts as still running."""
NEVER_CALLED = AttemptResult("withdrawn")


async def execute(round: Round, batch: list[ValidCall]) -> bool:
    """False if the calls were withdrawn, and are to be made later."""
    if not await _store_intents(round, batch[0]):
        for call in batch:
            round.add(*effects.attempt_ended(call.action, "withdrawn"))
        return round.lease.interrupt.done()  # the round then ends at once, and need not wait
    round.if_unsaved = None
    if len(batch) == 1:
        await _attempt(round, batch[0])
    else:
        attempts = (_attempt(round, call) for call in batch)
        for failure in await asyncio.gather(*attempts, return_exceptions=True):
            if failure is not None:
                raise failure
    return True


async def _store_intents(round: Round, first: ValidCall) -> bool:
    """Return whether the calls may begin."""
    await round.save()
    if first.tool.rules.effect != "read":
        action, snapshots = first.action, round.worker.snapshots
        round.if_unsaved = partial(_keep_late, round, action.id, action.attempts, NEVER_CALLED)
        if not round.lease.holds_room:
            return False
        # A snapshot that lacked the intent would make the write again when it is imported.
        if snapshots and not await retry_store(partial(snapshots.write, round.run)):
            return False
    return await round.confirm_lease() and not round.lease.interrupt.done()


async def _attempt(round: Round, call: ValidCall) -> None:
    action, rules, run = call.action, call.tool.rules, round.run
    attempt_number = action.attempts
    # A read can be dropped at any time. A write is seen through, so that its outcome is known.
    is_read = rules.effect == "read"
    wait_s = min(rules.timeout_s, round.seconds_left) if is_read else rules.timeout_s
    toolbox = round.toolbox(recalling=True)
    with tool_span(action) as span:
        context, max_bytes = _context(round, call), run.limits.max_payload_bytes
        attempt = toolbox.execute(
            rules.name, call.arguments.values, context, round.scrubber, max_bytes
        )
        report = await attempt.report(wait_s, round.lease.interrupt)
        if report is None or report.outcome != "returned":
            mark_failed(span, report.outcome if report else "timed_out")

    if report and is_read and (size := size_bytes(report.result)) > LARGE_RESULT_BYTES:
        return await _store_large_read(round, call, report, size)
    if report and not is_read and report.outcome != "returned" and attempt.has_work_left:
        # Whatever it raised, it cannot know that it changed nothing.
        running_on = await _follow(round, call, attempt)
        round.add(
            *effects.attempt_ended(
                action, "raised", error=report.error, may_still_act=True, running_on=running_on
            )
        )
    elif report:
        outcome, result, error = report.outcome, report.result, report.error
        round.add(*effects.attempt_ended(action, outcome, result=result, error=error))
        if not is_read:
            round.if_unsaved = partial(_keep_late, round, action.id, attempt_number, report)
    elif is_read and round.lease.interrupt.done():
        round.add(*effects.attempt_ended(action, "abandoned"))
    elif wait_s < rules.timeout_s:
        round.add(*effects.attempt_ended(action, "abandoned"), endings.timed_out(run))
    else:
        running_on = None if is_read else await _follow(round, call, attempt)
        error = f"The tool timed out after {rules.timeout_s:g} s."
        round.add(
            *effects.attempt_ended(
                action, "timed_out", error=error, may_still_act=True, running_on=running_on
            )
        )
    if not (report and _only_our_code_follows(round)):
        await round.save()
    return None


async def _store_large_read(
    round: Round, call: ValidCall, report: AttemptResult, size: int
) -> None:
    """One at a time, so that each has a record of its own, and a page of the log stays small."""
    async with round.storing_result:
        if stop := await take_room(round, call.action.tool, size):
            round.add(*effects.attempt_ended(call.action, "abandoned"), stop)
        else:
            round.add(*effects.attempt_ended(call.action, "returned", result=report.result))
        await round.save()


async def _follow(round: Round, call: ValidCall, attempt: Attempt) -> str | None:
    """Store the end of a write that runs on, when it comes. Return this worker's name till then."""
    keep_late = partial(_keep_late, round, call.action.id, call.action.attempts)

    async def follow() -> None:
        keep_late(await attempt.last_report())

    ending = asyncio.ensure_future(attempt.last_report())
    await first_of(ending, None, CANCEL_S)
    if ending.done() and ending.result().outcome == "timed_out":  # it was cancelled cleanly
        round.if_unsaved = partial(keep_late, ending.result())
        return None
    ending.cancel()
    round.worker.spawn(follow())
    return round.worker.leases.worker


def _only_our_code_follows(round: Round) -> bool:
    """The round's last write is then a moment away, and can carry this result."""
    more_calls = any(action.is_open for action in reversed(round.run.latest_actions))
    return not more_calls and round.served.agent.done_when is None


async def reconcile(round: Round, call: ValidCall) -> None:
    """Ask the tool's author whether an attempt that is in doubt took effect."""
    action, rules = call.action, call.tool.rules
    assert rules.reconcile is not None
    check = partial(rules.reconcile, _context(round, call), **call.values_for_hook())
    ending = await UserCall(check).wait(rules.timeout_s)
    if isinstance(ending, Raised):
        log_failure("reconcile raised", ending.error, round.scrubber, tool=rules.name)
    match None if isinstance(ending, Raised | None) else ending.value:
        case Happened(result):
            try:
                result = normalise(result, round.scrubber, round.run.limits.max_payload_bytes)
            except Exception as error:  # it has happened all the same
                result = f"It took effect, but reading its result raised {type(error).__name__}."
            round.add(log.CallReconciled(action_id=action.id, finding="happened"))
            round.add(action.closed("succeeded", result=result))
        case NotHappened():
            round.add(log.CallReconciled(action_id=action.id, finding="not_happened"))
        case _:
            round.add(log.CallReconciled(action_id=action.id, finding="unknown"))


def _context(round: Round, call: ValidCall) -> ToolContext:
    inside = call.tool.signature.context_type is InternalToolContext
    return round.inside(call.action) if inside else ToolContext(**round.facts(call.action))


def _keep_late(round: Round, action_id: str, attempt: int, report: AttemptResult) -> None:
    error = "The tool was never called." if report.outcome == "withdrawn" else report.error
    late = log.LateResult(action_id=action_id, attempt=attempt, result=report.result, error=error)
    round.worker.spawn(retry_store(lambda: round.worker.store.runs.keep_late(round.run.id, late)))
