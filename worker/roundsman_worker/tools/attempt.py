"""One attempt at a tool, and how it ended."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from roundsman.authoring.tools import Tool, ToolContext, ToolError, TransientError
from roundsman.authoring.waits import AnyWait, TaskSent
from roundsman.core.log import AttemptEnded, Entry, ErrorKind, LateResult, Outcome, WaitOpened
from roundsman.core.log.transcript import File
from roundsman.core.rules import effects
from roundsman.core.state.ledger import ActionState
from roundsman.core.values import Json, size_bytes
from roundsman.runtime.scrubbing import Scrubber
from roundsman_worker.tools.around import Around, NotEntered
from roundsman_worker.tools.calling import Raised, Returned, UserCall
from roundsman_worker.tools.failures import OutcomeUnknown, log_failure, message_of
from roundsman_worker.tools.results import normalise
from roundsman_worker.tools.threads import NeverStarted
from roundsman_worker.tools.toolset import TypedToolError


@dataclass(slots=True)
class AttemptResult:
    outcome: Outcome
    value: Json = None
    error: str | None = None
    error_kind: ErrorKind | None = None
    files: tuple[File, ...] = ()
    open_wait: Callable[[str, int], WaitOpened] | None = None
    """Takes the action's id and the time, if the tool has returned a wait."""

    @property
    def size(self) -> int:
        return size_bytes(self.value) + sum(len(file.base64) for file in self.files)

    def as_entries(self, action: ActionState, now_ms: int) -> list[Entry]:
        if self.open_wait:
            ended = AttemptEnded(action_id=action.id, outcome="returned")
            return [ended, self.open_wait(action.id, now_ms)]
        return effects.attempt_ended(
            action,
            self.outcome,
            result=self.value,
            files=self.files,
            error=self.error,
            error_kind=self.error_kind,
        )

    def as_late_result(self, action: ActionState) -> LateResult:
        error = "The tool was never called." if self.outcome == "withdrawn" else self.error
        return LateResult(
            action_id=action.id, attempt=action.attempts, result=self.value, error=error
        )


def returned(
    value: Any, scrubber: Scrubber, max_bytes: int, is_read: bool = False, may_block: bool = True
) -> AttemptResult:
    """The result of an attempt whose tool returned this value."""
    if isinstance(value, TaskSent):
        # The error is for a late result, which must not pass for the task's success.
        unseen = f"The task {value.task_id} was sent, and Celery has its outcome."
        open_wait = partial(value.opened, mask=scrubber.text)
        return AttemptResult("returned", error=unseen, open_wait=open_wait)
    if isinstance(value, AnyWait):
        # The value is for a late result, which opens no wait.
        said, open_wait = (
            f"It returned a {type(value).__name__}.",
            partial(value.opened, mask=scrubber.text),
        )
        return AttemptResult("returned", said, open_wait=open_wait)
    value, files = normalise(value, scrubber, max_bytes, is_read=is_read, may_block=may_block)
    return AttemptResult("returned", value, files=files)


class Attempt:
    """One call of a tool's function. It starts as soon as it is created."""

    def __init__(
        self,
        tool: Tool[..., Any],
        arguments: dict[str, Any],
        context: ToolContext,
        scrubber: Scrubber,
        max_result_bytes: int,
        around: Around | None,
    ) -> None:
        self._tool = tool
        self._scrubber = scrubber
        if name := tool.signature.context_parameter:
            arguments = {**arguments, name: context}
        self._is_read = tool.rules.effect == "read"
        self._max_result_bytes = max_result_bytes
        self._sent: AttemptResult | None = None
        self._call = UserCall(partial(tool.function, **arguments), self._convert, around)

    async def result(
        self, timeout_s: float, interrupt: asyncio.Future[None]
    ) -> AttemptResult | None:
        """Wait for the result, or return None if it does not come in time.

        An interrupt stops a write only before it starts.
        """

        def withdraw(_: object) -> None:
            self._call.withdraw()

        interrupt.add_done_callback(withdraw)
        result = await self._call.wait(timeout_s, interrupt if self._is_read else None)
        interrupt.remove_done_callback(withdraw)
        return None if result is None else self._read(result)

    @property
    def has_work_left(self) -> bool:
        """Whether a thread or a process that it started is still running."""
        return self._call.has_work_left

    @property
    def over(self) -> asyncio.Future[Any]:
        """A future that is done once none of its code is running."""
        return self._call.over

    async def last_result(self) -> AttemptResult:
        """Wait until none of the code of a timed-out attempt is running, and return its result."""
        await self._call.over
        task = self._call.task
        result = Raised(asyncio.CancelledError()) if task.cancelled() else task.result()
        if isinstance(result, Raised) and isinstance(result.error, asyncio.CancelledError):
            return AttemptResult(
                "timed_out", error="It was cancelled, and has now stopped running."
            )
        return self._read(result)

    def _convert(self, value: Any, may_block: bool = True) -> AttemptResult:
        result = returned(value, self._scrubber, self._max_result_bytes, self._is_read, may_block)
        if isinstance(value, TaskSent):
            self._sent = result
        return result

    def _read(self, result: Returned | Raised) -> AttemptResult:
        if isinstance(result, Returned):
            converted: AttemptResult = result.value
            return converted
        error = result.error
        if self._sent:  # the task is on its way, and only its outcome counts
            log_failure("around_tool raised", error, self._scrubber, tool=self._tool.name)
            return self._sent
        if isinstance(error, NeverStarted):
            return AttemptResult("withdrawn")
        if isinstance(error, NotEntered) and (cause := error.__cause__):
            log_failure("around_tool raised", cause, self._scrubber, tool=self._tool.name)
            why = f"around_tool raised {type(cause).__name__}, so the tool was not called."
            return AttemptResult("transient", error=why)
        if isinstance(error, OutcomeUnknown):
            return AttemptResult("raised", error=message_of(error, self._scrubber))
        if isinstance(error, ToolError | TransientError):
            outcome: Outcome = "tool_error" if isinstance(error, ToolError) else "transient"
            return AttemptResult(
                outcome,
                error=message_of(error, self._scrubber),
                error_kind=error.kind if isinstance(error, TypedToolError) else None,
            )
        # Its message was not written for the model and may hold anything, so only the log has it.
        log_failure("tool raised", error, self._scrubber, tool=self._tool.name)
        return AttemptResult("raised", error=f"The tool raised {type(error).__name__}.")
