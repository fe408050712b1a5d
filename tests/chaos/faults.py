"""What is done to the processes, and the supervisor that brings them back."""

import math
import signal
import time
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

KINDS = {
    "processes": "workers and dispatchers are killed, paused and drained, and Redis is killed",
    "stalls": "Redis is frozen, also for longer than a lease",
    "failovers": "under Sentinel, the primary is killed, frozen or replaced by force",
    "deploys": "two versions of the app run side by side, and workers change between them",
    "timeouts": "sync writes outlive their time-out, and land late",
    "hosted": "the three adapters call a provider that bills and fails, and tools blab a secret",
}
"""The last two are faults of single calls, so they are in the jobs and not in the plan."""


class Fault(NamedTuple):
    kind: str
    role: str
    harm: str
    seconds: tuple[float, float] = (0, 0)
    """The least and the most for which it lasts, apart from the time to start again."""


PAST_THE_LEASE = (7, 9)
PAST_DOWN_AFTER = (4, 6)
WARM_UP_S = 2
"""A process that is struck as soon as it is back has no work to lose."""
SHARES = {
    Fault("processes", "worker", "kill", (0, 0.5)): 8,
    Fault("processes", "store", "kill", (0, 1.5)): 3,
    Fault("processes", "dispatcher", "kill", (0, 2)): 4,
    Fault("processes", "worker", "drain"): 1,
    Fault("processes", "worker", "long pause", PAST_THE_LEASE): 6,
    Fault("processes", "worker", "pause", (0.5, 4)): 10,
    Fault("processes", "dispatcher", "pause", (0.5, 8)): 6,
    Fault("processes", "dispatcher", "drain"): 1,
    Fault("stalls", "store", "long pause", PAST_THE_LEASE): 2,
    Fault("stalls", "store", "pause", (0.5, 5)): 2,
    Fault("deploys", "worker", "deploy"): 4,
    Fault("failovers", "primary", "freeze", PAST_DOWN_AFTER): 2,
    Fault("failovers", "primary", "force"): 2,
    Fault("failovers", "primary", "kill", PAST_DOWN_AFTER): 2,
}
SIGNALS = {
    **dict.fromkeys(["pause", "long pause", "freeze"], signal.SIGSTOP),
    **dict.fromkeys(["drain", "deploy"], signal.SIGTERM),
    "kill": signal.SIGKILL,
}


def plan_faults(count, random, kinds):
    """Dealt from a deck that begins with one of each, so that a small plan is varied too.

    Under Sentinel the store has only failovers, since any other blow to it would become one.
    """
    absent = "store" if "failovers" in kinds else "primary"
    chosen = {f: share for f, share in SHARES.items() if f.kind in kinds and f.role != absent}
    layers = zip_longest(*([fault] * share for fault, share in chosen.items()))
    deck = [fault for layer in layers for fault in layer if fault]
    dealt = [deck[place % len(deck)] for place in range(count if deck else 0)]
    # The store is slow to recover, so its faults are spaced evenly among the others.
    places = []
    for to_store in (True, False):
        faults = [fault for fault in dealt if (fault.role in ("store", "primary")) == to_store]
        random.shuffle(faults)
        places += [((n + 0.5) / len(faults), fault) for n, fault in enumerate(faults)]
    return [fault for _, fault in sorted(places)]


@dataclass
class Blow:
    at: float
    fault: Fault
    pid: int
    over_at: float = math.inf
    """When the process, or its successor, was up again."""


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
    blow: Blow | None = None

    @property
    def version(self):
        return self.process.env["APP_VERSION"] if self.queue == "default" else None

    def suffer(self, harm):
        """False if it cannot be done just now."""
        self.process.signal(SIGNALS[harm])
        self.state = "paused" if SIGNALS[harm] == signal.SIGSTOP else "down"
        if harm == "deploy":
            self.process.env["APP_VERSION"] = "new" if self.version == "old" else "old"
        return True

    def is_ready(self):
        if self.role == "store":
            return True
        if ready := self.process.logged(f"{self.role} ready"):
            self.port = ready[0].get("port")
        return bool(ready)


class Primary(Member):
    """Whichever server the Sentinels name. It is up once all three servers are in step."""

    def __init__(self, sentinels):
        super().__init__("primary", sentinels.primary)
        self._sentinels = sentinels

    def suffer(self, harm):
        self.process = self._sentinels.primary
        if not self._sentinels.are_settled():
            return False
        if harm != "force":
            return super().suffer(harm)
        if is_forced := self._sentinels.force_failover():
            self.state = "starting"
        return is_forced

    def is_ready(self):
        return self._sentinels.are_settled()


class Supervisor:
    def __init__(self, members):
        self.members = members
        self.blows = []
        self.crashes = []
        """The logs of processes that were up, and then ended with no help."""
        self.uptime = []
        """Each time that it looked, and the roles, queues and versions that had a process up."""

    def up(self, role):
        return [m for m in self.members if (m.role, m.state) == (role, "up")]

    @property
    def all_up(self):
        return all(member.state == "up" for member in self.members)

    def strike(self, fault, random):
        """False if the fault has no target just now."""
        targets = [m for m in self.up(fault.role) if time.monotonic() - m.up_since >= WARM_UP_S]
        if fault.harm == "deploy":  # it never takes a version's last worker
            versions = [member.version for member in self.members]
            targets = [m for m in targets if m.version and versions.count(m.version) > 1]
        at = time.time()
        if not targets or not (member := random.choice(targets)).suffer(fault.harm):
            return False
        member.blow = Blow(at, fault, member.process.popen.pid)
        member.back_at = time.monotonic() + random.uniform(*fault.seconds)
        self.blows.append(member.blow)
        self._note_uptime()
        return True

    def tend(self):
        for member in self.members:
            if time.monotonic() >= member.back_at:
                self._tend(member)
        self._note_uptime()

    def _note_uptime(self):
        up = [member for member in self.members if member.state == "up"]
        roles = {m.queue or ("store" if m.role == "primary" else m.role) for m in up}
        self.uptime.append((time.time(), roles | {m.version for m in up if m.version}))

    def _tend(self, member):
        process = member.process
        if member.state == "paused":
            process.signal(signal.SIGCONT)
            member.state = "starting"
        elif not process.alive:
            if member.state == "up":
                self.crashes.append(process.log_path)
            process.start()
            member.state = "starting"
        if member.state == "starting" and member.is_ready():
            member.state, member.up_since = "up", time.monotonic()
            if member.blow:
                member.blow.over_at, member.blow = time.time(), None
