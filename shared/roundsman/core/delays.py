"""Why a live run is not working just now."""

from datetime import datetime
from typing import Literal

from roundsman.core.log.states import WaitKind
from roundsman.core.values import Data

DelayKind = (
    WaitKind
    | Literal[
        "start",
        "worker",
        "slot",
        "tenant_slot",
        "dispatcher",
        "batch",
        "breaker",
        "rate_limit",
        "retry",
        "poll",
        "permit",
        "money",
        "memory",
        "earlier_write",
        "quarantine",
        "sub_agents",
        "timer",  # format 1 stored no cause
    ]
)

_PURPOSES: dict[DelayKind, str] = {
    "signal": "for the signal {}",
    "question": "for an answer",
    "sleep": "for the end of its sleep",
    "task": "for the task {}",
    "start": "for its start",
    "worker": "for a worker of {}",
    "slot": "for a free slot in the queue {}",
    "tenant_slot": "for a slot under the max_running of the tenant {}",
    "dispatcher": "for a dispatcher",
    "batch": "for its turn in the batch {}",
    "breaker": "for the breaker of {} to close",
    "rate_limit": "for the rate limit of {}",
    "retry": "to retry {}",
    "poll": "to poll {} again",
    "permit": "for its turn to call {}",
    "money": "for money under a shared cap",
    "memory": "for room in the store",
    "earlier_write": "for an earlier call of {} to end",
    "quarantine": "for a worker on which it can run alone",
    "sub_agents": "for its sub-agents",
    "timer": "for a timer",
}


class Delay(Data):
    """What a live run waits for."""

    kind: DelayKind
    about: str | None = None
    """The model, tool, signal, task, queue, tenant or batch that it concerns."""
    until: datetime | None = None
    """When the run looks again, if that is known."""

    @property
    def purpose(self) -> str:
        """Words that follow "waiting"."""
        return _PURPOSES[self.kind].format(self.about)
