"""A job that is checked now and stored later, such as when a database transaction commits."""

import time
from dataclasses import dataclass
from typing import Self

from roundsman.client.asynchronous import AsyncClient
from roundsman.client.jobs import JobOptions, PreparedJob
from roundsman.client.outages import through_outages
from roundsman.core.errors import Rejected, StoreUnavailable
from roundsman.core.values import digest
from roundsman.store.store import Store

MAX_OUTAGE_S = 10
"""Enough for a restart or a failover, and less than a web server gives a request."""
_WHAT_WAS_ASKED = {"agent", "tenant", "prompt", "data", "asked_limits", "attachments"}
_WHAT_WAS_ASKED |= {"tags", "model", "history", "start_at_ms"}


@dataclass(frozen=True)
class PendingJob:
    """A copy of a job that has passed every check, and the id that its run will have."""

    store: Store
    prepared: PreparedJob
    run_id: str

    @classmethod
    async def check(cls, client: AsyncClient, agent: str, prompt: str, options: JobOptions) -> Self:
        """Raise what `submit` would raise now, and store nothing."""
        prepared = await client._prepare(agent, prompt, options)
        if key := prepared.idempotency_key:
            # Transactions that are open together cannot see each other, and must agree on the id.
            asked = prepared.job.model_dump(mode="json", include=_WHAT_WAS_ASKED)
            named = prepared.job.model_copy(update={"run_id": f"run_{digest([key, asked])[:20]}"})
            prepared = prepared._replace(job=named)
        store = client._store
        return cls(store, prepared, await store.runs.submit(*prepared, step="check"))

    async def submit(self) -> None:
        """Store it. An error names the run, since the caller may have saved its id."""
        runs, deadline = self.store.runs, time.monotonic() + MAX_OUTAGE_S
        try:
            holder = await through_outages(
                self.store, lambda: runs.submit(*self.prepared, step="store"), deadline
            )
        except StoreUnavailable as error:
            raise type(error)(f"Run {self.run_id} may not have been submitted. {error}") from None
        except Rejected as error:
            raise Rejected(error.code, f"Run {self.run_id} was not submitted. {error}") from None
        if holder != self.run_id:
            why = f"Its job was submitted meanwhile, under the same key, as run {holder}."
            raise Rejected("key_reused", f"Run {self.run_id} was not submitted. {why}")
