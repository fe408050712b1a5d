"""The way to a real Redis server, with faults on it and a record of all that it carried."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

from pydantic_core import from_json
from redis.exceptions import NoScriptError

from roundsman import StoreUnavailable
from roundsman.core.values import digest
from roundsman.store.redis import database
from roundsman.store.redis.sockets import pairs
from tests.simulation.outages import Outages
from tests.simulation.timeline import here
from tests.support.scripts import SCRIPTS

READ_COMMANDS = ("INFO", "XRANGE", "ZRANGE", "HKEYS")
LATEST_ARRIVAL_S = 5


def script(name):
    return database.load_script(name, with_flags=True)


def is_write(name):
    if name in SCRIPTS:
        return "no-writes" not in script(name).source.partition("\n")[0]
    return name not in READ_COMMANDS


@dataclass
class Command:
    sender: str
    words: tuple
    name: str
    """That of the script, if it is one, such as `runs/commit`."""
    args: dict
    answer: object = None
    at_ms: int = 0
    """When it was carried out."""

    @cached_property
    def entries(self):
        """Those that a commit carried, as JSON."""
        record = from_json(self.words[6]) if self.name == "runs/commit" else {"entries": []}
        return [entry for _, entry in record["entries"]]

    @property
    def grants(self):
        """Whether it asked for a lease, and got it."""
        return self.name == "schedule/lease" and bool(self.answer)

    def __str__(self):
        known = self.args | self.args.get("state", {})
        shown = ("id", "version", "place", "queue", "state", "spent", "held")
        facts = [f"{key}={known[key]}" for key in shown if key in known]
        if self.name == "runs/commit":
            facts += [entry["kind"] for entry in self.entries]
            facts.append(f"#{digest(self.words[5:])[:6]} -> {self.answer}")
        elif self.name in ("tenants/reserve", "runs/submit", "runs/cancel"):
            facts.append(f"-> {self.answer}")
        elif self.name == "schedule/lease":
            facts.append("-> granted" if self.grants else "-> stale")
        return " ".join([self.name, *facts])


class Network:
    """A `Connection` that every process shares. The server is asked one thing at a time."""

    def __init__(self, connection, timeline, faults):
        self.carried = []
        self._connection, self._timeline, self._faults = connection, timeline, faults
        self._scripts = {script(name).sha: name for name in SCRIPTS}
        self._listeners = defaultdict(list)
        self.outages = Outages(connection, timeline, faults, self.carried)

    def bell(self, names, rings_for=lambda command: True):
        """An event that such commands set. It stands in for a read that would block."""
        bell = asyncio.Event()
        self.watch(names, lambda command: rings_for(command) and bell.set())
        return bell

    def watch(self, names, listener):
        """Call this straight after each such command, before anything else can happen."""
        for name in names:
            self._listeners[name].append(listener)

    async def pause(self, seconds):
        await asyncio.sleep(seconds)

    async def call(self, *words, durably=False):
        faults, outages, command = self._faults, self.outages, self._read(words)
        await self._travel()
        await faults.hazard("before", command)
        outages.may_begin()
        await outages.wait_out_stall()
        if here().time() < outages.down_until_s or faults.pick("request is lost"):
            await self._time_out()
        if faults.pick("request arrives after its time-out"):
            here().suffer(LATEST_ARRIVAL_S)
            self._timeline.outside.spawn(self._arrive_late(command))
            await self._time_out()

        reply = self._execute(command)
        if durably and not await outages.keeps_all_so_far():
            await self._time_out()
        await faults.hazard("after", command)
        if faults.pick("reply is lost"):
            await self._time_out()
        if faults.pick("reply is lost and the request resent"):
            await self._suffer(faults.seconds(0, 1))
            return await self.call(*words, durably=durably)
        return reply

    def call_durably(self, *words):
        return self.call(*words, durably=True)

    async def together(self, work, items):
        return [await work(item) for item in items]

    async def call_surely(self, *words):
        """Only an outage of the whole store holds it up."""
        await self.outages.wait_out_any()
        return self._execute(self._read(words))

    async def _arrive_late(self, command):
        await asyncio.sleep(self._faults.seconds(0, LATEST_ARRIVAL_S))
        if here().time() >= max(self.outages.down_until_s, self.outages.stalled_until_s):
            self._execute(command)

    def _read(self, words):
        if words[0] == "EVALSHA":
            return Command(here().name, words, self._scripts[words[1]], from_json(words[5]))
        return Command(here().name, words, words[0], {})

    async def _travel(self):
        if self._timeline.over:
            raise asyncio.CancelledError
        if seconds := self._faults.seconds(0, 0.02):
            await asyncio.sleep(seconds)

    async def _time_out(self):
        await self._suffer(self._faults.seconds(0, 3))
        raise StoreUnavailable("Redis did not answer.")

    async def _suffer(self, seconds):
        here().suffer(seconds)
        await asyncio.sleep(seconds)

    def _execute(self, command):
        if self._timeline.over:
            raise asyncio.CancelledError
        words = command.words
        if words[0] == "EVALSHA":  # Redis reads its clock when a script runs, not when it was sent
            words = (*words[:4], self._timeline.override(), *words[5:])
        try:
            reply = self._connection.ask(*words)
        except NoScriptError:  # what the server has cached must not change a seed's history
            self._connection.ask("SCRIPT", "LOAD", script(command.name).source)
            return self._execute(command)
        if command.args and len(reply) > 1:
            command.answer = _answer(command.name, reply[1])
        command.at_ms = self._timeline.now_ms()
        self.carried.append(command)
        self._timeline.note(command)
        for listener in self._listeners[command.name]:
            listener(command)
        return reply


def _answer(name, reply):
    """The part of a reply that says how it went. Lua gives a reply's fields in any order."""
    if name in ("runs/commit", "tenants/reserve", "permits/acquire"):
        return pairs(reply)["outcome"]
    return pairs(reply).get("refusal", "ok") if name == "runs/submit" else reply
