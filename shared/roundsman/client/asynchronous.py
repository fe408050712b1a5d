"""The async client. The blocking client runs this same code."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Self, Unpack

from roundsman.client.batches import BatchClient
from roundsman.client.endings import EndingInfo
from roundsman.client.handle import AsyncRunHandle
from roundsman.client.jobs import JobOptions, PreparedJob, prepare_job
from roundsman.client.reading import RunInfo
from roundsman.client.schedules import ScheduleClient
from roundsman.core.errors import Rejected
from roundsman.core.manifest import Manifest
from roundsman.core.moments import Moment
from roundsman.core.views.trend import Trend
from roundsman.runtime.settings import Settings
from roundsman.store.lists import first_items
from roundsman.store.lists.search import Search
from roundsman.store.retention.erasing import Erased, erase_run, erase_tenant
from roundsman.store.retention.files import load
from roundsman.store.runs import PAGE
from roundsman.store.store import Store
from roundsman.store.tenants.usage import UsageRow


class AsyncClient(BatchClient, ScheduleClient):
    """An async client of the fleet at `url`, `ROUNDSMAN_REDIS_URL`, or the embedded store."""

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
        self, agent: str, prompt: str, **options: Unpack[JobOptions]
    ) -> AsyncRunHandle:
        """Store a job. The same key and job, from the same tenant, give the same run."""
        return self.run(await self._store.runs.submit(*await self._prepare(agent, prompt, options)))

    async def _prepare(self, agent: str, prompt: str, options: JobOptions) -> PreparedJob:
        store, manifest = self._store, await self._manifest(agent)
        prepare = partial(
            prepare_job, store.runs.new_id(), manifest, prompt, options, self._scrubber
        )
        return await store.offload(prepare) if options.get("attachments") else prepare()

    async def _manifest(self, agent: str) -> Manifest:
        if isinstance(agent, str) and (manifest := await self._store.fleet.manifest(agent)):
            return manifest
        known = ", ".join(await self.agents()) or "none"
        message = f"No worker has registered an agent named {agent!r}. Registered: {known}."
        raise Rejected("no_such_agent", message)

    def run(self, id: str) -> AsyncRunHandle:
        return AsyncRunHandle(self._store, id, self._scrubber)

    async def import_run(self, path: str | os.PathLike[str]) -> AsyncRunHandle:
        """Import a snapshot from another store. A live run goes on, under the effect rules."""
        snapshot = await self._store.offload(partial(load, Path(path)))
        await self._store.retention.import_snapshot(snapshot)
        return self.run(snapshot.run_id)

    async def erase(self, run_id: str | None = None, *, tenant: str | None = None) -> Erased:
        """Remove a finished run's content, or a tenant's, for good. Spend totals stay."""
        if run_id is not None and tenant is None:
            return await erase_run(self._store, run_id)
        if tenant is not None and run_id is None:
            return await erase_tenant(self._store, tenant)
        raise Rejected("invalid_erasure", "Name either a run or a tenant.")

    async def agents(self) -> list[str]:
        return await self._store.fleet.agents()

    async def runs(
        self,
        *,
        agent: str | None = None,
        tenant: str | None = None,
        state: str | None = None,
        tags: Mapping[str, str] | None = None,
        text: str | None = None,
        since: Moment | None = None,
        until: Moment | None = None,
        limit: int = 50,
    ) -> list[RunInfo]:
        """The runs that match every filter, newest first. `text` is any part of the prompt."""
        search = Search.of(tags=tags, text=text, since=since, until=until)
        read_page = partial(
            self._store.lists.runs, agent=agent, tenant=tenant, state=state, search=search
        )
        return list(map(RunInfo.of, await first_items(read_page, limit)))

    async def usage(
        self, *, tenant: str | None = None, agent: str | None = None, month: str | None = None
    ) -> list[UsageRow]:
        """Endings and spend for each tenant and agent: in one UTC month, or in all time."""
        return await self._store.usage.rows(tenant=tenant, agent=agent, month=month)

    async def trend(
        self, period: str = "24h", *, tenant: str | None = None, agent: str | None = None
    ) -> Trend:
        """Endings, spend and times in the last hours or days, against the period before."""
        return await self._store.trends.read(period, tenant=tenant, agent=agent)

    async def endings(
        self,
        *,
        since: Moment | None = None,
        until: Moment | None = None,
        tenant: str | None = None,
        agent: str | None = None,
        reason: str | None = None,
        resolved: bool = False,
        limit: int = 50,
    ) -> list[EndingInfo]:
        """The endings that a trend counts or, with `resolved`, its resolutions. Newest first.

        `since` and `until` are widened to whole hours. `reason` may also be `failure`.
        """
        listed = self._store.endings.matching(
            since=since, until=until, tenant=tenant, agent=agent, reason=reason, resolved=resolved
        )
        return list(map(EndingInfo.of, await first_items(listed.page, limit, PAGE)))
