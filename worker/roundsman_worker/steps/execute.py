"""Execute: store the intents, call the tools, and store each result as it arrives."""

import asyncio
from functools import partial

from roundsman.core import effects, endings, log
from roundsman.tools import Happened, NotHappened, ToolContext
from roundsman.tracing import mark_failed
from roundsman_worker.hands.calling import Raised, Running
from roundsman_worker.hands.inside import Inside
from roundsman_worker.hands.results import log_failure, normalise
from roundsman_worker.hands.tools import Report
from roundsman_worker.spans import tool_span
from roundsman_worker.steps.validate import Valid
from roundsman_worker.workplace import Round, through_outage


async def execute(round: Round, batch: list[Valid]) -> None:
    effect, snapshots = batch[0].tool.rules.effect, round.place.snapshots
    if snapshots and effect != "read":  # so that no snapshot is ignorant of an effect
        await round.save()
        await through_outage(partial(snapshots.write, round.run))
    await round.save_intents(durable=effect == "unsafe")
    if round.lease.interrupt.done():
        for call in batch:
            round.add(*effects.attempt_ended(call.action, "withdrawn"))
    elif len(batch) == 1:
        await _attempt(round, batch[0])
    else:
        attempts = (_attempt(round, call) for call in batch)
        for failure in await asyncio.gather(*attempts, return_exceptions=True):
            if failure is not None:
                raise failure


async def _attempt(round: Round, call: Valid) -> None:
    action, rules, run = call.action, call.tool.rules, round.run
    keep_late = partial(_keep_late, round, action.id, action.attempts)
    # A read can be dropped at any time. A write is seen through, so that its outcome is known.
    is_read = rules.effect == "read"
    wait_s = min(rules.timeout_s, round.seconds_left) if is_read else rules.timeout_s

    toolbox = round.toolbox(recalling=True)
    with tool_span(action) as span:
        context, max_bytes = _context(round, call), run.limits.max_payload_bytes
        attempt = toolbox.execute(
            rules.name, call.arguments.values, context, round.scrubber, max_bytes
        )
        report = await attempt.report(wait_s, round.lease.interrupt if is_read else None)
        if report is None or report.outcome != "returned":
            mark_failed(span, report.outcome if report else "timed_out")

    if report:
        outcome, result, error = report.outcome, report.result, report.error
        round.add(*effects.attempt_ended(action, outcome, result=result, error=error))
    elif is_read and round.lease.interrupt.done():
        round.add(*effects.attempt_ended(action, "abandoned"))
    elif wait_s < rules.timeout_s:
        round.add(*effects.attempt_ended(action, "abandoned"), endings.timed_out(run))
    else:
        error = f"The tool timed out after {rules.timeout_s:g} s."
        round.add(*effects.attempt_ended(action, "timed_out", error=error, may_still_act=True))
        if not is_read:
            attempt.when_late(keep_late)

    if report and not is_read:
        round.if_unsaved = partial(keep_late, report)
    if not (report and _only_our_code_follows(round)):
        await round.save()


def _only_our_code_follows(round: Round) -> bool:
    """The round's last write is then a moment away, and can carry this result."""
    more_calls = any(action.is_open for action in reversed(round.run.latest_actions))
    return not more_calls and round.served.agent.done_when is None


async def reconcile(round: Round, call: Valid) -> None:
    """Ask the tool's author whether an attempt that is in doubt took effect."""
    action, rules = call.action, call.tool.rules
    assert rules.reconcile is not None
    check = partial(rules.reconcile, _context(round, call), **call.values_for_hook())
    ending = await Running(check).wait(rules.timeout_s)
    if isinstance(ending, Raised):
        log_failure("reconcile raised", ending.error, round.scrubber, tool=rules.name)
    match None if isinstance(ending, Raised | None) else ending.value:
        case Happened(result):
            result = normalise(result, round.scrubber, round.run.limits.max_payload_bytes)
            round.add(log.Reconciled(action_id=action.id, finding="happened"))
            round.add(action.closed("succeeded", result=result))
        case NotHappened():
            round.add(log.Reconciled(action_id=action.id, finding="not_happened"))
        case _:
            round.add(log.Reconciled(action_id=action.id, finding="unknown"))


def _context(round: Round, call: Valid) -> ToolContext:
    inside = call.tool.signature.context_type is Inside
    return round.inside(call.action) if inside else ToolContext(**round.facts(call.action))


def _keep_late(round: Round, action_id: str, attempt: int, report: Report) -> None:
    late = log.LateResult(
        action_id=action_id, attempt=attempt, result=report.result, error=report.error
    )
    round.place.spawn(through_outage(lambda: round.place.store.runs.keep_late(round.run.id, late)))
