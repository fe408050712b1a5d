"""Why runs were taken over, and how long they stood still. The store's clock is this machine's."""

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


def _loser(takeover):
    """The process id in the name of the worker that lost the lease."""
    return int(takeover["worker"].split(":")[1])


def needless_losses(history, blows):
    """Takeovers and unknown effects that nothing explains, unless it is a stall of the store."""
    written_at, was_struck = 0, False
    for entry in history:
        at = entry["at_ms"] / 1000
        if entry["kind"] == "taken_over":
            meanwhile = [b for b in blows if b.at <= at and written_at <= b.over_at]
            if any(_may_cost_a_lease(blow, _loser(entry)) for blow in meanwhile):
                was_struck = True
            else:
                stalled = any(blow.fault.kind == "stalls" for blow in meanwhile)
                yield f"taken from a healthy worker, {'after a' if stalled else 'with no'} stall"
        elif entry["kind"] == "closed" and entry["status"] == "unknown":
            if not was_struck and "late" not in entry["tool"]:
                yield f"{entry['action_id']} became unknown on a healthy worker"
        elif entry["kind"] in ("submitted", "asked", "replied", "attempted"):
            written_at = at


def _may_cost_a_lease(blow, pid):
    """A store that dies may take with it the answer that granted the lease, or its release."""
    if blow.fault.role in ("store", "primary"):
        return blow.fault.kind != "stalls"
    return blow.pid == pid


def time_takeovers(histories, supervisor):
    killed_at = {b.pid: b.at for b in supervisor.blows if b.fault[1:3] == ("worker", "kill")}
    found = []
    for run_id, history in histories.items():
        for place, entry in enumerate(history):
            if entry["kind"] != "taken_over":
                continue
            began = killed_at.get(_loser(entry))
            step = next((later for later in history[place:] if _is_a_step(later)), None)
            # A worker that is killed later on may have lost this lease in a pause.
            if began and step and began < entry["at_ms"] / 1000:
                seconds = step["at_ms"] / 1000 - began
                end = began + min(seconds, PROMISED_S)
                was_up = all(up >= ROLES for at, up in supervisor.uptime if began <= at <= end)
                found.append(Takeover(seconds, run_id, was_up))
    return sorted(found)
