"""Gets commands to a fleet's primary and back, through lost connections and failovers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import redis
from redis.backoff import ExponentialWithJitterBackoff
from redis.exceptions import AskError, ClusterCrossSlotError, ClusterDownError, TryAgainError

from roundsman.core.errors import SetupError
from roundsman.store.redis.discovery import finder_for
from roundsman.store.redis.durability import Confirmer, DurabilitySettings
from roundsman.store.redis.endpoint import RedisEndpoint, cluster_advice, hash_tag
from roundsman.store.redis.wire import Wire, Wires

SILENCE_S = 5
LOGIN_S = 2.5
"""For a primary that may be replaced meanwhile."""
RETRIES = 3

# ASK is not followed: while a slot moves, neither node has all of the fleet's keys. MOVED is a
# kind of `AskError`.
LOST = (
    *(redis.ConnectionError, redis.TimeoutError, redis.ReadOnlyError),
    *(AskError, TryAgainError, ClusterDownError),
)
_BACKOFF = ExponentialWithJitterBackoff(base=0.02, cap=0.5)


@dataclass
class Batch:
    """Every command must be safe to send twice, since a batch that fails is sent again."""

    commands: list[bytes]
    durable: bool = False
    replies: list[Any] = field(default_factory=list)
    """So far. Redis's refusals are among them."""
    on_slow: Callable[[], None] | None = None
    """Called when a reply is long in arriving. It may take away the commands after that one."""


class Route:
    """Serves one event loop, or any number of threads."""

    def __init__(
        self, kind: type[Wire], endpoint: RedisEndpoint, terms: DurabilitySettings
    ) -> None:
        key_prefix = hash_tag(terms.prefix) if endpoint.nodes else terms.prefix
        self._url, self._prefix = endpoint.url, terms.prefix
        self._may_be_a_node = not (endpoint.nodes or endpoint.service)
        self._pause = kind.pause
        self._finder = finder_for(kind, endpoint, key_prefix)
        self._confirmer = Confirmer(terms, key_prefix, self._finder)
        login_s = LOGIN_S if self._finder else SILENCE_S
        given = endpoint.server_options
        options = {"socket_timeout": login_s, "socket_connect_timeout": LOGIN_S, **given}
        self._wires = Wires(kind, options, given.get("socket_timeout", SILENCE_S))

    async def carry(self, batch: Batch) -> list[Any]:
        failures = 0
        while True:
            try:
                return await self._try(batch)
            except LOST:
                if self._finder:
                    self._finder.suspect()
                if (failures := failures + 1) > RETRIES:
                    raise
            await self._pause(_BACKOFF.compute(failures))

    def close(self) -> None:
        self._wires.close()
        if self._finder:
            self._finder.close()

    async def _try(self, batch: Batch) -> list[Any]:
        wire = await self._wires.take(await self._finder.primary() if self._finder else None)
        wire.on_silence = self._leave_if_replaced if self._finder else None
        sent, replies = len(batch.commands), batch.replies
        replies.clear()
        try:
            if self._may_be_a_node:
                await self._refuse_a_cluster(wire)
            await wire.send(b"".join(batch.commands))
            while len(replies) < len(batch.commands):
                if isinstance(reply := await wire.read(batch.on_slow), LOST):
                    raise reply
                replies.append(reply)
            if batch.durable and not all(isinstance(reply, Exception) for reply in replies):
                await self._confirmer.confirm(wire)
        except BaseException as error:
            wire.close()
            if isinstance(error, LOST):
                self._wires.hang_up(wire.address)
            raise
        if len(replies) == sent:
            self._wires.put_back(wire)
        else:
            wire.close()
        return replies

    async def _refuse_a_cluster(self, wire: Wire) -> None:
        """A node would answer for the keys that it happens to hold, as if the fleet were empty."""
        (reply,) = await wire.ask(("EXISTS", f"{self._prefix}:a", f"{self._prefix}:b"))
        if isinstance(reply, ClusterCrossSlotError | ClusterDownError):
            raise SetupError(cluster_advice(self._url))
        self._may_be_a_node = False

    async def _leave_if_replaced(self, wire: Wire) -> None:
        if self._finder and await self._finder.primary() != wire.address:
            raise redis.ConnectionError("It is no longer the primary.")
