"""Holds the packets and the metrics against what the outside world saw."""

from collections import Counter, defaultdict

from tests.chaos.jobs import EFFECTS, TOOL_USD
from tests.support.processes import until

KINDS = LOST, REPEATED, OVERSPENT, MISCOUNTED = (
    "runs lost",
    "effects repeated",
    "caps exceeded",
    "miscounted endings",
)
HALF_A_MICRO = 5e-7


def audit(fleet, ports, world, jobs, histories):
    """The endings by reason, and a list of sentences for each kind of violation."""
    stored = {run.id for run in fleet.client.runs(limit=10**9)}
    found = {kind: [] for kind in KINDS}
    found[REPEATED] += [f"{id}: a second run of one job" for id in stored - histories.keys()]
    began, landed = (_grouped(world.seen(what), "run_id") for what in ("began", "effect"))
    bills, packets = _grouped(world.seen("billed"), "job"), []
    for job in jobs:
        id = job.run_id
        if id not in stored or (packet := fleet.client.run(id).packet()) is None:
            found[LOST].append(f"{id or job.key}: no ending")
            continue
        packets.append(packet)
        billed_usd = len(began[id]) * TOOL_USD + sum(bill["usd"] for bill in bills[job.key])
        for kind, faults in (
            (REPEATED, repeats(packet, began[id], landed[id])),
            (OVERSPENT, overruns(job, packet, billed_usd)),
            (MISCOUNTED, untruths(job, packet, landed[id], histories[id])),
        ):
            found[kind] += [f"{id}: {fault}" for fault in faults]
    found[MISCOUNTED] += _miscounts(fleet, ports, packets)
    return Counter(packet.reason for packet in packets), found


def repeats(packet, began, landed):
    actions = {action.idempotency_key: action for action in packet.actions}
    for step, calls in _grouped(began, "step").items():
        keys, attempts = {c["key"] for c in calls}, [c["attempt"] for c in calls]
        action = actions.get(calls[0]["key"])
        if len(keys) > 1:
            yield f"step {step} ran under {len(keys)} keys"
        elif not action or len(set(attempts)) < len(attempts) or max(attempts) > action.attempts:
            yield f"step {step} ran with no intent of its own"
        elif isinstance(action.result, int) and max(attempts) > action.result:
            yield f"step {step} ran again after its result was stored"
        elif EFFECTS[action.tool] == "unsafe" and sum(e["step"] == step for e in landed) > 1:
            yield f"step {step} is unsafe, and landed more than once"


def overruns(job, packet, billed_usd):
    limits = packet.limits.changed(job.limits)
    if packet.spend.usd > limits.max_cost_usd + HALF_A_MICRO:
        yield f"spent {packet.spend.usd} under a cap of {limits.max_cost_usd}"
    if billed_usd > packet.spend.usd + HALF_A_MICRO:
        yield f"was billed {billed_usd:.6f}, and counted only {packet.spend.usd}"
    if packet.rounds > limits.max_rounds:
        yield f"took {packet.rounds} of {limits.max_rounds} rounds"


def untruths(job, packet, landed, history):
    keys, statuses = {effect["key"] for effect in landed}, [a.status for a in packet.actions]
    if (endings := sum(entry["kind"] == "ended" for entry in history)) != 1:
        yield f"ended {endings} times"
    for action in packet.actions:
        has_landed, is_write = action.idempotency_key in keys, EFFECTS[action.tool] != "read"
        if action.status == "succeeded" and not has_landed:
            yield f"{action.id} succeeded, and never landed"
        if is_write and has_landed and action.status not in ("succeeded", "unknown"):
            yield f"{action.id} landed, and is {action.status}"
    true_reasons = {
        "end_turn": statuses == ["succeeded"] * len(job.calls),
        "effect_unknown": "unknown" in statuses,
        "budget_exhausted": "max_cost_usd" in job.limits,
        "max_rounds": packet.rounds == job.limits.get("max_rounds"),
    }
    if not true_reasons.get(packet.reason):
        yield f"ended as {packet.reason} with no cause: {packet.detail}"


def _miscounts(fleet, ports, packets):
    until(lambda: fleet.metric("roundsman_reporter", *ports), "a dispatcher to report")
    reasons = Counter(packet.reason for packet in packets)
    for name, labels, expected in [
        *(("runs_ended_total", {"reason": reason}, n) for reason, n in reasons.items()),
        ("runs_ended_total", {}, len(packets)),
        ("handoffs_open", {}, sum(not packet.final for packet in packets)),
        ("rounds_total", {}, sum(packet.rounds for packet in packets)),
        ("spend_usd_total", {}, sum(packet.spend.usd for packet in packets)),
    ]:
        counted = fleet.metric(f"roundsman_{name}", *ports, **labels)
        if abs(counted - expected) > HALF_A_MICRO:
            yield f"{name}{labels or ''} is {counted:g}, and the packets say {expected:g}"


def _grouped(facts, field):
    groups = defaultdict(list)
    for fact in facts:
        groups[fact[field]].append(fact)
    return groups
