"""A tool whose work is a task on another queue. The call waits, with no slot, for its result."""

import uuid
from abc import ABC, abstractmethod
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from roundsman.authoring.tools import Tool, ToolContext
from roundsman.authoring.waits import TaskSent

RUN_IN_PROCESS = ContextVar("run_in_process", default=False)
"""Set by `TestFleet`, whose clock would skip past a task that ran anywhere else."""


@dataclass(frozen=True)
class TaskEnded:
    """What a task returned, or else what it raised."""

    value: Any = None
    error: BaseException | None = None
    may_run_on: bool = False
    """Whether its queue has only given up on it, and cannot say that it has stopped."""


class TaskTool(Tool[..., Any], ABC):
    """Its function sends the task, and returns `sent`. Its methods may block."""

    def sent(self, ctx: ToolContext) -> TaskSent:
        """The wait for an attempt's task. Any worker can work it out from the log alone."""
        action = next(a for a in reversed(ctx.actions) if a.idempotency_key == ctx.idempotency_key)
        # With the time, a run that is restored from a backup takes no other call's result.
        attempt = f"{ctx.idempotency_key} {ctx.attempt} {action.started_at}"
        return TaskSent(str(uuid.uuid5(uuid.NAMESPACE_OID, attempt)), self.rules.timeout_s)

    @abstractmethod
    def load(self) -> None:
        """Raise `SetupError` if no result could ever come. A worker calls it as it starts."""

    @property
    @abstractmethod
    def runs_in_process(self) -> bool:
        """Whether its function runs the task itself, as an ordinary tool's would."""

    @abstractmethod
    def outcome(self, task_id: str) -> TaskEnded | None:
        """How the task ended, if it has."""

    @abstractmethod
    def revoke(self, task_id: str) -> None:
        """Ask that the task is not begun. One that is running is left alone."""
