"""The promises through a stall or a loss in the store, a late attempt, and a deploy."""

from tests.simulation.agents import NEW, NEW_TOOL
from tests.simulation.checks import check
from tests.simulation.faults import LEASE_S

LEASE_MS = LEASE_S * 1000

# The store


@check
def no_healthy_worker_loses_a_lease(after):
    """A stall of the store is no trouble of the worker's."""
    workers, leased_ms = {process.name: process for process in after.workers}, {}
    for command in after.commands:
        if command.name not in ("schedule/lease", "runs/commit") or command.answer in (
            None,
            [],
            "fenced",
        ):
            continue
        run_id = command.args["id"]
        for name in (e["worker"] for e in command.entries if e["kind"] == "taken_over"):
            since_ms = leased_ms.get((name, run_id), 0) - LEASE_MS
            if workers[name].was_healthy(since_ms, command.at_ms):
                yield f"{run_id} was taken from {name}"
        if command.grants:
            leased_ms.setdefault((command.sender, run_id), command.at_ms)


@check
def every_accepted_decision_is_kept(after):
    kept = {(run.header.id, e.by) for run in after.stored.runs for e in run.logged("resolved")}
    for decision in after.people.decisions:
        if decision.outcome == "accepted" and (decision.packet.run_id, decision.by) not in kept:
            yield f"{decision.by} was told that {decision.resolution} {decision.packet.id} was done"


# Late attempts


@check
def nothing_overtakes_an_attempt(after):
    writes = [visit for visit in after.world.visits if visit.effect != "read"]
    for place, visit in enumerate(writes):
        for later in writes[place + 1 :]:
            if later.job == visit.job and visit.acts_after(later.at_ms):
                yield f"{later.key} began before attempt {visit.attempt} of {visit.key} had acted"
    for job, run, _ in after.ended():
        for packet in (packet for packet in run.packets if packet.ok):
            at_ms = round(packet.ended_at.timestamp() * 1000)
            if any(v.job == job.name and v.at_ms < at_ms and v.acts_after(at_ms) for v in writes):
                yield f"{packet.id} told of success while a write was still to act"


@check
def no_running_attempt_is_settled_as_not_happened(after):
    for decision in after.people.decisions:
        if decision.outcome == "accepted" and decision.details.get("happened") is False:
            key, at_ms = decision.action.idempotency_key, decision.at_ms
            if any(
                v.key == key and v.at_ms < at_ms and v.acts_after(at_ms) for v in after.world.visits
            ):
                yield f"{key} acted after it was settled as not having happened"


# Deploys


@check
def no_tool_is_unknown_while_a_worker_has_it(after):
    offered_ms = {}
    for command in after.commands:
        if command.name == "fleet/heartbeat":
            offered_ms.setdefault(command.sender, command.at_ms)
    have_it = [
        process
        for process, registry in after.workers.items()
        if process.name in offered_ms and registry is NEW.home
    ]
    for run in after.stored.runs:
        for at_ms, entry in run.timed_entries:
            if entry.kind != "judged" or entry.verdict != "deny" or "too much" in entry.why:
                continue
            action = run.replayed.ledger.by_id[entry.action_id]
            for worker in have_it if action.tool == NEW_TOOL else ():
                asked_ms = after.provider.first_proposed_ms[action.arguments["item"]]
                was_there = offered_ms[worker.name] < asked_ms
                if was_there and worker.was_healthy(asked_ms - LEASE_MS, at_ms):
                    yield f"{action.idempotency_key} was denied, though {worker.name} has its tool"


@check
def what_is_paid_is_what_was_shown(after):
    for visit in after.world.visits:
        shown = {
            decision.action.arguments.get("fee")
            for decision in after.people.decisions
            if decision.resolution == "approve"
            and decision.outcome != "refused"
            and decision.action.idempotency_key == visit.key
        }
        if shown and visit.fee not in shown:
            yield f"{visit.key} paid a fee of {visit.fee}, and {shown} was approved"
