"""The client's work. The blocking client runs this same code."""

from collections.abc import Mapping
from typing import Self

from roundsman.client.handle import AsyncRunHandle, RunInfo
from roundsman.client.handoffs import HandoffDesk
from roundsman.client.jobs import checked_job
from roundsman.core.errors import Rejected
from roundsman.core.tenants import DEFAULT_TENANT
from roundsman.core.values import Json
from roundsman.settings import Settings
from roundsman.store.store import Store
from roundsman.store.usage import UsageRow


class AsyncClient(HandoffDesk):
    """Needs only the Redis URL: by default `ROUNDSMAN_REDIS_URL`, or else the embedded store."""

    def __init__(
        self, url: str | None = None, *, prefix: str | None = None, store: Store | None = None
    ) -> None:
        settings = Settings.load(redis_url=url, prefix=prefix)
        self._store = store or Store.open(settings)
        self._scrubber = settings.scrubber

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._store.close()

    async def submit(
        self,
        agent: str,
        prompt: str,
        *,
        tenant: str | None = None,
        data: Json = None,
        idempotency_key: str | None = None,
        limits: Mapping[str, Json] | None = None,
        priority: int = 0,
    ) -> AsyncRunHandle:
        """Store a job. The same key and job, from the same tenant, give the same run."""
        manifest = await self._store.fleet.manifest(agent) if isinstance(agent, str) else None
        if manifest is None:
            known = ", ".join(await self.agents()) or "none"
            message = f"No worker has registered an agent named {agent!r}. Registered: {known}."
            raise Rejected("no_such_agent", message)
        if idempotency_key is not None and not (
            isinstance(idempotency_key, str) and idempotency_key
        ):
            raise Rejected("invalid_key", "The idempotency key must be text, and not empty.")
        runs, tenant = self._store.runs, DEFAULT_TENANT if tenant is None else tenant
        job = checked_job(runs.new_id(), manifest, prompt, tenant, data, limits or {}, priority)
        job = job.model_copy(update={"prompt": self._scrubbed(job.prompt, manifest)})
        return self.run(await runs.submit(job, idempotency_key))

    def run(self, id: str) -> AsyncRunHandle:
        return AsyncRunHandle(self._store, id)

    async def agents(self) -> list[str]:
        return await self._store.fleet.agents()

    async def runs(
        self,
        *,
        agent: str | None = None,
        tenant: str | None = None,
        state: str | None = None,
        limit: int = 50,
    ) -> list[RunInfo]:
        """Newest first."""
        found: list[RunInfo] = []
        cursor = None
        while len(found) < limit:
            page = await self._store.lists.runs(
                agent=agent, tenant=tenant, state=state, cursor=cursor, limit=limit - len(found)
            )
            found += map(RunInfo.of, page.items)
            if (cursor := page.next_cursor) is None:
                break
        return found

    async def usage(
        self, *, tenant: str | None = None, agent: str | None = None, month: str | None = None
    ) -> list[UsageRow]:
        """Endings and spend for each tenant and agent: in one UTC month, or in all time."""
        return await self._store.usage.rows(tenant=tenant, agent=agent, month=month)
