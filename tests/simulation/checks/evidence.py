"""What the store says once it is all over, read afresh."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property

from roundsman import AsyncClient, AsyncRunHandle, Event, Packet
from roundsman.core.log import Record
from roundsman.core.money import MICROS_PER_USD
from roundsman.core.state.run import Run
from roundsman.runtime.scrubbing import Scrubber
from roundsman.store.formats import parse
from roundsman.store.header import RunHeader
from roundsman.store.redis.connection import run_blocking
from roundsman.store.redis.sockets import pairs
from roundsman.store.runs.journal import read_run

SCHEDULED = ("queued", "turns", "parked", "admitted", "children", "batch_backlog", "batch_active")


def micros(usd):
    return round(usd * MICROS_PER_USD)


@dataclass(frozen=True)
class StoredRun:
    header: RunHeader
    replayed: Run
    versions: list[int]
    timed_entries: list
    packets: list[Packet]
    events: list[Event]

    @classmethod
    async def read(cls, store, run_id):
        header = await store.runs.header(run_id)
        lines = [line async for line in store.runs.records(run_id)]
        replayed = (await read_run(store, run_id, items=lines)).run
        # One more than the log has, to find a packet that should not exist.
        packets = await store.runs.packets(
            [f"{run_id}-p{n + 1}" for n in range(replayed.endings + 1)]
        )
        follow = AsyncRunHandle(store, run_id, Scrubber()).events
        return cls(
            header,
            replayed=replayed,
            versions=[line.version for line in lines],
            timed_entries=[each for line in lines for each in parse(Record, line.text).entries],
            packets=packets,
            events=[event async for event in follow()] if header.at_rest else [],
        )

    @cached_property
    def entries(self):
        return [entry for _, entry in self.timed_entries]

    def logged(self, kind):
        return [entry for entry in self.entries if entry.kind == kind]


@dataclass(frozen=True)
class Stored:
    runs: list[StoredRun]
    counters: dict[tuple, int]
    handoffs: list[str]
    scheduled: dict[str, list[str]]
    """The members of each set that holds live runs, or turns for them."""
    tenants: dict[str, dict[str, str]]
    """Each one's hash, by scope."""
    held_below: dict[str, int]
    batches: list

    @classmethod
    async def read(cls, store, with_runs=True):
        call, key = store.db.connection.call, store.db.key
        counters = pairs(await call("HGETALL", key("counters")))
        names = sorted(await call("KEYS", f"{store.db.prefix}:*"))

        def ids_of(kind):
            start = key(kind, "")
            return [name.removeprefix(start) for name in names if name.startswith(start)]

        async def members(name):
            is_set = await call("TYPE", name) == "set"
            return sorted(await (call("SMEMBERS", name) if is_set else call("ZRANGE", name, 0, -1)))

        scheduled = [key(kind, id) for kind in SCHEDULED for id in ids_of(kind)]
        run_ids = sorted([*ids_of("run"), *await call("HKEYS", key("catalog"))])
        return cls(
            runs=[await StoredRun.read(store, id) for id in run_ids if with_runs],
            counters={tuple(series.split("|")): int(n) for series, n in counters.items()},
            handoffs=await call("ZRANGE", key("handoffs", "*:all"), 0, -1),
            scheduled={name: await members(name) for name in (key("due"), *scheduled)},
            tenants={s: pairs(await call("HGETALL", key("tenant", s))) for s in ids_of("tenant")},
            batches=await AsyncClient(store=store).batches(),
            held_below={
                id: int(await call("HGET", key("run", id), "held_below") or 0)
                for id in ids_of("run")
            },
        )

    def still_counted(self):
        """What tenants and parents are left holding, running or queueing."""
        left = {
            f"{name} of {scope}": int(fields.get(name, 0))
            for scope, fields in self.tenants.items()
            for name in ("held", "running", "queued", "batched", "scheduled")
        }
        left |= {f"held below {id}": total for id, total in self.held_below.items()}
        return {what: total for what, total in left.items() if total}

    def counted(self, name):
        """A counter's totals that are not zero, by their labels."""
        return {series[1:]: n for series, n in self.counters.items() if series[0] == name and n}


class Headcount:
    """The most runs of each tenant that ever had a slot at once, by the runs' own headers."""

    def __init__(self, cluster):
        self.most = Counter()
        self._runs, self._ids = cluster.sound_store.runs, set()
        cluster.network.watch(["schedule/lease"], self._look)

    def _look(self, command):
        if command.answer:
            self._ids.add(command.args["id"])
            headers = (
                run_blocking(self._runs.headers(sorted(self._ids))) if len(self._ids) > 1 else []
            )
            self.most |= Counter(h.tenant for h in headers if h.place in ("sent", "leased"))


class Oversleepers:
    """The jobs that a sweep left waiting for a start that had come."""

    def __init__(self, cluster, people, jobs):
        self.names = set()
        self._db, self._people = cluster.sound_store.db, people
        self._jobs = [job for job in jobs if job.start_at_s is not None]
        cluster.network.watch(["schedule/sweep"], self._look)

    def _look(self, sweep):
        for job in self._jobs:
            run_id = self._people.run_ids.get(job.name)
            if run_id and self._people.start_ms(job) <= sweep.at_ms:
                header = self._db.key("run", run_id)
                if run_blocking(self._db.connection.call("HGET", header, "scheduled")):
                    self.names.add(job.name)
