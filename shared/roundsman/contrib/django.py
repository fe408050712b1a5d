"""Submits a job when Django's transaction commits."""

from functools import cache
from typing import Unpack

from django.db import transaction  # type: ignore[import-untyped]

from roundsman.client import Client
from roundsman.client.jobs import JobOptions
from roundsman.client.pending import PendingJob
from roundsman.store.redis.connection import run_blocking


def submit_on_commit(
    agent: str,
    prompt: str,
    *,
    using: str | None = None,
    robust: bool = False,
    client: Client | None = None,
    **options: Unpack[JobOptions],
) -> str:
    """Check a job now, and submit it if the transaction commits. Return the id of its run.

    Outside a transaction it is submitted at once. `using` and `robust` are those of Django's
    `on_commit`, and the other options are those of `Client.submit`.
    """
    if not isinstance(client, Client | None):
        raise TypeError(f"client must be a roundsman.Client, not {type(client).__name__}.")
    job = run_blocking(PendingJob.check((client or _own_client())._async, agent, prompt, options))

    def submit_job() -> None:
        run_blocking(job.submit())

    transaction.on_commit(submit_job, using=using, robust=robust)
    return job.run_id


@cache
def _own_client() -> Client:
    """One for all threads. A forked child opens sockets of its own."""
    return Client()
