"""A snapshot: a whole run and its sub-agents' runs, as one JSON document."""

import base64
import hashlib
import re
from collections.abc import Iterator
from typing import Annotated, Self

from pydantic import Field, model_validator

from roundsman.core import log
from roundsman.core.errors import Rejected
from roundsman.core.manifest import NAME
from roundsman.core.rules import effects
from roundsman.core.state.run import Run
from roundsman.core.tags import checked_tags
from roundsman.core.tenants import MAX_PRIORITY, checked_tenant
from roundsman.core.values import FORMAT, Data
from roundsman.core.views.packet import Packet

_RUN_ID = re.compile(r"run_[0-9a-f]{20}")
_LAST_MS = 10**14
_MOST_MICROS = 10**15

_Digest = Annotated[str, Field(pattern=r"^[0-9a-f]{1,64}$")]


class LogLine(Data):
    """One line of a stored log: a record, streamed text, or a pointer to a descendant's line."""

    version: Annotated[int, Field(ge=1, le=10**12)]
    position: Annotated[int, Field(ge=0, le=10**12)] = 0
    record: log.Record | None = None
    deltas: log.Deltas | None = None
    child: Annotated[str, Field(pattern=r"^run_\w+ \d{1,12}-\d{1,12}$")] | None = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        held = [each for each in (self.record, self.deltas, self.child) if each is not None]
        if len(held) != 1 or (self.record is None) != (self.position > 0):
            raise ValueError("a line holds a record at position 0, or else text or a pointer")
        return self


class IdempotencyKey(Data):
    """The idempotency key that a run was submitted under, and the job that it stands for."""

    key: _Digest
    job: _Digest


class RunCopy(Data):
    """All that the store holds of one run. `unheard` are the unread messages in its inbox."""

    lines: Annotated[list[LogLine], Field(min_length=1)]
    files: dict[str, str] = Field(default_factory=dict)
    late: list[log.LateResult] = Field(default_factory=list)
    unheard: list[log.MessageReceived] = Field(default_factory=list)
    signals: dict[Annotated[str, Field(pattern=r"^signal:[\w:-]{1,100}$")], log.Signal] = Field(
        default_factory=dict
    )
    """Those that no wait has taken yet."""
    cancelled_by: Annotated[str, Field(min_length=1)] | None = None
    unheard_before_cancel: Annotated[int, Field(ge=0, le=10**6)] = 0
    claim: IdempotencyKey | None = None
    sends: dict[_Digest, _Digest] = Field(default_factory=dict)
    """The idempotency key of each message that it was sent, and a digest of that message."""

    @property
    def records(self) -> list[log.Record]:
        return [line.record for line in self.lines if line.record]

    @property
    def version(self) -> int:
        return self.lines[-1].version

    def rebuild(self) -> tuple[Run, list[Packet]]:
        """Replay the log. Return the run, and the last state of each of its packets."""
        records = self.records
        run, packets = Run.begin(records[0]), {}
        for record in records:
            for at_ms, entry in record.entries:
                run.apply(entry, at_ms)
                if run.ending and isinstance(entry, log.ChangesPacket):
                    packet = Packet.of(run)
                    packets[packet.id] = packet
            run.version += 1
        return run, list(packets.values())

    def resumable(self, copied_at_ms: int, now_ms: int, is_stale: bool = False) -> "RunCopy":
        """The copy, ready to run elsewhere: work in flight is settled as if its worker died."""
        run, _ = self.rebuild()
        if run.ending:
            return self
        entries = []
        for entry in _arrival(run, copied_at_ms, is_stale):
            run.apply(entry, now_ms)
            entries.append((now_ms, entry))
        line = LogLine(version=run.version + 1, record=log.Record(entries=tuple(entries)))
        return self.model_copy(update={"lines": [*self.lines, line]})


class Snapshot(Data):
    """A run and its descendants, as they are exported or archived."""

    format: int = FORMAT
    run_id: str
    taken_at_ms: Annotated[int, Field(ge=0, le=_LAST_MS)]
    runs: Annotated[list[RunCopy], Field(min_length=1)]
    """The run, and then its descendants, each after its parent."""
    source_went_on: bool = False
    """It was exported while workers were running, so a live run may have done more since."""

    def check(self) -> None:
        """Refuse a snapshot that is damaged. One from outside may have been cut or edited."""
        lineages: dict[str, list[str]] = {}
        tenants = set()
        try:
            for copy in self.runs:
                _check_lines(copy.lines)
                job = _checked_job(copy.resumable(self.taken_at_ms, self.taken_at_ms))
                above = [ancestor.run_id for ancestor in job.ancestors]
                if lineages:
                    fits = above and above == [above[0], *lineages.get(above[0], [""])]
                else:
                    fits = not above and job.run_id == self.run_id
                if not fits or job.run_id in lineages:
                    raise ValueError(f"{job.run_id} is out of place among its runs")
                lineages[job.run_id] = above
                tenants.add(job.tenant)
            if len(tenants) > 1:
                raise ValueError("its runs belong to different tenants")
            # A sub-agent whose run was left out would be started again.
            pointers = (line.child for line in self.runs[0].lines if line.child)
            if absent := {pointer.split()[0] for pointer in pointers} - set(lineages):
                raise ValueError(f"{min(absent)} is missing")
        except Exception as error:  # entries out of order can raise any kind of error
            named = type(error) in (ValueError, Rejected)
            why = str(error).rstrip(".") if named else "its entries do not follow one another"
            raise Rejected("invalid_snapshot", f"The snapshot is damaged: {why}.") from None


def _arrival(run: Run, copied_at_ms: int, is_stale: bool) -> Iterator[log.Entry]:
    """The entries that a live run gets when it is imported."""
    yield log.Imported(copied_at_ms=copied_at_ms)
    if is_stale:
        yield log.Restored()
    yield from effects.settle_lost_work(run, may_still_act=True)
    if run.state != "ready":
        yield run.changed_to("ready", "imported")


def _check_lines(lines: list[LogLine]) -> None:
    positions = [(line.version, line.position) for line in lines]
    versions = [version for version, position in positions if position == 0]
    whole = versions == list(range(1, len(versions) + 1)) and positions[-1][0] == len(versions)
    if not whole or positions != sorted(set(positions)):
        raise ValueError("a record is missing or out of order")
    records = [line.record for line in lines if line.record]
    if not all(0 <= at_ms <= _LAST_MS for record in records for at_ms, _ in record.entries):
        raise ValueError("an entry has a time that none can have")


def _checked_job(copy: RunCopy) -> log.JobSubmitted:
    """Check every value that reaches Lua, since a script that fails keeps its earlier writes."""
    run, packets = copy.rebuild()
    job, budget = run.job, run.budget
    checked_tenant(job.tenant)
    checked_tags(job.tags)
    if not 0 <= (job.start_at_ms or 0) <= _LAST_MS:
        raise ValueError("a run has a start that none can have")
    job.limits.tightest(job.asked_limits)
    if not (_RUN_ID.fullmatch(run.id) and all(map(NAME.fullmatch, (job.agent, job.queue)))):
        raise ValueError("a run, agent or queue has a name that none can have")
    parts = [*(line.record or line.deltas for line in copy.lines), *copy.late]
    if any(part.format > FORMAT for part in parts if part):
        raise ValueError("a part of it has a newer format than the whole")
    spent = 0 <= budget.children_micros <= budget.spent_micros <= _MOST_MICROS
    if not spent or abs(job.priority) > MAX_PRIORITY:
        raise ValueError("a run has a cost or priority that none can have")
    if run.ending and run.ending.reason != run.state:
        raise ValueError("a run's ending and its state disagree")
    if [packet.id for packet in packets] != [f"{run.id}-p{n + 1}" for n in range(run.endings)]:
        raise ValueError("a packet belongs to another run")
    for file in job.attachments:
        content = base64.b64decode(copy.files.get(file.digest, ""), validate=True)
        if not hashlib.sha256(content).hexdigest().startswith(file.digest):
            raise ValueError("an attachment is missing or changed")
    return job
