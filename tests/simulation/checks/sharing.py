"""The promises where runs share money, slots and a fate: in a tree, and under one tenant."""

from collections import Counter

from roundsman.store.keys import scope_of
from tests.simulation.agents import FAR, FAR_TOOLS
from tests.simulation.checks import check
from tests.simulation.checks.evidence import micros

# Trees


@check
def each_delegation_has_one_child_and_its_true_ending(after):
    children = {run.header.id: last for _, run, last in after.ended() if last.parent_id}
    for task, runs in Counter(child.prompt for child in children.values()).items():
        if runs > 1:
            yield f"{task} was started {runs} times"
    for _, run, last in after.ended():
        for action in (action for action in run.replayed.ledger.actions if action.delegated):
            child = children.pop(action.child_id, None)
            expected = {"end_turn": "succeeded", "user_cancel": "cancelled"}
            if action.status != (expected.get(child.reason, "failed") if child else "cancelled"):
                yield f"{action.child_id} is {child and child.reason}, and its call {action.status}"
            if child and (child.ended_at > last.ended_at or child.tenant != last.tenant):
                yield f"{child.run_id} outlived its parent, or had another tenant"
    if children:
        yield f"no call started {list(children)}"


@check
def a_stream_shows_every_event_below_it_once(after):
    def told(run, run_id):
        return [(event.type, event.data) for event in run.events if event.run_id == run_id]

    for job, run, _ in after.ended():
        for other, below, _ in after.ended():
            id = below.header.id
            if told(run, id) != (told(below, id) if job.includes(other.name) else []):
                yield f"the stream of {job.name} is wrong about {other.name}"


@check
def no_call_is_begun_in_a_cancelled_tree(after):
    """A call whose intent was stored before the cancel may still be made."""
    sent = [(command.name, command.args.get("id"), command.answer) for command in after.commands]
    for root in after.jobs:
        cancel = ("runs/cancel", after.people.run_ids.get(root.name), "asked")
        if root.messages or cancel not in sent:
            continue
        intents = Counter(
            f"{command.args['id']}-{entry['action_id']}"
            for command in after.commands[: sent.index(cancel)]
            for entry in command.entries
            if entry["kind"] == "attempted"
        )
        for visit in after.world.visits:
            if root.includes(visit.job) and visit.attempt > intents[visit.key]:
                yield f"{visit.key} was begun after {root.name} was cancelled"


# Remote tools


@check
def each_tool_runs_at_a_worker_of_its_queue(after):
    far = {tool.name for tool in FAR_TOOLS}
    tools = {o.item: o.tool for root in after.jobs for job in root.tree for o in job.orders}
    for visit in after.world.visits:
        if (tools[visit.item] in far) != (FAR in after.workers[visit.process].queues):
            yield f"{tools[visit.item]} ran at {visit.process.name}"


# Tenants


@check
def a_tenant_stays_under_its_caps(after):
    for tenant, caps in after.scenario.caps.items():
        fields = after.stored.tenants.get(scope_of(tenant), {})
        months = [int(total) for name, total in fields.items() if name.startswith("spent:")]
        spent = sum(r.header.spent_micros for r in after.stored.runs if r.header.tenant == tenant)
        if sum(months) != spent:
            yield f"{tenant} was charged {months}, and its runs spent {spent}"
        if "monthly_usd" in caps and max(months, default=0) > micros(caps["monthly_usd"]):
            yield f"{tenant} spent {months} under {caps}"
        if "max_running" in caps and after.most_running[tenant] > caps["max_running"]:
            yield f"{tenant} had {after.most_running[tenant]} running under {caps}"


@check
def whatever_was_held_or_counted_is_given_back(after):
    for what, total in after.stored.still_counted().items():
        yield f"{what} is {total}"
