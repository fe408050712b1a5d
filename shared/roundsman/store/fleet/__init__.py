"""The workers, the agents that they serve, and the fleet's statistics."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from types import NoneType
from typing import Any, Literal, NamedTuple

from pydantic import field_validator

from roundsman.core.manifest import Manifest, Release
from roundsman.core.rules.capacity import StoreMemory
from roundsman.core.views.metrics import Series
from roundsman.store.formats import dump, parse
from roundsman.store.keys import SERIES_SEPARATOR
from roundsman.store.redis.database import Database
from roundsman.store.redis.scripts import Reply
from roundsman.store.redis.server import Server
from roundsman.store.redis.sockets import pairs


class Renewal(Reply):
    lost: list[str]
    """The tokens of leases that the worker no longer holds."""
    cancelled: list[tuple[str, str]]
    """The token of each run that is cancelled, and who asked."""
    is_registered: bool = False
    memory: StoreMemory


class RoomTaken(Reply):
    taken: bool = False
    memory: StoreMemory


class QueueLoad(NamedTuple):
    queue: str
    queued: int
    slots: int
    busy: int


class SinkHealth(NamedTuple):
    label: str
    id: str
    waiting: int
    failing_since_ms: int | None
    error: str | None


class BreakerHealth(NamedTuple):
    model: str
    state: Literal["open", "idle", "closed"]
    """`idle` means that its pause is over, and no run has called the model since."""
    opened_ms: int | None
    """None if it is closed, or was opened by a release that did not note the time."""


class Heartbeat(NamedTuple):
    worker: str
    queues: list[str]
    agents: list[str]
    slots: int
    """0 while it is not consuming."""
    busy: int


class FleetStats(Reply):
    counters: dict[Series, int]
    agents: list[str]
    queues: list[QueueLoad]
    workers: list[Heartbeat]
    sinks: list[SinkHealth]
    breaker_health: list[BreakerHealth]
    """Each breaker that has ever opened, the open ones first. A model has one for each endpoint."""
    has_dispatcher: bool = False
    oldest_handoff_ms: int = 0
    memory: StoreMemory

    @field_validator("counters", mode="before")
    @classmethod
    def _split_series(cls, flat: list[str]) -> dict[Series, str]:
        return {tuple(name.split(SERIES_SEPARATOR)): n for name, n in pairs(flat).items()}

    @field_validator("agents", "queues", "workers", "sinks")
    @classmethod
    def _in_order(cls, items: list[Any]) -> list[Any]:
        return sorted(items)

    @field_validator("breaker_health")
    @classmethod
    def _open_first(cls, breakers: list[BreakerHealth]) -> list[BreakerHealth]:
        return sorted(breakers, key=lambda breaker: (breaker.state != "open", breaker.model))

    @property
    def breakers(self) -> dict[str, bool]:
        """For each model whose breaker has ever opened, whether one holds its calls back now."""
        held = {breaker.model for breaker in self.breaker_health if breaker.state == "open"}
        return {breaker.model: breaker.model in held for breaker in self.breaker_health}


@dataclass(frozen=True)
class Fleet:
    db: Database

    async def register(
        self,
        manifests: Sequence[Manifest],
        only_if_new: Collection[str] = (),
        release: Release | None = None,
    ) -> None:
        records = [each for m in manifests for each in (m, *m.on_end, *m.on_wait, *m.schedules)]
        agents = [
            {
                "name": each.name,
                "only_if_new": each.name in only_if_new,
                "sinks": [
                    {"id": sink.id, "label": sink.label, "topic": topic}
                    for topic, sinks in (("", each.on_end), ("waits:", each.on_wait))
                    for sink in sinks
                ],
                "queue": each.queue,
                "schedules": [
                    {"name": s.name or False, "timing": s.timing_digest, "job": s.job_digest}
                    for s in each.schedules
                ],
            }
            for each in manifests
        ]
        payloads = map(dump, [*records, release] if release else records)
        queue = release and release.queue
        await self.db.run("fleet/register", NoneType, *payloads, agents=agents, release=queue)

    async def manifest(self, agent: str) -> Manifest | None:
        if not agent.isprintable():
            return None
        found = await self.db.run("fleet/read_manifest", str, agent=agent)
        return parse(Manifest, found) if found else None

    async def agents(self) -> list[str]:
        return sorted(await self.db.call("HKEYS", self.db.key("manifests")))

    def command_to_retire(self, agent: str) -> str:
        """The Redis command with which an operator removes an agent that no worker serves."""
        return f"HDEL {self.db.key('manifests')} {agent}"

    async def releases(self) -> list[tuple[Release, int]]:
        """The releases that workers run, each with its slots. A stall of Redis hides none."""
        found = await self.db.run("fleet/read_releases", list[tuple[str, int]])
        return [(parse(Release, json), slots) for json, slots in sorted(found)]

    async def heartbeat(
        self,
        worker: str,
        *,
        leases: Mapping[str, str],
        lease_ms: int,
        queues: Sequence[str],
        agents: Sequence[str],
        slots: int,
        tools_only: Collection[str] = (),
        release: Release | None = None,
    ) -> Renewal:
        """`leases` maps each token to its run."""
        return await self.db.run(
            "fleet/heartbeat",
            Renewal,
            worker=worker,
            leases=leases,
            lease_ms=lease_ms,
            queues=queues,
            agents=agents,
            whole_agents=[agent for agent in agents if agent not in tools_only],
            slots=slots,
            busy=len(leases),
            release=release and release.queue,
            measured=await self._measure_memory(),
        )

    async def take_room(self, size: int, ceiling: int, *, measure: bool = False) -> RoomTaken:
        """Count `size` bytes as used, unless that would put more than `ceiling` in use."""
        measured = await self._measure_memory() if measure else None
        return await self.db.run(
            "fleet/take_room", RoomTaken, bytes=size, ceiling=ceiling, measured=measured
        )

    async def vouch(self, worker: str, for_ms: int, *, is_running: bool) -> None:
        """Say that a worker's process exists. While it also runs, it loses no lease by silence."""
        await self.db.run(
            "fleet/vouch", NoneType, worker=worker, for_ms=for_ms, is_running=is_running
        )

    async def report_exit(self, worker: str) -> None:
        """Say that a worker's process is gone, and so can no longer act."""
        await self.db.call("DEL", self.db.key("process", worker))

    async def await_cancel(self, worker: str, seconds: float) -> bool:
        return await self.db.await_signal(self.db.key("cancel_signal", worker), seconds)

    async def leave(self, worker: str) -> None:
        await self.db.call("HDEL", self.db.key("workers"), worker)

    async def elect_reporter(self, dispatcher: str, term_ms: int) -> bool:
        """Return whether this dispatcher is the one that reports the fleet's metrics."""
        return await self.db.run("fleet/elect_reporter", bool, name=dispatcher, term_ms=term_ms)

    async def stats(self) -> FleetStats:
        stats, memory = await self.db.run("fleet/stats", FleetStats), await Server(self.db).memory()
        return stats.model_copy(update={"memory": memory._replace(held=stats.memory.held)})

    async def _measure_memory(self) -> dict[str, int]:
        used, limit, _ = await Server(self.db).memory()
        return {"used": used if limit else 0, "limit": limit}
