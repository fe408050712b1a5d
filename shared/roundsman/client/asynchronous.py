"""The client's work. The blocking client runs this same code."""

from collections.abc import Mapping
from typing import Self

from roundsman.client.handle import AsyncRunHandle, RunInfo
from roundsman.client.jobs import DEFAULT_TENANT, check_edit, checked_job
from roundsman.core import resolutions
from roundsman.core.errors import Rejected
from roundsman.core.log import Approved
from roundsman.core.manifest import Manifest
from roundsman.core.packet import Packet
from roundsman.core.values import Json, as_text
from roundsman.scrubbing import keys_in
from roundsman.settings import Settings
from roundsman.store.journal import Fenced, Journal
from roundsman.store.store import Store

MAX_RACES = 20


class AsyncClient:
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
        async for header in self._store.runs.newest_first():
            if len(found) >= limit:
                break
            if _matches(header, agent=agent, tenant=tenant, state=state):
                found.append(RunInfo.of(header))
        return found

    async def handoffs(
        self, *, reason: str | None = None, agent: str | None = None, tenant: str | None = None
    ) -> list[Packet]:
        """The packets that wait for a person, oldest first."""
        return [
            packet
            async for packet in self._store.runs.open_handoffs()
            if _matches(packet, reason=reason, agent=agent, tenant=tenant)
        ]

    async def packet(self, id: str) -> Packet:
        if found := await self._store.runs.packets([id]):
            return found[0]
        raise Rejected("no_such_packet", f"There is no packet {id!r}.")

    async def resolve(
        self, /, packet_id: str, resolution: str, *, by: str, **details: Json
    ) -> Packet:
        """Take one of a packet's options, and return the packet as it now stands.

        close: `note`. resume: `limits`, `message`, `allow`. approve: `action_id`, `arguments`,
        `message`. reject: `action_id`, `message`. settle: `action_id`, `happened`, `result`.
        """
        decision = resolutions.read_decision(resolution, by, details)
        packet = await self.packet(packet_id)
        run_id, manifest = packet.run_id, await self._store.fleet.manifest(packet.agent)
        decision = decision.model_copy(update=self._scrubbed(dict(decision), manifest))
        for _ in range(MAX_RACES):
            journal = await Journal.open(self._store, run_id)
            now_ms = self._store.clock.now_ms()
            for entry in resolutions.resolve(journal.run, packet_id, decision, now_ms):
                if isinstance(entry, Approved) and entry.arguments is not None:
                    check_edit(journal.run.actions[entry.action_id].tool, entry.arguments, manifest)
                journal.add(entry)
            try:
                await journal.commit("ended" if journal.run.ending else "queued")
            except Fenced:
                continue  # someone else decided first: see what is left to decide
            return await self.packet(packet_id)
        raise Rejected("conflict", f"Others keep changing packet {packet_id}: try again.")

    def _scrubbed(self, said: Json, manifest: Manifest | None) -> Json:
        """People's words, without this process's secrets or the agent's keys."""
        keys = keys_in(as_text(said), manifest.key_digests) if manifest else []
        return self._scrubber.knowing(keys).json(said)


def _matches(item: object, **wanted: str | None) -> bool:
    return all(value in (None, getattr(item, name)) for name, value in wanted.items())
