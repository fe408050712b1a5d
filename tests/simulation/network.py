"""The way to a real Redis server, with faults on it and a record of all that it carried."""

import asyncio
import json
from dataclasses import dataclass
from importlib.resources import files

import redis
from redis.exceptions import NoScriptError

from roundsman import StoreUnavailable
from roundsman.core.values import digest
from roundsman.store import link
from roundsman.store.connection import finish
from tests.simulation.timeline import here

SCRIPTS = sorted(
    file.name.removesuffix(".lua")
    for file in (files("roundsman.store") / "lua").iterdir()
    if not file.name.startswith("_")
)
READ_COMMANDS = ("INFO", "XRANGE", "ZRANGE", "HKEYS")
LATEST_ARRIVAL_S = 5


def script(name):
    return link.script(name, with_flags=True)


def is_write(name):
    if name in SCRIPTS:
        return "no-writes" not in script(name).source.partition("\n")[0]
    return name not in READ_COMMANDS


class Socket:
    """A blocking `Connection` with no pool and no retries, which would only cost time here."""

    def __init__(self, port):
        self._redis = redis.Connection(
            host="127.0.0.1", port=port, protocol=2, decode_responses=True
        )

    async def call(self, *words):
        self._redis.send_command(*words)
        return self._redis.read_response()

    call_durably = call

    async def close(self):
        self._redis.disconnect()


@dataclass
class Command:
    sender: str
    words: tuple
    name: str
    """That of the script, if it is one."""
    args: dict
    answer: object = None

    @property
    def entries(self):
        """Those that a commit carried, as JSON."""
        record = json.loads(self.words[6]) if self.name == "commit" else {"entries": []}
        return [entry for _, entry in record["entries"]]

    @property
    def presumes(self):
        """Whether it is a commit that takes a lease which was never asked for."""
        return self.name == "commit" and "worker" in self.args

    @property
    def grants(self):
        """Whether it asked for a lease and took it, which a run's first round need not do."""
        return self.name == "lease" and link.pairs(self.answer or []).get("place") == "leased"

    def __str__(self):
        facts = [
            f"{key}={self.args[key]}"
            for key in ("id", "version", "place", "queue", "state", "spent", "held")
            if key in self.args
        ]
        if self.name == "commit":
            facts += [entry["kind"] for entry in self.entries]
            facts.append(f"#{digest(self.words[5:])[:6]} -> {self.answer}")
        elif self.name in ("reserve", "submit", "cancel"):
            facts.append(f"-> {self.answer}")
        elif self.name == "lease":
            facts.append("-> granted" if self.grants else "-> read" if self.answer else "-> stale")
        return " ".join([self.name, *facts])


class Network:
    """A `Connection` that every process shares. The server is asked one thing at a time."""

    def __init__(self, connection, timeline, faults):
        self.carried = []
        self._connection, self._timeline, self._faults = connection, timeline, faults
        self._scripts = {script(name).sha: name for name in SCRIPTS}
        self._listeners = []
        self._down_until_s = 0

    def bell(self, rings_for):
        """An event that such commands set. It stands in for a read that would block."""
        bell = asyncio.Event()
        self.watch(lambda command: rings_for(command) and bell.set())
        return bell

    def watch(self, listener):
        """Call this straight after each command, before anything else can happen."""
        self._listeners.append(listener)

    async def call(self, *words):
        faults, command = self._faults, self._read(words)
        await self._travel()
        await faults.hazard("before", command)
        if faults.pick("store goes down"):
            self._down_until_s = here().time() + faults.seconds(1, 30)
        if here().time() < self._down_until_s or faults.pick("request is lost"):
            await self._time_out()
        if faults.pick("request arrives after its time-out"):
            delay_s = faults.seconds(0, LATEST_ARRIVAL_S)
            self._timeline.outside.call_later(delay_s, self._execute, command)
            await self._time_out()

        reply = self._execute(command)
        await faults.hazard("after", command)
        if faults.pick("reply is lost"):
            await self._time_out()
        if faults.pick("reply is lost and the request resent"):
            await asyncio.sleep(faults.seconds(0, 1))
            return await self.call(*words)
        return reply

    call_durably = call

    def _read(self, words):
        if words[0] == "EVALSHA":
            return Command(here().name, words, self._scripts[words[1]], json.loads(words[5]))
        return Command(here().name, words, words[0], {})

    async def _travel(self):
        if self._timeline.over:
            raise asyncio.CancelledError
        if seconds := self._faults.seconds(0, 0.02):
            await asyncio.sleep(seconds)

    async def _time_out(self):
        await asyncio.sleep(self._faults.seconds(0, 3))
        raise StoreUnavailable("Redis did not answer.")

    def _execute(self, command):
        if self._timeline.over:
            return None
        try:
            reply = finish(self._connection.call(*command.words))
        except NoScriptError:  # what the server has cached must not change a seed's history
            finish(self._connection.call("SCRIPT", "LOAD", script(command.name).source))
            return self._execute(command)
        if command.args and len(reply) > 1:
            command.answer = reply[1]
        self.carried.append(command)
        self._timeline.note(command)
        for listener in self._listeners:
            listener(command)
        return reply
