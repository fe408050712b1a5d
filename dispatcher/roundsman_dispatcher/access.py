"""What a token may see, for the API and the console alike."""

import math
from dataclasses import dataclass

from roundsman import AsyncClient, Rejected, ScheduleInfo
from roundsman.store.access.run_tokens import RunToken, RunTokens
from roundsman.store.access.tokens import Token
from roundsman.store.batches import BatchProgress, no_such_batch
from roundsman.store.cron import no_such_schedule
from roundsman.store.header import RunHeader
from roundsman.store.runs import no_such_run
from roundsman.store.store import Store


@dataclass
class Access:
    """A token, with the store and the client that it is used on."""

    token: Token | RunToken
    store: Store
    client: AsyncClient

    @property
    def is_visitor(self) -> bool:
        """Whether it is a run token, whose holder is outside the organisation."""
        return isinstance(self.token, RunToken)

    @property
    def seconds_left(self) -> float:
        """How long until the token expires."""
        if not isinstance(self.token, RunToken):
            return math.inf
        return (self.token.expires_ms - self.store.clock.now_ms()) / 1000

    async def is_still_valid(self) -> bool:
        tokens = RunTokens(self.store.tokens) if self.is_visitor else self.store.tokens
        return await tokens.by_hash(self.token.hash) is not None

    def tenant(self, asked: str | None) -> str | None:
        """The tenant to act for. A token that belongs to one tenant may name no other."""
        if asked is None:
            return self.token.tenant
        if not self.token.sees(asked):
            raise Rejected("forbidden", f"This token is for the tenant {self.token.tenant} only.")
        return asked

    async def batch(self, batch_id: str) -> BatchProgress:
        """A batch's progress. Another tenant's batch is reported as one that does not exist."""
        batch = await self.store.batches.progress(batch_id)
        if not self.token.sees(batch.tenant):
            raise no_such_batch(batch_id)
        return batch

    async def header(self, run_id: str) -> RunHeader:
        """A run's header. One that the token may not see is reported as one that does not exist."""
        if isinstance(self.token, RunToken) and run_id != self.token.run_id:
            raise no_such_run(run_id)
        header = await self.store.runs.header(run_id)
        if not self.token.sees(header.tenant):
            raise no_such_run(run_id)
        return header

    async def schedule(self, id: str) -> ScheduleInfo:
        """A schedule. Another tenant's is reported as one that does not exist."""
        schedule = await self.client.schedule(id)
        if not self.token.sees(schedule.tenant):
            raise no_such_schedule(id)
        return schedule
