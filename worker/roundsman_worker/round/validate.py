"""Validate: find the turn's next calls that may run now, in order.

Neighbouring reads run together, and so do neighbouring sub-agents. Any other call runs alone. Each
call gets its verdict only once those before it are reserved, so that a policy sees them as begun.
"""

from collections.abc import AsyncGenerator
from dataclasses import replace
from functools import partial

from roundsman.authoring.tools import Happened, NotHappened
from roundsman.core import log
from roundsman.core.delays import Delay
from roundsman.core.rules import effects, endings
from roundsman.core.state.ledger import ActionState
from roundsman.core.values import encodable
from roundsman_worker.round import verdicts
from roundsman_worker.round.context import Halt, Round, retry_store
from roundsman_worker.round.execute import context_for, run_children
from roundsman_worker.round.verdicts import ValidCall, Verdict
from roundsman_worker.tools.attempt import AttemptResult, returned
from roundsman_worker.tools.calling import Raised, Returned, UserCall
from roundsman_worker.tools.failures import explain, log_failure

MAX_PARALLEL_READS = 16


async def validate(round: Round) -> AsyncGenerator[ValidCall, None]:
    """Yield the next batch of calls. It is empty once the turn is done, or the run must stop."""
    run = round.run
    if run.needs_turn or endings.due_stop(run):
        return
    round.change_state("executing", "acting on the turn")
    if run.ledger.delegations:
        await run_children(round)

    batch: list[ValidCall] = []
    halts: list[Halt] = []
    group = None
    for action in run.ledger.open:
        if action.waits_for_task:  # it is under way, so the calls after it keep their order
            group = _group_of(round, action)
        if action.wait:
            continue
        is_full = group == "reads" and len(batch) == MAX_PARALLEL_READS
        if is_full or group not in (None, _group_of(round, action)):
            break
        if not round.may_begin_calls or endings.blocking_stop(run):
            break
        try:
            if call := await (_retry(round, action) if action.tries else _first_try(round, action)):
                await _go_to_its_queue(round, call)
                batch.append(call)
                yield call
        except Halt as halt:  # the calls beside it need not wait for it
            halts.append(halt)
        if action.is_open and not action.wait:
            group = _group_of(round, action)
    if halts and not batch:
        raise min(halts, key=lambda halt: halt.until_ms)


def _group_of(round: Round, action: ActionState) -> str:
    """Calls of one group may be under way together."""
    tool = round.tools.get(action.tool)
    if tool and tool.delegates:
        return "sub-agents"
    return "reads" if tool and tool.rules.effect == "read" else action.id


async def _first_try(round: Round, action: ActionState) -> ValidCall | None:
    """The call, if its verdict lets it run."""
    agent = round.agent
    if agent.tools_only and not action.allowed:
        raise Halt(queue=agent.queue)  # verdicts are given where the agent's own rounds run
    call = verdicts.parse_call(round, action)
    if isinstance(call, Verdict):
        round.journal.extend(verdicts.record(round, action, call, None))
        return None
    if action.allowed and not verdicts.has_changed(round, call):
        return call
    if agent.tools_only:
        # The release that allowed it may never come back, so its own queue may validate it again.
        raise round.poll_later(agent.queue, delay=Delay(kind="worker", about=agent.queue))

    if (twin := verdicts.equal_read(round, call)) and twin.is_open:
        return None  # it takes its twin's result, once there is one
    poll_ms = round.run.ledger.repetition.next_poll_ms(call.fingerprint)
    if call.tool.rules.polls and not twin and poll_ms > round.now_ms:
        raise Halt(until_ms=poll_ms, delay=Delay(kind="poll", about=action.tool))

    verdict = await verdicts.judge(round, call)
    if verdict.kind == "review" and call.tool.preview:
        await _go_to_its_queue(round, call)
        verdict = await _with_preview(round, call, verdict)
    round.journal.extend(verdicts.record(round, action, verdict, call))
    if verdict.kind == "review":
        await _gather_reviews(round)
    return call if verdict.kind == "allow" else None


async def _retry(round: Round, action: ActionState) -> ValidCall | None:
    """The call, if its last attempt failed or was lost, and it is safe to try again."""
    call = verdicts.parse_call(round, action)
    # A deploy may have removed the tool, or changed what the call would do under the same key.
    if isinstance(call, Verdict) or (action.is_write and verdicts.has_changed(round, call)):
        round.add(*effects.give_up(action))
        return None
    rules = call.tool.rules
    match effects.way_forward(action, rules.effect, rules.retries, rules.reconcile is not None):
        case "reconcile":
            await _go_to_its_queue(round, call)
            await _reconcile(round, call)
            return await _retry(round, action) if action.status == "planned" else None
        case "give_up":
            round.add(*effects.give_up(action, contained=call.tool.contained))
            return None
        case "retry":
            if (retry_ms := effects.retry_at_ms(action)) > round.now_ms:
                raise Halt(until_ms=retry_ms, delay=Delay(kind="retry", about=action.tool))
            return call


async def _go_to_its_queue(round: Round, call: ValidCall) -> None:
    """Halt if the call must run on the workers of another queue."""
    # A toolset can say where its tool runs only on the agent's own workers.
    where = None if round.agent.tools_only else call.tool.where
    queue = call.tool.rules.queue
    if where:
        queue = await retry_store(lambda: where(round.internal_context()))
    if (queue := queue or round.agent.queue) not in round.worker.leases.queues:
        raise Halt(queue=queue)


async def _gather_reviews(round: Round) -> None:
    """Find the turn's other calls that need a person, so that one handoff covers them all."""
    for action in round.run.ledger.open:
        if action.status == "planned" and not (action.tries or action.allowed):
            call = verdicts.parse_call(round, action)
            if isinstance(call, Verdict) or call.tool.preview:
                continue  # a preview may depend on the calls before it, so it waits for its turn
            if (verdict := await verdicts.judge(round, call)).kind == "review":
                round.journal.extend(verdicts.record(round, action, verdict, call))


async def _with_preview(round: Round, call: ValidCall, review: Verdict) -> Verdict:
    """Add what the call would do. If that cannot be shown, nobody is asked, and the call fails."""
    assert call.tool.preview is not None
    context = round.internal_context(call.action)
    preview = UserCall(partial(call.tool.preview, context, **call.values_for_hook()))
    result = await preview.wait(call.tool.rules.timeout_s)
    if result is None:
        return Verdict("invalid", "It took too long to show this call to a reviewer.")
    if isinstance(result, Raised):
        return Verdict("invalid", explain(result.error, round.scrubber))
    return replace(review, preview=round.scrubber.text(encodable(result.value)))


async def _reconcile(round: Round, call: ValidCall) -> None:
    """Ask the tool's `reconcile` whether an attempt that is in doubt took effect."""
    action, rules = call.action, call.tool.rules
    assert rules.reconcile is not None
    check = partial(rules.reconcile, context_for(round, call), **call.values_for_hook())
    result = await UserCall(check, around=round.around(action)).wait(rules.timeout_s)
    if isinstance(result, Raised):
        log_failure("reconcile raised", result.error, round.scrubber, tool=rules.name)
    match result.value if isinstance(result, Returned) else None:
        case Happened(value):
            try:
                found = returned(value, round.scrubber, round.run.limits.max_payload_bytes)
            except Exception as error:  # it has happened all the same
                note = f"It took effect, but reading its result raised {type(error).__name__}."
                found = AttemptResult("returned", note)
            round.add(log.CallReconciled(action_id=action.id, finding="happened"))
            if found.open_wait:
                round.add(found.open_wait(action.id, round.now_ms))
            else:
                round.add(action.finished("succeeded", result=found.value, files=found.files))
        case NotHappened():
            round.add(log.CallReconciled(action_id=action.id, finding="not_happened"))
        case _:
            round.add(log.CallReconciled(action_id=action.id, finding="unknown"))
