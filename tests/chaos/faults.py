"""What is done to the processes, and the supervisor that brings them back."""

import signal
import time
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple


class Fault(NamedTuple):
    role: str
    harm: str
    seconds: tuple[float, float]
    """The least and the most for which it lasts, apart from the time to start again."""


PAST_THE_LEASE = (7, 9)
WARM_UP_S = 2
"""A process that is struck as soon as it is back has no work to lose."""
SHARES = {
    Fault("worker", "kill", (0, 0.5)): 10,
    Fault("store", "kill", (0, 1.5)): 4,
    Fault("dispatcher", "kill", (0, 2)): 5,
    Fault("worker", "drain", (0, 0)): 3,
    Fault("worker", "long pause", PAST_THE_LEASE): 6,
    Fault("worker", "pause", (0.5, 4)): 10,
    Fault("dispatcher", "pause", (0.5, 8)): 6,
    Fault("dispatcher", "drain", (0, 0)): 2,
    Fault("store", "pause", (0.5, 2)): 3,
    Fault("store", "long pause", PAST_THE_LEASE): 1,
}


def plan_faults(count, random):
    """Dealt from a deck that begins with one of each, so that a small plan is varied too."""
    layers = zip_longest(*([fault] * share for fault, share in SHARES.items()))
    deck = [fault for layer in layers for fault in layer if fault]
    plan = [deck[place % len(deck)] for place in range(count)]
    random.shuffle(plan)
    return plan


@dataclass
class Member:
    role: str
    process: object
    queue: str | None = None
    state: str = "starting"
    """Or "up", "paused" or "down"."""
    back_at: float = 0
    up_since: float = 0
    port: int | None = None


class Blow(NamedTuple):
    at: float
    fault: Fault
    pid: int


class Supervisor:
    def __init__(self, members):
        self.members = members
        self.blows = []
        self.crashes = []
        """The logs of processes that were up, and then ended with no help."""
        self.uptime = []
        """Each time that it looked, and the roles and queues that had a process up."""

    def up(self, role):
        return [m for m in self.members if (m.role, m.state) == (role, "up")]

    def targets(self, role):
        return [m for m in self.up(role) if time.monotonic() - m.up_since >= WARM_UP_S]

    @property
    def all_up(self):
        return all(member.state == "up" for member in self.members)

    def strike(self, fault, random):
        member = random.choice(self.targets(fault.role))
        self.blows.append(Blow(time.time(), fault, member.process.popen.pid))
        number = {"kill": signal.SIGKILL, "drain": signal.SIGTERM}.get(fault.harm, signal.SIGSTOP)
        member.process.signal(number)
        member.state = "paused" if number == signal.SIGSTOP else "down"
        member.back_at = time.monotonic() + random.uniform(*fault.seconds)
        self._note_uptime()

    def tend(self):
        for member in self.members:
            self._tend(member)
        self._note_uptime()

    def _note_uptime(self):
        self.uptime.append(
            (time.time(), {m.queue or m.role for m in self.members if m.state == "up"})
        )

    def _tend(self, member):
        process = member.process
        if time.monotonic() < member.back_at:
            return
        if member.state != "up":
            member.up_since = time.monotonic()
        if member.state == "paused":
            process.signal(signal.SIGCONT)
            member.state = "up"
        elif not process.alive:
            if member.state == "up":
                self.crashes.append(process.log_path)
            process.start()
            member.state = "starting"
        if member.state == "starting" and member.role == "store":
            member.state = "up"
        elif member.state == "starting" and (ready := process.logged(f"{member.role} ready")):
            member.state, member.port = "up", ready[0].get("port")
