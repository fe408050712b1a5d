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
_EXPLANATIONS: dict[DelayKind, str] = {
    "worker": "No live worker takes it. Start one with `roundsman worker APP`.",
    "slot": "The workers are busy. More workers would shorten the wait.",
    "tenant_slot": "It goes on when another of the tenant's runs pauses or ends. "
    "`roundsman tenant set` raises the cap.",
    "dispatcher": "None is running. Start one with `roundsman dispatcher`.",
    "batch": "A batch runs only as many jobs at once as the workers and its cap have room for.",
    "breaker": "The provider has been failing. The run goes on once a probe succeeds.",
    "rate_limit": "The provider, or the model's own limit per minute, allows no more calls yet.",
    "retry": "The last attempt failed.",
    "permit": "The tool has as many calls under way as its max_concurrency allows.",
    "money": "Other runs hold what is left of a cap of its tenant, batch or parent, "
    "or its batch has stopped for more.",
    "memory": "Redis is too full for the next result.",
    "earlier_write": "That call is past its time-out, and may yet take effect.",
    "quarantine": "A worker crashed, and the runs that it had are tried one at a time.",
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

    @property
    def explanation(self) -> str:
        """Why, or what would help. It is empty if the purpose says it all."""
        return _EXPLANATIONS.get(self.kind, "")
