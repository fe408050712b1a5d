"""A real Redis server for one simulation at a time, and the cheapest way to ask it."""

import socket
import tempfile
from contextlib import contextmanager
from pathlib import Path

import hiredis
from redis.exceptions import NoScriptError, ResponseError

from tests.support.processes import RedisServer

_COPY_ALL = "for _, k in ipairs(redis.call('KEYS', '*')) do redis.call('COPY', k, k, 'DB', 1) end"


class Socket:
    """A blocking `Connection` with no pool and no retries, which would only cost time here."""

    def __init__(self, path):
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.connect(str(path))
        self._reader = hiredis.Reader(encoding="utf-8", errors="surrogateescape", notEnoughData=...)
        self._info = {}

    def ask(self, *words):
        if words[0] != "INFO":
            return self._exchange(words)
        if words not in self._info:  # the server's own state is no part of a seed
            self._info[words] = self._exchange(words)
        return self._info[words]

    async def call(self, *words):
        return self.ask(*words)

    call_durably = call

    async def together(self, work, items):
        return [await work(item) for item in items]

    def save(self):
        self.ask("EVAL", _COPY_ALL, 0)

    def restore(self):
        """Go back to what was saved, and forget that copy."""
        for words in (["FLUSHDB"], ["SWAPDB", 0, 1]):
            self.ask(*words)

    def close(self):
        self._socket.close()

    def _exchange(self, words):
        self._socket.sendall(hiredis.pack_command(words))
        while (reply := self._reader.gets()) is ...:
            if not (received := self._socket.recv(1 << 16)):
                raise ConnectionError("Redis has gone.")
            self._reader.feed(received)
        if isinstance(reply, hiredis.ReplyError):
            raise (NoScriptError if str(reply).startswith("NOSCRIPT") else ResponseError)(reply)
        return reply


@contextmanager
def own_server():
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "redis.sock")
        server = RedisServer(Path(folder), "--appendonly", "no", "--unixsocket", path)
        try:
            connection = Socket(path)
            yield connection
            connection.close()
        finally:
            server.kill()
