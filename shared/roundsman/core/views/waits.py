"""An open wait, as clients and sinks are shown it."""

from datetime import datetime
from typing import Self

from roundsman.core.log import WaitOpened
from roundsman.core.log.states import WaitKind
from roundsman.core.state.run import Run
from roundsman.core.values import FORMAT, Data, Json, as_datetime


class Wait(Data):
    """A call that waits for a signal, an answer, a time or a task."""

    run_id: str
    action_id: str
    kind: WaitKind
    name: str | None = None
    """The signal's."""
    question: str | None = None
    expects: dict[str, Json] | None = None
    """The JSON schema of the payload or the answer. With none, any JSON will do."""
    task_id: str | None = None
    until: datetime
    """When it times out or, for a sleep, wakes."""

    @classmethod
    def of(cls, run_id: str, entry: WaitOpened) -> Self:
        alike = entry.model_dump(include={"action_id", "name", "question", "expects", "task_id"})
        return cls(run_id=run_id, kind=entry.waits_for, until=as_datetime(entry.until_ms), **alike)


class WaitNotice(Wait):
    """What the sinks of `on_wait` are sent."""

    format: int = FORMAT
    id: str
    root_id: str
    agent: str
    tenant: str


def notice_of(run: Run, entry: WaitOpened) -> WaitNotice:
    job, attempt = run.job, run.ledger.by_id[entry.action_id].attempts
    id = f"{run.id}-w{entry.action_id}-{attempt}"
    wait = dict(Wait.of(run.id, entry))
    return WaitNotice(id=id, root_id=job.root_id, agent=job.agent, tenant=job.tenant, **wait)
