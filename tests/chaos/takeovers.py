"""How long the runs of a killed worker stood still. The store's clock is this machine's."""

from typing import NamedTuple

from tests.chaos.jobs import FAR

PROMISED_S = 10
STEPS = ("asked", "replied", "attempted", "reconciled", "delegated", "rejoined", "ended")
ROLES = {"store", "dispatcher", "default", FAR}


class Takeover(NamedTuple):
    seconds: float
    run_id: str
    fleet_was_up: bool
    """The store, a dispatcher and a worker of each queue, until the next step or the limit."""


def _is_a_step(entry):
    """Setting out for another queue, or settling down to wait for children, is one too."""
    return entry["kind"] in STEPS or entry.get("target") == "waiting"


def time_takeovers(histories, supervisor):
    killed_at = {b.pid: b.at for b in supervisor.blows if b.fault[:2] == ("worker", "kill")}
    found = []
    for run_id, history in histories.items():
        for place, entry in enumerate(history):
            if entry["kind"] != "taken_over":
                continue
            began = killed_at.get(int(entry["worker"].split(":")[-3]))
            step = next((later for later in history[place:] if _is_a_step(later)), None)
            # A worker that is killed later on may have lost this lease in a pause.
            if began and step and began < entry["at_ms"] / 1000:
                seconds = step["at_ms"] / 1000 - began
                end = began + min(seconds, PROMISED_S)
                was_up = all(up == ROLES for at, up in supervisor.uptime if began <= at <= end)
                found.append(Takeover(seconds, run_id, was_up))
    return sorted(found)
