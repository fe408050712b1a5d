"""The workers, the agents that they offer, and the fleet's counters."""

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from roundsman.core.manifest import Manifest, Release
from roundsman.core.rules.capacity import StoreMemory
from roundsman.store.formats import dump, parse
from roundsman.store.keys import SERIES_SEPARATOR
from roundsman.store.redis.database import Database, pairs
from roundsman.store.redis.server import Server
from roundsman.store.runs.header import FleetStats, Heartbeat, Offer, QueueLoad, Renewal, SinkHealth


@dataclass(frozen=True)
class Fleet:
    db: Database

    async def offer(
        self,
        manifests: Sequence[Manifest],
        only_if_new: Collection[str] = (),
        release: Release | None = None,
    ) -> None:
        payloads = [dump(each) for manifest in manifests for each in (manifest, *manifest.on_end)]
        agents = [
            {
                "name": each.name,
                "weak": each.name in only_if_new,
                "sinks": [{"id": s.id, "label": s.label} for s in each.on_end],
            }
            for each in manifests
        ]
        payloads += [dump(release)] if release else []
        await self.db.run("offer", *payloads, agents=agents, release=release and release.queue)

    async def releases(self) -> list[tuple[Release, int]]:
        """Those that live workers run, each with the slots that they offer."""
        (found,) = await self.db.run("releases")
        return [(parse(Release, json), slots) for json, slots in sorted(found)]

    async def offered(self, agent: str) -> Offer | None:
        if not agent.isprintable():
            return None
        found = await self.db.run("manifest", agent=agent)
        return Offer(parse(Manifest, found[0]), found[1]) if found else None

    async def manifest(self, agent: str) -> Manifest | None:
        return offer.manifest if (offer := await self.offered(agent)) else None

    async def agents(self) -> list[str]:
        return sorted(await self.db.connection.call("HKEYS", self.db.key("manifests")))

    async def renew(
        self,
        worker: str,
        *,
        leases: Mapping[str, str],
        lease_ms: int,
        queues: Sequence[str],
        agents: Sequence[str],
        slots: int,
        tools_only: Collection[str] = (),
        is_broker: bool = False,
        release: Release | None = None,
    ) -> Renewal:
        """`leases` maps each token to its run."""
        lost, cancelled, known, room = await self.db.run(
            "renew",
            worker=worker,
            leases=leases,
            lease_ms=lease_ms,
            queues=queues,
            agents=agents,
            whole={agent: True for agent in agents if agent not in tools_only},
            slots=slots,
            is_broker=is_broker,
            busy=len(leases),
            release=release and release.queue,
            memory=await self._memory(),
        )
        return Renewal(lost, dict(cancelled), bool(known), StoreMemory(*room))

    async def measure_room(self) -> StoreMemory:
        _, room = await self.db.run("room", memory=await self._memory())
        return StoreMemory(*room)

    async def take_room(self, size_bytes: int, ceiling: int) -> tuple[bool, StoreMemory]:
        """Count a result as stored, unless that would put more than `ceiling` bytes in use."""
        taken, room = await self.db.run("room", take=size_bytes, ceiling=ceiling)
        return bool(taken), StoreMemory(*room)

    async def _memory(self) -> dict[str, int]:
        used, limit = await Server(self.db).memory()
        return {"used": used if limit else 0, "limit": limit}

    async def vouch(self, worker: str, for_ms: int, *, is_running: bool) -> None:
        """Say that a worker's process exists. While it also runs, it loses no lease by silence."""
        await self.db.run("vouch", worker=worker, for_ms=for_ms, is_running=is_running)

    async def report_exit(self, worker: str) -> None:
        """Say that a worker's process is gone, and so can no longer act."""
        await self.db.connection.call("DEL", self.db.key("process", worker))

    async def await_nudge(self, worker: str, seconds: float) -> bool:
        return await self.db.await_signal(self.db.key("nudge", worker), seconds)

    async def leave(self, worker: str) -> None:
        await self.db.connection.call("HDEL", self.db.key("workers"), worker)

    async def claim_reporting(self, dispatcher: str, term_ms: int) -> bool:
        (elected,) = await self.db.run("reporter", name=dispatcher, term_ms=term_ms)
        return bool(elected)

    async def stats(self) -> FleetStats:
        *found, held = await self.db.run("census")
        counters, agents, queues, workers, breakers, has_dispatcher, sinks, oldest_ms = found
        return FleetStats(
            {tuple(s.split(SERIES_SEPARATOR)): int(n) for s, n in pairs(counters).items()},
            sorted(agents),
            sorted(QueueLoad(*queue) for queue in queues),
            [Heartbeat(worker=w, **json.loads(beat)) for w, beat in sorted(workers)],
            {model: bool(is_open) for model, is_open in sorted(breakers)},
            bool(has_dispatcher),
            sorted(SinkHealth(*sink) for sink in sinks),
            oldest_ms,
            StoreMemory(*await Server(self.db).memory(), held),
        )
