"""Holds the packets and the metrics against what the outside world saw."""

from collections import Counter, defaultdict

from roundsman.store.connection import finish
from tests.chaos.jobs import EFFECTS, TOOL_USD
from tests.support.processes import until

KINDS = LOST, REPEATED, OVERSPENT, MISCOUNTED = (
    "runs lost",
    "effects repeated",
    "caps exceeded",
    "miscounted endings",
)
HALF_A_MICRO = 5e-7


def audit(fleet, store, ports, world, jobs, histories):
    """The endings by reason, and a list of sentences for each kind of violation."""
    found = {kind: [] for kind in KINDS}
    began, landed = (_grouped(world.seen(what), "run_id") for what in ("began", "effect"))
    bills, packets, billed_by_tenant = _grouped(world.seen("billed"), "job"), {}, Counter()
    started = {history[0]["prompt"]: id for id, history in histories.items()}

    def look_at(job, root):
        """Return what the world billed for the job, with its children."""
        id = job.run_id if job is root else started.get(job.prompt)
        if id not in histories or (packet := fleet.client.run(id).packet()) is None:
            found[LOST].append(f"{id or job.key}: no ending")
            return 0
        packets[id] = packet
        billed_usd = len(began[id]) * TOOL_USD + sum(bill["usd"] for bill in bills[job.key])
        billed_usd += sum(look_at(child, root) for child in job.children)
        below = [packets.get(started.get(child.prompt)) for child in job.children]
        for kind, faults in (
            (REPEATED, repeats(packet, began[id], landed[id])),
            (OVERSPENT, overruns(job, packet, billed_usd)),
            (MISCOUNTED, untruths(job, packet, landed[id], histories[id], root)),
            (MISCOUNTED, misreports(packet, below) if below else ()),
        ):
            found[kind] += [f"{id}: {fault}" for fault in faults]
        return billed_usd

    for job in jobs:
        billed_by_tenant[job.tenant] += look_at(job, job)
    prompts = Counter(history[0]["prompt"] for history in histories.values())
    found[REPEATED] += [
        f"{started[p]}: a second run of one job" for p, n in prompts.items() if n > 1
    ]
    found[OVERSPENT] += _tenants_overruns(store, billed_by_tenant)
    found[MISCOUNTED] += [*_leftovers(store), *_miscounts(fleet, ports, packets.values())]
    return Counter(packet.reason for packet in packets.values()), found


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


def misreports(parent, children):
    truth = ["succeeded" if child and child.ok else "failed" for child in children]
    if (told := [action.status for action in parent.actions]) != truth:
        yield f"was told {told} of children that were {truth}"


def untruths(job, packet, landed, history, root):
    keys, statuses = {effect["key"] for effect in landed}, [a.status for a in packet.actions]
    if (endings := sum(entry["kind"] == "ended" for entry in history)) != 1:
        yield f"ended {endings} times"
    for action in () if job.children else packet.actions:
        has_landed, is_write = action.idempotency_key in keys, EFFECTS[action.tool] != "read"
        if action.status == "succeeded" and not has_landed:
            yield f"{action.id} succeeded, and never landed"
        if is_write and has_landed and action.status not in ("succeeded", "unknown"):
            yield f"{action.id} landed, and is {action.status}"
    true_reasons = {
        "end_turn": job.children or statuses == ["succeeded"] * len(job.calls),
        "effect_unknown": "unknown" in statuses,
        "budget_exhausted": "max_cost_usd" in root.limits or job.tenant == "thrifty",
        "max_rounds": packet.rounds == job.limits.get("max_rounds"),
    }
    if not true_reasons.get(packet.reason):
        yield f"ended as {packet.reason} with no cause: {packet.detail}"


def _tenants_overruns(store, billed_usd):
    months = finish(store.link.connection.call("SCARD", store.link.key("months")))
    for info in finish(store.tenants.all()):
        cap_usd, billed = info.monthly_usd, billed_usd[info.tenant]
        if cap_usd is not None and max(billed / months, info.spent_usd) > cap_usd + HALF_A_MICRO:
            yield f"{info.tenant} was billed {billed:.6f} under a cap of {cap_usd}"


def _leftovers(store):
    for info in finish(store.tenants.all()):
        if info.held_usd or info.running or info.queued:
            yield f"a tenant is left with {info}"


def _miscounts(fleet, ports, packets):
    until(lambda: fleet.metric("roundsman_reporter", *ports), "a dispatcher to report")
    reasons = Counter(packet.reason for packet in packets)
    for name, labels, expected in [
        *(("runs_ended_total", {"reason": reason}, n) for reason, n in reasons.items()),
        ("runs_ended_total", {}, len(packets)),
        ("handoffs_open", {}, sum(not packet.final for packet in packets)),
        ("rounds_total", {}, sum(packet.rounds for packet in packets)),
        ("spend_usd_total", {}, sum(p.spend.usd for p in packets if not p.parent_id)),
    ]:
        counted = fleet.metric(f"roundsman_{name}", *ports, **labels)
        if abs(counted - expected) > HALF_A_MICRO:
            yield f"{name}{labels or ''} is {counted:g}, and the packets say {expected:g}"


def _grouped(facts, field):
    groups = defaultdict(list)
    for fact in facts:
        groups[fact[field]].append(fact)
    return groups
