"""kombu's Redis transport on a cluster, for which kombu has none.

A channel talks to one node at a time: the primary of the key that it is about to use. If that
has changed, Redis refuses, and every caller answers an error by opening a new channel.
"""

from typing import Any

from kombu.transport import redis

from roundsman.store.redis.connection import run_blocking
from roundsman.store.redis.discovery import ClusterDiscovery
from roundsman.store.redis.sockets import Address, BlockingSocket


class ClusterChannel(redis.Channel):  # type: ignore[misc]
    def __init__(self, transport: Any, **options: Any) -> None:
        self._discovery: ClusterDiscovery = transport.discovery
        self._node: Address = run_blocking(
            self._discovery.any_node()
        )  # kombu pings a server at once
        super().__init__(transport, **options)

    def basic_consume(self, queue: str, *arguments: Any, **options: Any) -> Any:
        self._switch_node(queue)  # a worker's queues share a slot
        return super().basic_consume(queue, *arguments, **options)

    def get_table(self, exchange: str) -> Any:
        self._switch_node(self.keyprefix_queue % exchange)
        return super().get_table(exchange)

    def _put(self, queue: str, message: Any, **options: Any) -> None:
        self._switch_node(queue)
        if batch := options.get("_publish_batch"):  # it was begun before its queues were known
            batch.pipeline.connection_pool = self.pool
        super()._put(queue, message, **options)

    def _size(self, queue: str) -> Any:
        self._switch_node(queue)
        return super()._size(queue)

    def _connparams(self, asynchronous: bool = False) -> dict[str, Any]:
        host, port = self._node
        return {**super()._connparams(asynchronous), "host": host, "port": port}

    def _switch_node(self, key: str) -> None:
        if (node := run_blocking(self._discovery.primary_of(key))) != self._node:
            self._node = node
            self._disconnect_pools()
            self.__dict__.pop("client", None)


class ClusterTransport(redis.Transport):  # type: ignore[misc]
    Channel = ClusterChannel

    def __init__(self, client: Any, **options: Any) -> None:
        super().__init__(client, **options)
        self.discovery = ClusterDiscovery(BlockingSocket, client.transport_options["cluster"], "")

    def close_connection(self, connection: Any) -> None:
        super().close_connection(connection)
        self.discovery.close()
