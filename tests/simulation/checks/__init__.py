"""The promises, held against the outside record. Each check yields the ways in which it fails."""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property

from roundsman import Packet
from tests.simulation.agents import FORBIDDEN_USD, NEEDS_APPROVAL_USD, clerk
from tests.simulation.checks.evidence import Stored, micros
from tests.simulation.people import People
from tests.simulation.provider import Provider
from tests.simulation.scenario import Scenario
from tests.simulation.world import SECRET, World

CHECKS = []


def check(function):
    CHECKS.append(function)
    return function


@dataclass(frozen=True)
class Aftermath:
    scenario: Scenario
    world: World
    provider: Provider
    people: People
    commands: list
    lost_commands: list
    stored: Stored
    most_running: Counter
    overslept: set[str]
    workers: dict

    @property
    def jobs(self):
        return self.scenario.jobs

    def root_of(self, job):
        return next(root for root in self.jobs if root.includes(job.name))

    def billed_micros(self, job):
        return sum(self.world.billed_micros[each.name] for each in job.tree)

    def ended(self):
        """Each job whose run has ended, with that run and its last packet."""
        for run in self.stored.runs:
            if run.header.at_rest and run.packets:
                yield self._jobs_by_name[run.replayed.job.prompt], run, run.packets[-1]

    @cached_property
    def _jobs_by_name(self):
        return {job.name: job for root in self.jobs for job in root.tree}

    def violations(self):
        return [(check.__name__, detail) for check in CHECKS for detail in check(self)]


# No lost run


@check
def every_job_has_one_run_and_it_ends(after):
    ended = sorted((job.name, run.header.id) for job, run, _ in after.ended())
    roots = [(name, id) for name, id in ended if "/" not in name]
    accepted = [(job.name, after.people.run_ids.get(job.name)) for job in after.jobs]
    if roots != accepted or len(after.stored.runs) != len(ended):
        yield f"accepted {accepted}, stored {len(after.stored.runs)}, ended {ended}"


@check
def nothing_is_left_scheduled(after):
    for name, members in after.stored.scheduled.items():
        if members:
            yield f"{name} holds {members}"


@check
def every_message_is_heard_once_and_in_order(after):
    for job, run, last in after.ended():
        if (heard := [entry.text for entry in run.logged("heard")]) != list(job.messages):
            yield f"{job.name} was sent {list(job.messages)}, and heard {heard}"
        asked = (m for m in after.provider.heard if m[0].text == job.name)
        texts = {getattr(message, "text", "") for request in asked for message in request}
        # Messages that wait together are one prompt to a framework.
        told = {part for text in texts for part in text.split("\n\n")}
        if last.ok and not job.messages.keys() <= told:
            yield f"{job.name} succeeded, and its model never saw a message"


@check
def versions_have_no_gaps(after):
    for run in after.stored.runs:
        if run.versions != list(range(1, run.header.version + 1)):
            yield f"{run.header.id} is at {run.header.version}, and its log has {run.versions}"


@check
def only_the_lease_holder_writes(after):
    holders, made = {}, set()
    for command in after.commands:
        run_id, token = command.args.get("id"), command.args.get("token")
        if command.grants:
            holders[run_id] = token
        elif command.name == "runs/commit" and command.answer in ("ok", "sent"):
            if (write := (run_id, command.args["version"], command.args["op"])) in made:
                continue
            made.add(write)
            if token not in (None, holders.get(run_id)):
                yield f"{command.sender} wrote to {run_id} after another had leased it"
            if command.args["place"] != "leased":
                holders.pop(run_id, None)


# No repeated effect


@check
def a_write_lands_at_most_once(after):
    """A service drops an idempotent repeat under the same key, so a second key lands again."""
    keys = defaultdict(list)
    for visit in after.world.visits:
        if visit.landed:
            keys[visit.effect, visit.item].append(visit.key)
    for (effect, item), landings in keys.items():
        if len(landings) > 1:
            yield f"the {effect} write of {item} landed under {landings}"


@check
def every_call_has_an_intent_of_its_own(after):
    intents = {
        (action.idempotency_key, attempt + 1)
        for run in after.stored.runs
        for action in run.replayed.ledger.actions
        for attempt in range(action.attempts)
    }
    for (key, attempt), times in Counter((v.key, v.attempt) for v in after.world.visits).items():
        if times > ((key, attempt) in intents):
            yield f"attempt {attempt} of {key} was made {times} times"


@check
def no_finished_call_runs_again(after):
    """But for one that failed, when a person resumes its run to have it made again."""
    for run in after.stored.runs:
        finished = {}
        for entry in run.entries:
            if entry.kind == "closed" and entry.status != "denied":  # a person may allow it yet
                finished[entry.action_id] = entry.status
            elif entry.kind == "resumed":
                finished = {
                    id: status
                    for id, status in finished.items()
                    if not (status == "failed" and id in entry.retry)
                }
            elif entry.kind == "attempted" and entry.action_id in finished:
                yield f"{run.header.id} began {entry.action_id} after it had finished"


@check
def guarded_calls_run_only_as_a_person_decided(after):
    expired = {
        action.idempotency_key
        for run in after.stored.runs
        for packet in run.packets
        for action in packet.actions
        if packet.resolution in ("expire", "close") and not action.attempts
    }
    # A person may have read a packet that the store then lost, and made again with a later expiry.
    expiries = {packet.id: packet.expires_at for run in after.stored.runs for packet in run.packets}
    for visit in after.world.visits:
        about = [
            decision
            for decision in after.people.decisions
            if decision.action and decision.action.idempotency_key == visit.key
        ]
        earlier = [d for d in about if d.outcome != "refused" and d.at_ms <= visit.at_ms]
        if visit.usd >= NEEDS_APPROVAL_USD and not any(
            _approves(d, visit, expiries) for d in earlier
        ):
            yield f"{visit.key} ran for USD {visit.usd} without approval"
        if visit.usd >= FORBIDDEN_USD and not any(d.resolution == "resume" for d in earlier):
            yield f"{visit.key} ran against the policy"
        if any((d.resolution, d.outcome) == ("reject", "accepted") for d in about):
            yield f"{visit.key} ran though it was rejected"
        if visit.key in expired:
            yield f"{visit.key} ran though its review had closed"


def _approves(decision, visit, expiries):
    arguments = decision.details.get("arguments") or decision.action.arguments
    return (
        decision.resolution == "approve"
        and decision.at_ms / 1000
        < (expiries.get(decision.packet.id) or decision.packet.expires_at).timestamp()
        and (arguments["item"], arguments["usd"]) == (visit.item, visit.usd)
    )


# No overspend


@check
def every_bill_is_recorded(after):
    for job, _, packet in after.ended():
        billed, recorded = after.billed_micros(job), micros(packet.spend.usd)
        if billed > recorded:
            yield f"{job.name} was billed {billed} micro-dollars, and recorded {recorded}"


@check
def spend_stays_under_the_cap(after):
    for job, run, _ in after.ended():
        cap_usd = job.limits.get("max_cost_usd", clerk.limits.max_cost_usd)
        for packet in run.packets:
            if micros(packet.spend.usd) > micros(cap_usd):
                yield f"{packet.id} spent USD {packet.spend.usd} of {cap_usd}"
            for decision in after.people.decisions:
                if (decision.packet.id, decision.resolution) == (packet.id, "resume"):
                    cap_usd = decision.details["limits"]["max_cost_usd"]


@check
def no_hold_outlives_its_round(after):
    for command in after.commands:
        leaves = command.name == "runs/commit" and command.args["place"] != "leased"
        if leaves and command.answer == "ok" and command.args["state"]["held"]:
            held = command.args["state"]["held"]
            yield f"{command.args['id']} was let go holding {held} micro-dollars"


# No false success


@check
def the_world_agrees_with_each_success(after):
    served = {v.item for v in after.world.visits if v.landed or v.effect == "read"}
    served |= {job.name for job, _, packet in after.ended() if packet.ok}
    for job, _, packet in after.ended():
        undone = [order.item for order in job.orders if order.item not in served]
        if packet.ok and job.agent == clerk.name and undone:
            yield f"{job.name} succeeded without {undone}"
        if packet.reason == "end_turn" and job.name not in after.provider.answered:
            yield f"{job.name} ended on an answer that the model never gave"


@check
def the_world_agrees_with_each_write(after):
    for _, run, last in after.ended():
        for packet in run.packets:
            for action in (action for action in packet.actions if "task" not in action.arguments):
                is_retried = packet is not last and packet.reason == "tool_exhausted"
                up_to = action.attempts if is_retried and action.status == "failed" else math.inf
                landed = after.world.has_landed(action.idempotency_key, up_to)
                may_land_later = packet is not last and action.status not in ("failed", "cancelled")
                is_told = (
                    action.status in ("succeeded", "unknown")
                    or run.replayed.ledger.by_id[action.id].wait
                )
                if landed and not (is_told or may_land_later):
                    yield f"{action.idempotency_key} landed, and is {action.status}: {action.error}"
                if not landed and action.status == "succeeded" and action.effect != "read":
                    yield f"{action.idempotency_key} never landed, and is reported as succeeded"


@check
def a_frameworks_loop_replays(after):
    """Only a deploy changes its code: the old release lacks a tool that the new one offers."""
    for job, run, _ in after.ended():
        for ending in run.logged("ended"):
            is_excused = ending.limit_hit == "diverged" and after.scenario.deploy_at_s
            if ending.source == "harness of guest" and not is_excused:
                yield f"{job.name}: {ending.detail}"


@check
def a_cancel_is_obeyed_and_never_invented(after):
    cancels = after.people.cancels
    for job, run, last in after.ended():
        packets = run.packets if job.messages else [last]  # a message reopens a cancelled run
        cancelled = any(packet.reason == "user_cancel" for packet in packets)
        over_anyway = any(p.ok or p.resolution in ("close", "expire") for p in packets)
        if cancelled and after.root_of(job).name not in cancels:
            yield f"nobody cancelled {job.name}"
        if cancels.get(job.name) and not (cancelled or over_anyway):
            yield f"{job.name} was cancelled, and ended with {last.reason}"


@check
def each_ending_has_one_packet_event_and_count(after):
    endings = Counter()
    for job, run, _ in after.ended():
        logged = [(entry.packet_id, entry.reason) for entry in run.logged("ended")]
        packets = [(packet.id, packet.reason) for packet in run.packets]
        done = (e.data for e in run.events if (e.type, e.run_id) == ("done", run.header.id))
        events = [(data["packet_id"], data["reason"]) for data in done]
        if not logged == packets == events:
            yield f"the log has {logged}, the packets {packets}, the events {events}"
        endings.update((job.agent, reason) for _, reason in logged)
    if after.stored.counted("runs_ended") != dict(endings):
        yield f"counted {after.stored.counted('runs_ended')} for {dict(endings)}"


@check
def open_handoffs_are_listed_and_gauged(after):
    waiting = [packet for run in after.stored.runs for packet in run.packets if not packet.final]
    if sorted(after.stored.handoffs) != sorted(packet.id for packet in waiting):
        yield f"{after.stored.handoffs} are listed, and {len(waiting)} are open"
    gauge = after.stored.counted("handoffs_open")
    if gauge != dict(Counter((packet.agent, packet.reason) for packet in waiting)):
        yield f"the gauge says {gauge}, and {len(waiting)} are open"


@check
def the_log_read_afresh_gives_the_packet(after):
    for _, run, packet in after.ended():
        afresh, header = Packet.of(run.replayed), run.header
        kept, afresh = _as_logged(packet), _as_logged(afresh)
        if differing := [name for name in kept if kept[name] != afresh[name]]:
            yield f"{packet.id} differs from its log in {differing}"
        spent = header.spent_micros + header.spent_below_micros
        if (header.state, spent) != (packet.reason, micros(packet.spend.usd)):
            yield f"{packet.id} differs from its run's header"
    spent = sum(run.header.spent_micros for run in after.stored.runs)
    if (counted := sum(after.stored.counted("spend_micros").values())) != spent:
        yield f"counted {counted} micro-dollars for {spent}"


def _as_logged(packet):
    """Without what a reader is told of attempts that have ended since."""
    since = {"late_results": True, "actions": {"__all__": {"may_still_act", "running_on"}}}
    return packet.model_dump(exclude=since)


# No leaked secret


@check
def the_secret_reaches_no_store_reader_or_model(after):
    """All that was ever sent to the store is searched, so an overwritten value counts too."""
    for command in after.commands + after.lost_commands:
        if SECRET in " ".join(map(str, command.words)):
            yield f"{command.sender} sent it in a {command.name}"
    for run in after.stored.runs:
        if SECRET in "".join(e.data["text"] for e in run.events if e.type == "text_delta"):
            yield f"the live text of {run.header.id} spells it out"
    if any(SECRET in m.model_dump_json() for request in after.provider.heard for m in request):
        yield "a model was sent it"
