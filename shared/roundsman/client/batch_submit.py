"""Checks every job of a batch, and then stores them a few at a time."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any, Self

from roundsman.client.jobs import PreparedJob, prepare_job
from roundsman.client.outages import through_outages
from roundsman.core.errors import Rejected
from roundsman.core.log import Record
from roundsman.core.manifest import Manifest
from roundsman.core.values import as_text, digest
from roundsman.core.views.snapshot import LogLine, RunCopy
from roundsman.runtime.scrubbing import Scrubber
from roundsman.store.batches import MAX_JOBS, NewBatch, Upload, run_id_in
from roundsman.store.header import NewRun
from roundsman.store.store import Store

JOBS_AT_ONCE, CHARS_AT_ONCE = 25, 1_000_000
"""Redis serves nobody else while it stores them."""
BYTES_BESIDE_A_JOB = 7300
"""About what a run's header, its stream and its places in the lists take."""

_OF_THE_BATCH = ("agent", "tenant", "idempotency_key")
_NOT_ASKED = {"run_id", "queue", "limits", "versions", "traceparent"}


class BadJob(Rejected):
    """One job of a batch was refused, so none was stored. `index` counts from 0."""

    def __init__(self, code: str, why: str, index: int) -> None:
        super().__init__(code, f"jobs[{index}]: {why}")
        self.args = code, why, index  # what pickle makes it again from
        self.why, self.index = why, index


@dataclass(frozen=True)
class CheckedJobs:
    jobs: list[PreparedJob]
    digest: str
    """Tells a retry from another batch. A deploy in between does not change it."""
    size_bytes: int

    @classmethod
    def of(
        cls, jobs: Iterable[Mapping[str, Any]], manifest: Manifest, tenant: str, scrubber: Scrubber
    ) -> Self:
        """It blocks: for seconds, if there are many."""
        prepared, whole, size = [], hashlib.blake2b(digest_size=12), 0
        for index, given in enumerate(_listed(jobs)):
            try:
                each = _prepared(given, manifest, tenant, scrubber)
            except Rejected as refusal:
                raise BadJob(refusal.code, refusal.message, index) from None
            asked = each.job.model_dump(mode="json", exclude=_NOT_ASKED, exclude_defaults=True)
            whole.update(digest(asked).encode())
            size += BYTES_BESIDE_A_JOB + len(as_text(asked)) + sum(map(len, each.files.values()))
            prepared.append(each)
        return cls(prepared, whole.hexdigest(), size)


async def upload(store: Store, new: NewBatch, jobs: Sequence[PreparedJob]) -> str:
    """Return the id of the batch. An earlier try under the same key is taken up where it ended."""
    # The last `open` confirms that all of it is durable. A failover may have lost some.
    while (at := await through_outages(store, partial(store.batches.open, new))).stored < new.total:
        while at.stored < new.total:
            runs = list(_next_runs(at, jobs, store.clock.now_ms()))
            at = await through_outages(store, partial(store.batches.add, at, new.total, runs))
    return at.id


def _listed(jobs: object) -> list[object]:
    if isinstance(jobs, str | bytes | Mapping) or not isinstance(jobs, Iterable):
        raise Rejected("invalid_batch", 'The jobs must be a list, such as [{"prompt": "Hello."}].')
    listed = list(islice(jobs, MAX_JOBS + 1))
    if not listed:
        raise Rejected("invalid_batch", "The batch has no jobs.")
    if len(listed) > MAX_JOBS:
        raise Rejected("too_large", f"A batch takes at most {MAX_JOBS:,} jobs.")
    return listed


def _prepared(given: object, manifest: Manifest, tenant: str, scrubber: Scrubber) -> PreparedJob:
    if not isinstance(given, Mapping) or "prompt" not in given:
        raise Rejected("invalid_job", 'A job must have a prompt, as in {"prompt": "Hello."}.')
    for name in _OF_THE_BATCH:
        if given.get(name) is not None:
            raise Rejected("invalid_job", f"The {name} is given for the batch, and not for a job.")
    options = {**given, "tenant": tenant}
    return prepare_job("", manifest, options.pop("prompt"), options, scrubber)


def _next_runs(at: Upload, jobs: Sequence[PreparedJob], now_ms: int) -> Iterator[NewRun]:
    chars = 0
    for index, each in enumerate(jobs[at.stored : at.stored + JOBS_AT_ONCE], at.stored):
        job = each.job.model_copy(update={"run_id": run_id_in(at.id, index), "batch_id": at.id})
        first = LogLine(version=1, record=Record(entries=((now_ms, job),)))
        yield (run := NewRun(RunCopy(lines=[first], files=dict(each.files))))
        if (chars := chars + sum(map(len, run.content))) >= CHARS_AT_ONCE:
            return
