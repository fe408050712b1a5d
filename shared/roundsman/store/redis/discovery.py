"""Finds the server that takes a fleet's writes, by asking Sentinels or a cluster's nodes."""

import time
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import redis
from redis.crc import key_slot

from roundsman.store.redis.endpoint import RedisEndpoint
from roundsman.store.redis.wire import Address, Command, Wire, Wires, pairs

FRESH_S = 0.5
PATIENCE_S = 1
"""One that is slower gives way to the next."""

_whom_to_ask: dict[tuple[Address, ...], list[Address]] = {}
"""For the hosts of each URL. It outlives connections, since those hosts may be the ones to fail."""


class Layout(NamedTuple):
    primary: Address
    successors: int
    """How many replicas could be promoted now."""
    has_replicas: bool
    """Those that are down count too."""
    doubt: str | None = None
    """Why this may be out of date, if it may."""


class Finder(ABC):
    def __init__(
        self, kind: type[Wire], options: dict[str, Any], named: tuple[Address, ...]
    ) -> None:
        timeouts = {"socket_timeout": PATIENCE_S, "socket_connect_timeout": PATIENCE_S}
        self._wires = Wires(kind, {**options, **timeouts}, PATIENCE_S)
        self._named = named
        self._layout: Layout | None = None
        self._asked_at = self._ask_again_at = -float("inf")

    async def primary(self) -> Address:
        """The last answer will do while nobody answers, and is kept longer if they are slow."""
        if self._layout is None:
            return (await self.layout()).primary
        if time.monotonic() > self._ask_again_at:
            self._ask_again_at = time.monotonic() + PATIENCE_S  # one caller asks for all
            try:
                return (await self.layout()).primary
            except redis.RedisError:
                pass
        return self._layout.primary

    async def layout(self) -> Layout:
        began = time.monotonic()
        if self._layout and not self._layout.doubt and began - self._asked_at < FRESH_S:
            return self._layout
        try:
            self._layout = layout = await self._look()
            self._asked_at = began
            return layout
        finally:
            now = time.monotonic()
            self._ask_again_at = now + max(FRESH_S, 5 * (now - began - PATIENCE_S))

    def suspect(self) -> None:
        """Ask again next time."""
        self._asked_at = self._ask_again_at = -float("inf")

    def close(self) -> None:
        self._wires.close()

    @property
    def _places(self) -> list[Address]:
        return _whom_to_ask.get(self._named) or [*self._named]

    @_places.setter
    def _places(self, places: list[Address]) -> None:
        _whom_to_ask[self._named] = places

    async def _ask(self, place: Address, *commands: Command) -> list[Any]:
        try:
            try:
                return await self._ask_once(place, commands)
            except redis.ConnectionError:  # the wire may have died while it was idle
                self._wires.hang_up(place)
                return await self._ask_once(place, commands)
        except redis.RedisError:
            self._places = sorted(self._places, key=lambda each: each == place)
            raise

    async def _ask_once(self, place: Address, commands: tuple[Command, ...]) -> list[Any]:
        wire = await self._wires.take(place)
        try:
            replies = await wire.ask(*commands)
        except BaseException:
            wire.close()
            raise
        self._wires.put_back(wire)
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies

    @abstractmethod
    async def _look(self) -> Layout: ...


class SentinelFinder(Finder):
    """Asks a majority, since a Sentinel that is cut off with the old primary still names it."""

    def __init__(self, kind: type[Wire], endpoint: RedisEndpoint) -> None:
        super().__init__(kind, {**endpoint.sentinel_login, **endpoint.tls}, endpoint.sentinels)
        self._service = str(endpoint.service)

    async def _look(self) -> Layout:
        views, trouble, majority = [], "", len(self._places) // 2 + 1
        questions = [("SENTINEL", about, self._service) for about in ("MASTER", "REPLICAS")]
        for place in self._places:
            try:
                primary, replicas = await self._ask(place, *questions)
                views.append((pairs(primary), [pairs(replica) for replica in replicas]))
            except redis.RedisError as error:
                trouble = str(error)
            if len(views) == majority:
                break
        if not views:
            raise redis.ConnectionError(
                f"No Sentinel names a primary of {self._service}: {trouble}"
            )
        newest = max((primary for primary, _ in views), key=lambda it: int(it["config-epoch"]))
        known = [[each for each in replicas if each["port"] != "0"] for _, replicas in views]
        doubt = f"only {len(views)} of the {len(self._places)} Sentinels in the URL answer"
        return Layout(
            (newest["ip"], int(newest["port"])),
            successors=max(sum(map(_can_be_promoted, replicas)) for replicas in known),
            has_replicas=any(known),
            doubt=doubt if len(views) < majority else None,
        )


class ClusterFinder(Finder):
    """Its layout is that of one key's slot."""

    def __init__(self, kind: type[Wire], endpoint: RedisEndpoint, key: str) -> None:
        super().__init__(kind, endpoint.server_options, endpoint.nodes)
        self._slot = key_slot(key.encode())
        self._primaries: list[tuple[range, Address]] = []

    async def primary_of(self, key: str) -> Address:
        await self.primary()
        slot = key_slot(key.encode())
        for slots, primary in self._primaries:
            if slot in slots:
                return primary
        raise redis.ConnectionError(f"Slot {slot} of the cluster is not assigned.")

    async def any_node(self) -> Address:
        """One that has just answered."""
        await self.layout()
        return self._places[0]

    def suspect(self) -> None:
        super().suspect()
        self._places = [*self._places[1:], self._places[0]]  # the last one asked may be behind

    async def _look(self) -> Layout:
        trouble = ""
        for place in self._places:
            try:
                (ranges,) = await self._ask(place, ("CLUSTER", "SLOTS"))
            except redis.exceptions.NoPermissionError:
                raise
            except redis.RedisError as error:
                trouble = str(error)
                continue
            # A node leaves out a host that is the one by which it was reached.
            shards = [[(node[0] or place[0], node[1]) for node in each[2:]] for each in ranges]
            nodes = [node for shard in shards for node in shard]
            current = [each for each in self._places if each in nodes or each in self._named]
            self._places = list(dict.fromkeys([place, *current, *nodes]))
            spans = [range(first, last + 1) for first, last, *_ in ranges]
            self._primaries = [(span, shard[0]) for span, shard in zip(spans, shards, strict=True)]
            for span, (primary, *replicas) in zip(spans, shards, strict=True):
                if self._slot in span:
                    return Layout(primary, len(replicas), bool(replicas))
            trouble = "it is not assigned"
        raise redis.ConnectionError(f"No node names a primary of slot {self._slot}: {trouble}")


def finder_for(kind: type[Wire], endpoint: RedisEndpoint, key: str) -> Finder | None:
    """None if the URL is the primary's own."""
    if endpoint.service:
        return SentinelFinder(kind, endpoint)
    return ClusterFinder(kind, endpoint, key) if endpoint.nodes else None


def _can_be_promoted(replica: dict[str, str]) -> bool:
    # One that Sentinel cannot reach just now still counts, until it is declared down.
    return "s_down" not in replica["flags"].split(",") and replica["slave-priority"] != "0"
