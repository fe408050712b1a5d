"""Holds the packets and the metrics against what the outside world saw."""

import re
import time
from collections import Counter, defaultdict

from tests.chaos.jobs import EFFECTS, NEW_TOOL, RECEIPT, REVIEWED, TOOL_USD
from tests.chaos.schedules import TICKER
from tests.chaos.takeovers import needless_losses
from tests.support.processes import until

VIOLATIONS = LOST, REPEATED, OVERTAKEN, UNAPPROVED, DENIED, OVERSPENT, UNTRUE, LEAKED, NEEDLESS = (
    "runs lost",
    "effects repeated",
    "effects overtaken",
    "calls not run as approved",
    "runs wrongly denied",
    "caps exceeded",
    "false or miscounted endings",
    "secrets leaked",
    "losses to a mere stall",
)
HALF_A_MICRO = 5e-7
HEARTBEAT_S = 2
"""A worker that has just come back may take this long to tell the store."""


def audit(fleet, supervisor, outside, jobs, histories, tenants):
    """A list of sentences for each kind of violation. Leaks are searched for elsewhere."""
    found = {kind: [] for kind in VIOLATIONS}
    packets, billed_by_tenant = {}, Counter()
    started = {history[0]["prompt"]: id for id, history in histories.items()}

    def look_at(job, root):
        """Return what the world billed for the job, with its children."""
        id = job.run_id if job is root else started.get(job.prompt)
        if id not in histories or (packet := fleet.client.run(id).packet()) is None:
            found[LOST].append(f"{job.key} ({id}): {'no ending' if id in histories else 'gone'}")
            return 0
        packets[id], history = packet, histories[id]
        began, landed, bills, approvals, resumes = (
            outside.seen(what, job.key)
            for what in ("began", "effect", "billed", "approved", "resumed")
        )
        billed_usd = len(began) * TOOL_USD + sum(bill["usd"] for bill in bills)
        billed_usd += sum(look_at(child, root) for child in job.children)
        below = [packets.get(started.get(child.prompt)) for child in job.children]
        for kind, faults in (
            (LOST, () if packet.final else [f"its {packet.reason} could not be resolved"]),
            (REPEATED, repeats(packet, began, landed)),
            (OVERTAKEN, overtakings(landed)),
            (UNAPPROVED, departures(began, approvals)),
            (DENIED, wrong_denials(history, supervisor.uptime)),
            (OVERSPENT, overruns(job, packet, billed_usd, resumes)),
            (UNTRUE, untruths(job, packet, landed, history, root)),
            (UNTRUE, misreports(packet, below) if below else ()),
            (NEEDLESS, needless_losses(history, supervisor.blows)),
        ):
            found[kind] += [f"{job.key} ({id}): {fault}" for fault in faults]
        return billed_usd

    for job in jobs:
        billed_by_tenant[job.tenant] += look_at(job, job)
    prompts = Counter(history[0]["prompt"] for history in histories.values())
    found[REPEATED] += [
        f"{started[p]}: a second run of one job" for p, n in prompts.items() if n > 1
    ]
    found[OVERSPENT] += _tenants_overruns(tenants, billed_by_tenant, histories)
    ports = [dispatcher.port for dispatcher in supervisor.up("dispatcher")]
    found[UNTRUE] += [*_leftovers(tenants), *_miscounts(fleet, ports, packets.values(), histories)]
    return found


def endings_in(histories):
    return Counter(e["reason"] for history in histories for e in history if e["kind"] == "ended")


def repeats(packet, began, landed):
    actions = {action.idempotency_key: action for action in packet.actions}
    for key, calls in _grouped(began, "key").items():
        step, attempts = calls[0]["step"], [call["attempt"] for call in calls]
        action = actions.get(key)
        stored = action and re.match(rf"{RECEIPT} (\d+)", str(action.result))
        if not action or len(set(attempts)) < len(attempts) or max(attempts) > action.attempts:
            yield f"step {step} ({calls[0]['tool']}) ran with no intent of its own"
        elif stored and max(attempts) > int(stored[1]):
            yield f"step {step} ran again after its result was stored"
    for step, effects in _grouped(_writes(landed), "step").items():
        if EFFECTS[effects[0]["tool"]] == "unsafe" and len(effects) > 1:
            yield f"step {step} is unsafe, and landed more than once"
        elif len(keys := {effect["key"] for effect in effects}) > 1:
            yield f"step {step} landed under {len(keys)} keys"


def overtakings(landed):
    latest = 0
    for effect in _writes(landed):
        if effect["step"] < latest:
            yield f"step {effect['step']} ({effect['tool']}) landed after step {latest}"
        latest = max(latest, effect["step"])


def departures(began, approvals):
    for call in (call for call in began if call["tool"] in REVIEWED):
        amounts = {a["usd"] for a in approvals if a["key"] == call["key"] and a["at"] <= call["at"]}
        if call["usd"] not in amounts:
            yield f"{call['tool']} ran with {call['usd']}, and {sorted(amounts)} was approved"


def wrong_denials(history, uptime):
    """There is no policy, so a call may be denied only while no worker that has its tool is up."""
    for entry in history:
        if entry["kind"] == "closed" and entry["status"] == "denied":
            end = entry["at_ms"] / 1000
            was_up = all("new" in up for at, up in uptime if end - HEARTBEAT_S <= at <= end)
            if was_up or entry["tool"] != NEW_TOOL:
                yield f"{entry['tool']} was denied, though a worker that has it was up"


def overruns(job, packet, billed_usd, resumes=()):
    limits = packet.limits.changed(job.limits)
    if packet.spend.usd > limits.max_cost_usd + HALF_A_MICRO:
        yield f"spent {packet.spend.usd} under a cap of {limits.max_cost_usd}"
    if billed_usd > packet.spend.usd + HALF_A_MICRO:
        yield f"was billed {billed_usd:.6f}, and counted only {packet.spend.usd}"
    for seen in [*resumes, {"rounds": packet.rounds, "limits": {}}]:
        if seen["rounds"] > limits.max_rounds:
            yield f"took {seen['rounds']} of {limits.max_rounds} rounds"
        limits = limits.changed(seen["limits"])


def misreports(parent, children):
    truth = ["succeeded" if child and child.ok else "failed" for child in children]
    if (told := [action.status for action in parent.actions]) != truth:
        yield f"was told {told} of children that were {truth}"


def untruths(job, packet, landed, history, root):
    keys = {effect["key"] for effect in landed}
    for action in () if job.children else packet.actions:
        has_landed, is_write = action.idempotency_key in keys, EFFECTS[action.tool] != "read"
        if action.status == "succeeded" and not has_landed:
            yield f"{action.id} succeeded, and never landed"
        if is_write and has_landed and action.status not in ("succeeded", "unknown"):
            yield f"{action.id} landed, and is {action.status}"

    endings = [entry for entry in history if entry["kind"] == "ended"]
    if len(endings) != (expected := 1 + sum(entry["kind"] == "resumed" for entry in history)):
        yield f"ended {len(endings)} times, and not {expected}"
    statuses = {entry["status"] for entry in history if entry["kind"] == "closed"}
    true_reasons = {
        "end_turn": job.children or {e["step"] for e in landed} == set(range(len(job.calls))),
        "effect_unknown": "unknown" in statuses,
        "policy_denied": "denied" in statuses,
        "review_required": any(name in REVIEWED for name, _ in job.calls),
        "budget_exhausted": "max_cost_usd" in root.limits or job.tenant == "thrifty" or root.batch,
        "max_rounds": packet.rounds >= job.limits.get("max_rounds", packet.limits.max_rounds),
    }
    for ending in endings:
        if not true_reasons.get(ending["reason"]):
            yield f"ended as {ending['reason']} with no cause: {ending['detail']}"


def _tenants_overruns(tenants, billed_usd, histories):
    times = (entry["at_ms"] / 1000 for history in histories.values() for entry in history)
    months = len({time.gmtime(at)[:2] for at in times})
    for info in tenants:
        cap_usd, billed = info["monthly_usd"], billed_usd[info["tenant"]]
        if cap_usd is not None and max(billed / months, info["spent_usd"]) > cap_usd + HALF_A_MICRO:
            yield f"{info['tenant']} was billed {billed:.6f} under a cap of {cap_usd}"


def _leftovers(tenants):
    for info in tenants:
        if info["held_usd"] or info["running"] or info["queued"]:
            yield f"a tenant is left with {info}"


def _miscounts(fleet, ports, packets, histories):
    until(lambda: fleet.metric("roundsman_reporter", *ports), "a dispatcher to report")
    reasons = endings_in(histories.values())
    for name, labels, expected in [
        *(("runs_ended_total", {"reason": reason}, n) for reason, n in reasons.items()),
        ("runs_ended_total", {}, reasons.total()),
        ("handoffs_open", {}, sum(not packet.final for packet in packets)),
        ("rounds_total", {}, sum(packet.rounds for packet in packets)),
        ("spend_usd_total", {}, sum(p.spend.usd for p in packets if not p.parent_id)),
    ]:
        counted = fleet.metric(f"roundsman_{name}", *ports, **labels)
        counted -= fleet.metric(f"roundsman_{name}", *ports, **labels, agent=TICKER)
        if abs(counted - expected) > HALF_A_MICRO:
            yield f"{name}{labels or ''} is {counted:g}, and the packets say {expected:g}"


def _writes(landed):
    return [effect for effect in landed if EFFECTS[effect["tool"]] != "read"]


def _grouped(facts, field):
    groups = defaultdict(list)
    for fact in facts:
        groups[fact[field]].append(fact)
    return groups
