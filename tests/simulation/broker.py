"""A broker that loses, doubles and reorders messages."""

import asyncio
from collections import defaultdict, deque


class Broker:
    def __init__(self, timeline, faults):
        self._waiting = defaultdict(deque)
        self._timeline, self._faults = timeline, faults
        self._consumers = []

    def bell(self):
        """An event that each arrival sets."""
        self._consumers.append(asyncio.Event())
        return self._consumers[-1]

    def take(self, queues):
        return next((self._waiting[q].popleft() for q in queues if self._waiting[q]), None)

    def send(self, message):
        match self._faults.pick("message is lost", "message is doubled", "message is overtaken"):
            case "message is doubled":
                self._deliver(message, within_s=0.01)
                self._deliver(message, within_s=self._faults.dice.choice((0.01, 30)))
            case "message is overtaken":
                self._deliver(message, within_s=15)
            case None:
                self._deliver(message, within_s=0.01)

    def _deliver(self, message, within_s):
        self._timeline.outside.call_later(self._faults.seconds(0, within_s), self._arrive, message)

    def _arrive(self, message):
        self._waiting[message.queue].append(message)
        for bell in self._faults.dice.sample(self._consumers, len(self._consumers)):
            bell.set()
