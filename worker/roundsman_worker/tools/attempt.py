"""One attempt at a tool, and what its ending means."""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import Any

from roundsman.authoring.tools import Tool, ToolContext, ToolError, TransientError
from roundsman.core.log import Outcome
from roundsman.core.values import Json
from roundsman.runtime.scrubbing import Scrubber
from roundsman_worker.tools.calling import Raised, Returned, UserCall
from roundsman_worker.tools.results import Unfinished, log_failure, message_of, normalise
from roundsman_worker.tools.threads import NeverStarted


@dataclass(slots=True)
class AttemptResult:
    outcome: Outcome
    result: Json = None
    error: str | None = None


class Attempt:
    """Under way from the moment it is made."""

    def __init__(
        self,
        tool: Tool[..., Any],
        arguments: dict[str, Any],
        context: ToolContext,
        scrubber: Scrubber,
        max_result_bytes: int,
    ) -> None:
        self._tool = tool
        self._scrubber = scrubber
        if name := tool.signature.context_parameter:
            arguments = {**arguments, name: context}
        self._is_read = tool.rules.effect == "read"
        self._running = UserCall(
            partial(tool.function, **arguments),
            then=partial(
                normalise, scrubber=scrubber, max_bytes=max_result_bytes, to_end=not self._is_read
            ),
        )

    async def report(
        self, timeout_s: float, interrupt: asyncio.Future[None]
    ) -> AttemptResult | None:
        """None if it was not over in time. An interrupt stops a write only before it starts."""

        def withdraw(_: object) -> None:
            self._running.withdraw()

        interrupt.add_done_callback(withdraw)
        ending = await self._running.wait(timeout_s, interrupt if self._is_read else None)
        interrupt.remove_done_callback(withdraw)
        return None if ending is None else self._read(ending)

    @property
    def has_work_left(self) -> bool:
        """Whether a thread or a process that it started is still running."""
        return self._running.has_work_left

    async def last_report(self) -> AttemptResult:
        """For an attempt that was not over in time: wait until none of its code is running."""
        await self._running.over
        task = self._running.task
        ending = Raised(asyncio.CancelledError()) if task.cancelled() else task.result()
        if isinstance(ending, Raised) and isinstance(ending.error, asyncio.CancelledError):
            return AttemptResult(
                "timed_out", error="It was cancelled, and has now stopped running."
            )
        return self._read(ending)

    def _read(self, ending: Returned | Raised) -> AttemptResult:
        if isinstance(ending, Returned):
            return AttemptResult("returned", result=ending.value)
        error = ending.error
        if isinstance(error, NeverStarted):
            return AttemptResult("withdrawn")
        if isinstance(error, Unfinished):
            return AttemptResult("raised", error=str(error))
        if isinstance(error, ToolError | TransientError):
            outcome: Outcome = "tool_error" if isinstance(error, ToolError) else "transient"
            return AttemptResult(outcome, error=message_of(error, self._scrubber))
        # Its message was not written for the model and may hold anything, so only the log has it.
        log_failure("tool raised", error, self._scrubber, tool=self._tool.name)
        return AttemptResult("raised", error=f"The tool raised {type(error).__name__}.")
