"""Finds the server that takes a fleet's writes, by asking Sentinels or a cluster's nodes."""

import time
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import redis
from redis.crc import key_slot

from roundsman.store.redis.endpoint import RedisEndpoint
from roundsman.store.redis.sockets import Address, Command, Socket, SocketPool, pairs

FRESH_S = 0.5
TIMEOUT_S = 1
"""A Sentinel or node that takes longer is skipped."""

_known_addresses: dict[tuple[Address, ...], list[Address]] = {}
"""The servers found from each URL's hosts. It outlives connections, since those hosts may fail."""


class Topology(NamedTuple):
    """A primary and its replicas."""

    primary: Address
    successors: int
    """How many replicas could be promoted now."""
    has_replicas: bool
    """Whether it has any, counting those that are down."""
    doubt: str | None = None
    """Why this may be out of date, if it may."""


class Discovery(ABC):
    """Looks up the primary, and caches the answer briefly."""

    def __init__(
        self, kind: type[Socket], options: dict[str, Any], named: tuple[Address, ...]
    ) -> None:
        timeouts = {"socket_timeout": TIMEOUT_S, "socket_connect_timeout": TIMEOUT_S}
        self._pool = SocketPool(kind, {**options, **timeouts}, TIMEOUT_S)
        self._named = named
        self._topology: Topology | None = None
        self._asked_at = self._ask_again_at = -float("inf")

    async def primary(self) -> Address:
        """The primary's address. If the lookup fails or is slow, the last answer is used."""
        if self._topology is None:
            return (await self.topology()).primary
        if time.monotonic() > self._ask_again_at:
            self._ask_again_at = time.monotonic() + TIMEOUT_S  # one caller asks for all
            try:
                return (await self.topology()).primary
            except redis.RedisError:
                pass
        return self._topology.primary

    async def topology(self) -> Topology:
        began = time.monotonic()
        if self._topology and not self._topology.doubt and began - self._asked_at < FRESH_S:
            return self._topology
        try:
            self._topology = topology = await self._query()
            self._asked_at = began
            return topology
        finally:
            now = time.monotonic()
            self._ask_again_at = now + max(FRESH_S, 5 * (now - began - TIMEOUT_S))

    def invalidate(self) -> None:
        """Ask again next time."""
        self._asked_at = self._ask_again_at = -float("inf")

    def close(self) -> None:
        self._pool.close()

    @property
    def _addresses(self) -> list[Address]:
        return _known_addresses.get(self._named) or [*self._named]

    @_addresses.setter
    def _addresses(self, addresses: list[Address]) -> None:
        _known_addresses[self._named] = addresses

    async def _request(self, address: Address, *commands: Command) -> list[Any]:
        try:
            try:
                return await self._request_once(address, commands)
            except redis.ConnectionError:  # the socket may have died while it was idle
                self._pool.close_idle(address)
                return await self._request_once(address, commands)
        except redis.RedisError:
            self._addresses = sorted(self._addresses, key=lambda each: each == address)
            raise

    async def _request_once(self, address: Address, commands: tuple[Command, ...]) -> list[Any]:
        socket = await self._pool.take(address)
        try:
            replies = await socket.request(*commands)
        except BaseException:
            socket.close()
            raise
        self._pool.put_back(socket)
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies

    @abstractmethod
    async def _query(self) -> Topology: ...


class SentinelDiscovery(Discovery):
    """Asks a majority, since a Sentinel that is cut off with the old primary still names it."""

    def __init__(self, kind: type[Socket], endpoint: RedisEndpoint) -> None:
        super().__init__(kind, {**endpoint.sentinel_login, **endpoint.tls}, endpoint.sentinels)
        self._service = str(endpoint.service)

    async def _query(self) -> Topology:
        views, problem, majority = [], "", len(self._addresses) // 2 + 1
        questions = [("SENTINEL", about, self._service) for about in ("MASTER", "REPLICAS")]
        for address in self._addresses:
            try:
                primary, replicas = await self._request(address, *questions)
                views.append((pairs(primary), [pairs(replica) for replica in replicas]))
            except redis.RedisError as error:
                problem = str(error)
            if len(views) == majority:
                break
        if not views:
            raise redis.ConnectionError(
                f"No Sentinel names a primary of {self._service}: {problem}"
            )
        newest = max((primary for primary, _ in views), key=lambda it: int(it["config-epoch"]))
        known = [[each for each in replicas if each["port"] != "0"] for _, replicas in views]
        doubt = f"only {len(views)} of the {len(self._addresses)} Sentinels in the URL answer"
        return Topology(
            (newest["ip"], int(newest["port"])),
            successors=max(sum(map(_can_be_promoted, replicas)) for replicas in known),
            has_replicas=any(known),
            doubt=doubt if len(views) < majority else None,
        )


class ClusterDiscovery(Discovery):
    """Asks a cluster's nodes for the primary of one key's slot."""

    def __init__(self, kind: type[Socket], endpoint: RedisEndpoint, key: str) -> None:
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
        """A node that has just answered."""
        await self.topology()
        return self._addresses[0]

    def invalidate(self) -> None:
        super().invalidate()
        self._addresses = [
            *self._addresses[1:],
            self._addresses[0],
        ]  # the last one asked may be behind

    async def _query(self) -> Topology:
        problem = ""
        for address in self._addresses:
            try:
                (ranges,) = await self._request(address, ("CLUSTER", "SLOTS"))
            except redis.exceptions.NoPermissionError:
                raise
            except redis.RedisError as error:
                problem = str(error)
                continue
            # A node leaves out a host that is the one by which it was reached.
            shards = [[(node[0] or address[0], node[1]) for node in each[2:]] for each in ranges]
            nodes = [node for shard in shards for node in shard]
            current = [each for each in self._addresses if each in nodes or each in self._named]
            self._addresses = list(dict.fromkeys([address, *current, *nodes]))
            spans = [range(first, last + 1) for first, last, *_ in ranges]
            self._primaries = [(span, shard[0]) for span, shard in zip(spans, shards, strict=True)]
            for span, (primary, *replicas) in zip(spans, shards, strict=True):
                if self._slot in span:
                    return Topology(primary, len(replicas), bool(replicas))
            problem = "it is not assigned"
        raise redis.ConnectionError(f"No node names a primary of slot {self._slot}: {problem}")


def discovery_for(kind: type[Socket], endpoint: RedisEndpoint, key: str) -> Discovery | None:
    """The discovery that a URL needs, or None if it names the primary itself."""
    if endpoint.service:
        return SentinelDiscovery(kind, endpoint)
    return ClusterDiscovery(kind, endpoint, key) if endpoint.nodes else None


def _can_be_promoted(replica: dict[str, str]) -> bool:
    # One that Sentinel cannot reach just now still counts, until it is declared down.
    return "s_down" not in replica["flags"].split(",") and replica["slave-priority"] != "0"
