"""How long the runs of a killed worker stood still. The store's clock is this machine's."""

from typing import NamedTuple

PROMISED_S = 10
STEPS = ("asked", "replied", "attempted", "reconciled", "ended")
ROLES = {"store", "dispatcher", "worker"}


class Takeover(NamedTuple):
    seconds: float
    run_id: str
    fleet_was_up: bool
    """The store, a dispatcher and another worker, until the next step or the promised time."""


def time_takeovers(histories, supervisor):
    killed_at = {b.pid: b.at for b in supervisor.blows if b.fault[:2] == ("worker", "kill")}
    found = []
    for run_id, history in histories.items():
        for place, entry in enumerate(history):
            if entry["kind"] != "taken_over":
                continue
            began = killed_at.get(int(entry["worker"].split(":")[-3]))
            step = next((later for later in history[place:] if later["kind"] in STEPS), None)
            # A worker that is killed later on may have lost this lease in a pause.
            if began and step and began < entry["at_ms"] / 1000:
                seconds = step["at_ms"] / 1000 - began
                end = began + min(seconds, PROMISED_S)
                was_up = all(up == ROLES for at, up in supervisor.uptime if began <= at <= end)
                found.append(Takeover(seconds, run_id, was_up))
    return sorted(found)
