"""One attempt at a tool, and what its ending means."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from roundsman.core.log import Outcome
from roundsman.core.values import Json
from roundsman.scrubbing import Scrubber
from roundsman.tools import Tool, ToolContext, ToolError, TransientError
from roundsman_worker.hands.calling import Raised, Returned, Running
from roundsman_worker.hands.results import log_failure, message_of, normalise


@dataclass(slots=True)
class Report:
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
        self._running = Running(
            partial(tool.function, **arguments),
            then=partial(normalise, scrubber=scrubber, max_bytes=max_result_bytes),
        )

    async def report(
        self, timeout_s: float, interrupt: asyncio.Future[None] | None
    ) -> Report | None:
        """None if it was not over in time."""
        ending = await self._running.wait(timeout_s, interrupt)
        return None if ending is None else self._read(ending)

    def when_late(self, receive: Callable[[Report], None]) -> None:
        """For an attempt that was not over in time, should it end by itself after all."""

        def on_done(task: asyncio.Task[Returned | Raised]) -> None:
            ending = None if task.cancelled() else task.result()
            if isinstance(ending, Raised) and isinstance(ending.error, asyncio.CancelledError):
                return
            if ending:
                receive(self._read(ending))

        self._running.task.add_done_callback(on_done)

    def _read(self, ending: Returned | Raised) -> Report:
        if isinstance(ending, Returned):
            return Report("returned", result=ending.value)
        error = ending.error
        if isinstance(error, ToolError | TransientError):
            outcome: Outcome = "tool_error" if isinstance(error, ToolError) else "transient"
            return Report(outcome, error=message_of(error, self._scrubber))
        # Its message was not written for the model and may hold anything, so only the log has it.
        log_failure("tool raised", error, self._scrubber, tool=self._tool.name)
        return Report("raised", error=f"The tool raised {type(error).__name__}.")
