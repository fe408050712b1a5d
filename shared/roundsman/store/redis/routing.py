"""Sends commands to a fleet's primary, retrying through lost connections and failovers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import redis
from redis.backoff import FullJitterBackoff
from redis.exceptions import AskError, ClusterCrossSlotError, ClusterDownError, TryAgainError

from roundsman.core.errors import SetupError
from roundsman.store.redis.discovery import discovery_for
from roundsman.store.redis.durability import DurabilityCheck, DurabilitySettings
from roundsman.store.redis.endpoint import RedisEndpoint, cluster_advice, hash_tag
from roundsman.store.redis.sockets import Socket, SocketPool

SILENCE_S = 5
LOGIN_S = 2.5
"""The time-out for logging in to a primary that a failover may replace."""
RETRIES = 3

# ASK is not followed: while a slot moves, neither node has all of the fleet's keys. MOVED is a
# kind of `AskError`.
CONNECTION_ERRORS = (
    *(redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError),
    *(AskError, TryAgainError, ClusterDownError),
)
_BACKOFF = FullJitterBackoff(base=0.02, cap=0.5)


@dataclass
class Batch:
    """Commands that are sent together. Each must be safe to repeat, since a batch is retried."""

    commands: list[bytes]
    durable: bool = False
    replies: list[Any] = field(default_factory=list)
    """The replies so far. An error from Redis is an exception among them."""
    on_slow: Callable[[], None] | None = None
    """Called when a reply is long in arriving. It may take away the commands after that one."""


class Router:
    """Sends batches to the current primary, for one event loop or any number of threads."""

    def __init__(
        self, kind: type[Socket], endpoint: RedisEndpoint, durability: DurabilitySettings
    ) -> None:
        key_prefix = hash_tag(durability.prefix) if endpoint.nodes else durability.prefix
        self._url, self._prefix = endpoint.url, durability.prefix
        self._may_be_cluster = not (endpoint.nodes or endpoint.service)
        self._pause = kind.pause
        self._discovery = discovery_for(kind, endpoint, key_prefix)
        self._durability = DurabilityCheck(durability, key_prefix, self._discovery)
        login_s = LOGIN_S if self._discovery else SILENCE_S
        given = endpoint.server_options
        options = {"socket_timeout": login_s, "socket_connect_timeout": LOGIN_S, **given}
        self._pool = SocketPool(kind, options, given.get("socket_timeout", SILENCE_S))

    async def execute(self, batch: Batch) -> list[Any]:
        failures = 0
        while True:
            try:
                return await self._try(batch)
            except CONNECTION_ERRORS:
                if self._discovery:
                    self._discovery.invalidate()
                if (failures := failures + 1) > RETRIES:
                    raise
            await self._pause(_BACKOFF.compute(failures))

    def close(self) -> None:
        self._pool.close()
        if self._discovery:
            self._discovery.close()

    async def _try(self, batch: Batch) -> list[Any]:
        socket = await self._pool.take(await self._discovery.primary() if self._discovery else None)
        socket.on_silence = self._leave_if_replaced if self._discovery else None
        sent, replies = len(batch.commands), batch.replies
        replies.clear()
        try:
            if self._may_be_cluster:
                await self._refuse_a_cluster(socket)
            if socket.is_new:  # the server may have restarted
                await self._durability.replace_loaded_file(socket)
                socket.is_new = False
            await socket.send(b"".join(batch.commands))
            while len(replies) < len(batch.commands):
                if isinstance(reply := await socket.read(batch.on_slow), CONNECTION_ERRORS):
                    raise reply
                replies.append(reply)
            if batch.durable and not all(isinstance(reply, Exception) for reply in replies):
                await self._durability.confirm(socket)
        except BaseException as error:
            socket.close()
            if isinstance(error, CONNECTION_ERRORS):
                self._pool.close_idle(socket.address)
            raise
        if len(replies) == sent:
            self._pool.put_back(socket)
        else:
            socket.close()
        return replies

    async def _refuse_a_cluster(self, socket: Socket) -> None:
        """Raise if a plain URL names a cluster's node, which would hold only some of the keys."""
        (reply,) = await socket.request(("EXISTS", f"{self._prefix}:a", f"{self._prefix}:b"))
        if isinstance(reply, ClusterCrossSlotError | ClusterDownError):
            raise SetupError(cluster_advice(self._url))
        self._may_be_cluster = False

    async def _leave_if_replaced(self, socket: Socket) -> None:
        if self._discovery and await self._discovery.primary() != socket.address:
            raise redis.ConnectionError("It is no longer the primary.")
