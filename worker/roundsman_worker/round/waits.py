"""Ends open waits: with a signal, an answer or a task's outcome, or because their time is up."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from roundsman.authoring.tasks import TaskTool
from roundsman.authoring.tools import ToolError, TransientError
from roundsman.core.log import AttemptEnded, WaitOpened
from roundsman.core.rules import tasks, waits
from roundsman.core.state.ledger import ActionState
from roundsman.core.values import Json
from roundsman_worker.round.context import Round, retry_store
from roundsman_worker.tools.attempt import AttemptResult, returned
from roundsman_worker.tools.calling import Raised, UserCall
from roundsman_worker.tools.failures import log_failure, message_of

T = TypeVar("T")

REQUEST_TIMEOUT_S = 5


def adopt_tasks(round: Round) -> None:
    """Wait for each task that a lost worker may have sent, since sending it again may double it."""
    for action in round.run.ledger.in_flight:
        tool = round.tools.get(action.tool)
        if isinstance(tool, TaskTool) and not tool.runs_in_process:
            sent = tool.sent(round.tool_context(action))
            opened = sent.opened(action.id, round.now_ms, round.scrubber.text)
            round.add(AttemptEnded(action_id=action.id, outcome="returned"), opened)


async def settle_waits(round: Round) -> bool:
    """Return whether any wait has ended."""
    if not (open_waits := round.run.ledger.waits):
        return False
    await asyncio.gather(*(_settle_task(round, *each) for each in tasks.waiting(round.run)))
    if not (round.lease.cancelled_by or all(wait.task_id for wait in open_waits)):
        await _take_signals(round)
    return len(round.run.ledger.waits) < len(open_waits)


async def _take_signals(round: Round) -> None:
    run, signals = round.run, round.store.runs.signals
    kept = await retry_store(lambda: signals.kept_for(run.id, run.ledger.waits))

    def misfit(schema: dict[str, Json] | None, value: Json) -> str | None:
        from roundsman.authoring import schemas  # jsonschema is slow to import

        why = schemas.misfit(schema, value)
        return why and round.scrubber.text(why)

    # The sender's client may not know this worker's secrets.
    masked = {
        id: signal.model_copy(update={"payload": round.scrubber.json(signal.payload)})
        for id, signal in kept.signals.items()
    }
    entries, taken = waits.settle(run, masked, kept.now_ms, misfit)
    round.add(*entries)
    round.journal.take_signals(taken, kept.sent)


async def _settle_task(round: Round, action: ActionState, wait: WaitOpened) -> None:
    """Take the task's outcome, if it has one. Otherwise a cancel revokes it."""
    task_id = str(wait.task_id)
    is_due = round.now_ms >= wait.until_ms  # read first, so that no result in time is missed
    result = await _ask(round, action, lambda tool: _result(round, action, tool, task_id))
    if result and result.outcome == "returned":
        round.add(action.finished("succeeded", result=result.value, files=result.files))
    elif result and result.outcome == "timed_out":
        round.add(tasks.unseen_end(action, str(result.error)))
    elif result:
        round.add(*result.as_entries(action, round.now_ms))
    elif is_due:
        round.journal.extend(tasks.timed_out(action, wait))
    elif round.lease.cancelled_by:
        await _ask(round, action, lambda tool: tool.revoke(task_id))


async def _ask(round: Round, action: ActionState, request: Callable[[TaskTool], T]) -> T | None:
    """Make a request of the task's queue, in a thread. If it fails, the wait simply goes on."""
    if not isinstance(tool := round.tools.get(action.tool), TaskTool):
        return None  # a deploy has removed it
    reply = await UserCall(lambda: request(tool)).wait(REQUEST_TIMEOUT_S) or Raised(TimeoutError())
    if isinstance(reply, Raised):
        log_failure("cannot follow a task", reply.error, round.scrubber, tool=tool.name)
        return None
    value: T = reply.value
    return value


def _result(round: Round, action: ActionState, tool: TaskTool, id: str) -> AttemptResult | None:
    if (ended := tool.outcome(id)) is None:
        return None
    if ended.may_run_on and action.is_write:
        return AttemptResult("timed_out", error=f"The task {id} was revoked, but may be running.")
    error, max_bytes = ended.error, round.run.limits.max_payload_bytes
    if error is None:
        try:
            return returned(ended.value, round.scrubber, max_bytes, is_read=not action.is_write)
        except Exception as unreadable:
            error = unreadable
    if isinstance(error, ToolError):
        return AttemptResult("tool_error", error=message_of(error, round.scrubber))
    if isinstance(error, TransientError):
        return AttemptResult("transient", error=message_of(error, round.scrubber))
    # As with any tool, its message was not written for the model, and may hold anything.
    return AttemptResult("raised", error=f"The task {id} failed with {type(error).__name__}.")
