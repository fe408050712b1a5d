"""Reserve: the money that a run shares with others, and room in the store for its results."""

from dataclasses import dataclass

from roundsman.core import log
from roundsman.core.rules import effects, holds
from roundsman.core.rules.capacity import WATERMARK_PERCENT, StoreMemory, no_room
from roundsman.core.views.run_view import Action
from roundsman.store.journal import Fenced
from roundsman_worker.round.context import Round, retry_store
from roundsman_worker.round.validate import Wait, look_again


@dataclass(slots=True)
class Granted:
    micros: int
    cap_of: str | None = None
    """Whose cap made it less than was asked for."""


async def reserve_shared(
    round: Round, call: str, least: int, most: int
) -> Granted | Wait | log.Stop:
    """Money that other runs merely hold makes this one wait, not end."""
    run, lease = round.run, round.lease.header
    if not (most and lease.shares_money):
        return Granted(most)
    # The reply that asked for this call may be paid for, and not yet stored.
    committed = run.meter.own_micros + run.meter.held_micros
    reserve = round.worker.store.tenants.reserve
    grant = await retry_store(lambda: reserve(lease, committed=committed, least=least, most=most))
    match grant.answer:
        case "fenced":
            raise Fenced(run.id)
        case "spent":
            return holds.out_of_shared_money(call, least, grant.micros, grant.cap_of)
        case "held":
            return look_again(run, round.now_ms)
        case "ok":
            return Granted(grant.micros, grant.cap_of)


async def check_room(round: Round, tool: str) -> Wait | log.Stop | None:
    """Whether the largest result of one more call would fit, beside those of the run's others.

    A write's room is then held by the commit of its intent. A read holds none, since it can be
    dropped: it takes its room once it has a result.
    """
    run, leases = round.run, round.worker.leases
    if leases.room is not None and not leases.room.limit:
        return None
    beside = sum(action.in_flight for action in run.latest_actions)
    run_bytes, result_bytes = round.journal.stored_bytes, run.limits.max_payload_bytes

    def is_within_share(room: StoreMemory) -> bool:
        return room.is_within_share(run_bytes, result_bytes, beside + 1)

    if leases.room is None or not (beside or is_within_share(leases.room)):
        leases.room = await retry_store(round.worker.store.fleet.measure_room)
    if not (beside or is_within_share(leases.room)):
        return no_room(leases.room, tool, run_bytes)
    fits = is_within_share(leases.room) and leases.room.has_space(result_bytes * (beside + 1))
    return None if fits else look_again(run, round.now_ms)


async def take_room(round: Round, tool: str, size_bytes: int) -> log.Stop | None:
    """For a read's large result, which may not take the store past the point where submits stop."""
    fleet, room = round.worker.store.fleet, round.worker.leases.room
    if room is None or not room.limit:
        return None
    ceiling = room.limit * WATERMARK_PERCENT // 100
    taken, room = await retry_store(lambda: fleet.take_room(size_bytes, ceiling))
    if not taken:  # between heartbeats, the store counts a result once here and once when stored
        await retry_store(fleet.measure_room)
        taken, room = await retry_store(lambda: fleet.take_room(size_bytes, ceiling))
    return None if taken else no_room(room, tool, round.journal.stored_bytes)


LEAST_PATIENCE_S = 30
"""A run waits this long for the attempt, or for the tool's time-out if that is longer."""


async def await_earlier_writes(round: Round) -> Wait | log.Stop | None:
    """None if all are over."""
    run, runs = round.run, round.worker.store.runs
    if not (actions := list(run.left_running.values())):
        return None
    views = [Action.of(action, None) for action in actions]
    running = await retry_store(lambda: runs.still_running(run.id, views))
    for action, is_running in zip(actions, running, strict=True):
        if not is_running:
            round.add(log.AttemptStopped(action_id=action.id))
    for action in run.left_running.values():
        tool = round.tools.get(action.tool)
        patience_s = max(LEAST_PATIENCE_S, tool.rules.timeout_s if tool else 0)
        if round.now_ms >= action.outcome_at_ms + patience_s * 1000:
            return effects.still_running(action)
    return look_again(run, round.now_ms) if run.left_running else None
