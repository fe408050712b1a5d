"""What goes wrong, and how often."""

import random
from collections import Counter
from functools import cache

from tests.simulation.timeline import here

LEASE_S = 20
STORM_S = 120
"""Faults stop after this long, so that a run which never ends has no excuse."""

# The chance of each fault, each time that it could strike.
CHANCES = {
    "worker crashes": 0.008,
    "worker pauses briefly": 0.005,
    "worker pauses past its lease": 0.008,
    "worker drains": 0.004,
    "dispatcher crashes": 0.01,
    "dispatcher pauses briefly": 0.01,
    "dispatcher pauses past its lease": 0.004,
    "client pauses briefly": 0.05,
    "store goes down": 0.003,
    "store stalls": 0.003,
    "store loses unsynced writes": 0.005,
    "request is lost": 0.01,
    "request arrives after its time-out": 0.01,
    "reply is lost": 0.02,
    "reply is lost and the request resent": 0.03,
    "message is lost": 0.08,
    "message is doubled": 0.15,
    "message is overtaken": 0.1,
    "model is rate limited": 0.08,
    "model goes down": 0.03,
    "model refuses the key": 0.03,
    "model breaks its stream": 0.08,
    "model fails after counting": 0.03,
    "model reports no usage": 0.08,
    "model is slow": 0.05,
    "model uses its whole cap": 0.15,
    "tool refuses": 0.06,
    "tool is busy": 0.15,
    "tool raises before its effect": 0.06,
    "tool raises after its effect": 0.08,
    "tool hangs before its effect": 0.04,
    "tool hangs after its effect": 0.06,
    "tool lands after its time-out": 0.12,
    "reconcile cannot tell": 0.2,
    "reconcile raises": 0.3,
}
TOOL_DANGER = 8
"""A process spends little of its life inside a tool, which is where a fault hurts most."""


class Calm:
    """Nothing takes time, and nothing goes wrong but the faults named, which always do."""

    def __init__(self, *always):
        self.dice = random.Random(0)
        self._always = always

    def pick(self, *faults):
        """The one of these that strikes now, if any."""
        return next((fault for fault in faults if fault in self._always), None)

    def seconds(self, least, most):
        return least

    async def hazard(self, side, command=None):
        """A point at which the running process may fail: beside a store command, or an effect."""


class Storm:
    """Each seed has its own mix. Leaving some faults out lets runs get far enough for the rest."""

    def __init__(self, dice):
        self.dice = dice
        self.struck = Counter()
        self._chances = {
            fault: chance * dice.choice((0, 0, 1, 1, 2)) for fault, chance in CHANCES.items()
        }

    def stop(self):
        self._chances = {}

    def pick(self, *faults, danger=1):
        for fault in faults:
            chance = self._chances.get(fault)
            if chance and self.dice.random() < chance * danger and here().time() < STORM_S:
                self.struck[fault] += 1
                here().timeline.note(f"FAULT {fault}")
                return fault
        return None

    def seconds(self, least, most):
        return self.dice.uniform(least, most)

    async def hazard(self, side, command=None):
        process = here()
        fault = self.pick(*_hazards(process.role), danger=1 if command else TOOL_DANGER)
        match fault and fault.partition(" ")[2]:
            case "crashes":
                await process.crash()
            case "pauses briefly":
                await process.pause(self.seconds(0.1, LEASE_S / 2))
            case "pauses past its lease":
                await process.pause(self.seconds(LEASE_S, LEASE_S * 2))
            case "drains":
                process.on_sigterm()


@cache
def _hazards(role):
    return [fault for fault in CHANCES if fault.startswith(f"{role} ")]
