"""A `TestFleet` on a real server, with an archive."""

import os
import zlib

from roundsman.core.values import as_datetime
from roundsman.runtime.settings import Settings
from roundsman.store.redis.connection import BlockingConnection, run_blocking
from roundsman.store.redis.database import Database
from roundsman.store.store import Store
from roundsman_dispatcher.archiver import Archiver
from roundsman_kit.testing import TestFleet
from roundsman_worker.sealing import Sealer

MINUTE_S, WEEK_S = 60, 604_800
KEY = "a-key-for-tests-" + "0123456789" * 3


def unpacked(key, value):
    return zlib.decompress(value) if b":packed:" in key else value


class Site(TestFleet):
    def __init__(self, agent, server, archive, now_ms=None, prefix=None):
        self.server = server
        self.prefix = prefix or f"test-{os.urandom(4).hex()}"
        super().__init__(agent, now=now_ms and as_datetime(now_ms))
        self.store, self.worker = self._store, self._worker
        self.worker.sealer = Sealer(KEY)
        self.use_archive(archive)

    def _open_store(self, _connection):
        return Store(Database(BlockingConnection.to(self.server.url), self.prefix, self._clock))

    def use_archive(self, url):
        self.archive = url
        self.archiver = Archiver.of(self.store, Settings(archive_url=str(url), prefix=self.prefix))

    def pack_after(self, seconds=MINUTE_S):
        self.advance(seconds)
        while run_blocking(self.archiver.pack_some()):
            pass

    def archive_after(self, seconds=WEEK_S):
        self.pack_after(seconds)
        while run_blocking(self.archiver.move_some()):
            pass

    def stats(self):
        return run_blocking(self.store.fleet.stats()).counters

    def stored_keys(self):
        return self.server.redis.keys(f"{self.prefix}:*")

    def lasting_keys(self):
        """Signals expire by the server's own clock, at any moment."""
        signals = (b"bell", b"wake", b"nudge", b"post")
        return sorted(key for key in self.stored_keys() if key.split(b":")[1] not in signals)

    def stored_bytes(self):
        sizes = self.server.redis.pipeline(transaction=False)
        for key in self.lasting_keys():
            sizes.memory_usage(key, samples=0)
        return sum(sizes.execute())

    def stored_text(self):
        redis = self.server.redis
        read = {
            b"string": lambda key: unpacked(key, redis.get(key)),
            b"hash": redis.hgetall,
            b"set": redis.smembers,
            b"stream": redis.xrange,
            b"list": lambda key: redis.lrange(key, 0, -1),
            b"zset": lambda key: redis.zrange(key, 0, -1),
        }
        return repr([(key, read[redis.type(key)](key)) for key in self.lasting_keys()])
