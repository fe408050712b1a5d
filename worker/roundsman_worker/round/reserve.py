"""Reserve: hold the money, Redis memory and permit that a call needs, and commit its intent.

A hold is the `hold_micros` of an intent: `_add_intent` makes one for a tool, and `ModelCall.hold`
for a model. commit.lua checks it against the run's own cap. `reserve_shared` is only for the caps
of a tenant, a batch or an ancestor. Amounts are in micros, which are millionths of a dollar.
"""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial

from roundsman.authoring.tasks import TaskTool
from roundsman.core import log
from roundsman.core.delays import Delay
from roundsman.core.money import cost_in_micros
from roundsman.core.rules import effects, endings, holds
from roundsman.core.rules.capacity import WATERMARK_PERCENT, StoreMemory, no_room
from roundsman.store.permits import Permit
from roundsman.store.runs.journal import Fenced
from roundsman.store.tenants import Grant
from roundsman_worker.round.context import Halt, Round, halt_on, retry_store
from roundsman_worker.round.earlier_writes import await_earlier_writes
from roundsman_worker.round.verdicts import ValidCall
from roundsman_worker.tools.attempt import AttemptResult

PERMIT_CHECK_MS = 600_000
"""A run is woken when its turn at a tool comes. This is for a deploy that raises the limit."""


async def reserve(round: Round, calls: AsyncGenerator[ValidCall, None]) -> list[ValidCall]:
    """Return the calls that may begin: as many of the first as there is money and memory for."""
    reserved: list[ValidCall] = []
    try:
        async with aclosing(calls):
            async for call in calls:
                await _add_intent(round, call)
                reserved.append(call)
    except Halt:
        if not reserved:  # otherwise, the next batch meets the same halt
            raise
    if not reserved:
        return []
    await round.commit()

    if not reserved[0].tool.delegates and not await _is_safe_to_begin(round, reserved[0]):
        for call in reserved:
            round.add(*effects.attempt_ended(call.action, "withdrawn"))
        raise round.poll_later(delay=Delay(kind="memory"))
    round.unrecorded = None
    return reserved


async def reserve_shared(round: Round, what: str, least: int, most: int) -> Grant:
    """Hold from `least` to `most` micros under every cap that the run shares with others."""
    run, lease = round.run, round.lease.header
    if not (most and lease.shares_money):
        return Grant(outcome="ok", micros=most)
    # The reply that asked for this call may be paid for, and not yet stored.
    committed = run.budget.own_micros + run.budget.held_micros
    reserve = partial(round.store.tenants.reserve, committed=committed, least=least, most=most)
    grant = await retry_store(lambda: reserve(lease))
    match grant.outcome:
        case "fenced":
            raise Fenced(run.id)
        case "spent" if batch_id := _batch_that_stops(round, grant.cap_of):
            raise Halt(stop=holds.batch_stop(batch_id, least, grant.micros, grant.cap_of))
        case "spent":
            raise Halt(stop=holds.out_of_shared_money(what, least, grant.micros, grant.cap_of))
        case "held":  # other runs may yet give it back
            until_ms, delay = round.poll_later().until_ms, Delay(kind="money")
            raise Halt(until_ms=until_ms, delay=delay, stops_clock=bool(lease.batch_id))
        case "ok":
            return grant


async def put_off_if_in_batch(
    round: Round, request: log.ModelRequested, bill: log.Bill, cap_of: str | None
) -> None:
    """For a reply that a shared cap cut off: in a batch, it is paid for and asked for again."""
    if _batch_that_stops(round, cap_of):
        why, usage, cost = "the money left cut the reply off", bill.usage, bill.cost_micros
        round.add(
            log.ModelFailed(trouble="interrupted", message=why, usage=usage, cost_micros=cost)
        )
        more = request.hold_micros + 1
        await reserve_shared(round, "The next model call", more, more)
        raise Halt


def _batch_that_stops(round: Round, cap_of: str | None) -> str | None:
    """The run's batch, if all its runs share that cap."""
    return round.lease.header.batch_id if cap_of in ("batch", "tenant") else None


async def take_room(round: Round, tool: str, size: int) -> log.Stop | None:
    """Take room for a read's large result. It may not fill Redis to where submits are refused."""
    memory, take = round.worker.leases.memory, round.store.fleet.take_room
    if memory is None or not memory.limit:
        return None
    ceiling = memory.limit * WATERMARK_PERCENT // 100
    room = await retry_store(lambda: take(size, ceiling))
    if not room.taken:  # between heartbeats, a result counts once here and once when it is stored
        room = await retry_store(lambda: take(size, ceiling, measure=True))
    return None if room.taken else _no_room(round, room.memory, tool)


def _no_room(round: Round, memory: StoreMemory, tool: str) -> log.Stop:
    size = round.journal.size
    return no_room(memory, tool, size).model_copy(update={"needs": size})


async def _add_intent(round: Round, call: ValidCall) -> None:
    run, action, tool = round.run, call.action, call.tool
    is_write, cost = tool.rules.effect != "read", cost_in_micros(tool.rules.cost_usd)
    if is_write:
        await await_earlier_writes(round)
    if not tool.delegates:
        await _check_room(round, tool.name)
    halt_on(holds.cannot_afford_attempt(run, action, cost))
    await reserve_shared(round, f"A call to {tool.name}", cost, cost)
    halt_on(endings.out_of_time(run, round.now_ms))
    if limit := tool.rules.max_concurrency:
        await _take_permit(round, call, limit)
    round.add(
        log.ChildRequested(action_id=action.id)
        if tool.delegates
        else log.AttemptStarted(
            action_id=action.id,
            effect=tool.rules.effect,
            hold_micros=cost,
            contained=tool.contained,
            timeout_s=tool.rules.timeout_s if is_write else None,
        )
    )


async def _take_permit(round: Round, call: ValidCall, limit: int) -> None:
    """Halt unless the tool has fewer than `limit` calls under way in the fleet."""
    run, header, tool = round.run, round.lease.header, call.tool.name
    permit = Permit(tool, f"{round.lease.token}/{run.version}/{call.action.id}")
    # With other calls to make first, the run would leave a permit idle when its turn came.
    acquire = partial(round.store.permits.acquire, limit=limit, waits=not run.ledger.in_flight)
    for_task = isinstance(call.tool, TaskTool)
    # It is released whatever the answer, since another copy of the request may have taken it.
    if refused := round.permits.get(call.action.id):
        round.worker.release(refused)
    round.permits[call.action.id] = permit
    match await retry_store(lambda: acquire(permit, header, run.version, for_task=for_task)):
        case "fenced":
            raise Fenced(run.id)
        case "full":
            delay, until_ms = Delay(kind="permit", about=tool), round.now_ms + PERMIT_CHECK_MS
            raise Halt(until_ms=until_ms, delay=delay, stops_clock=bool(header.batch_id))


async def _check_room(round: Round, tool: str) -> None:
    """Halt unless the largest possible result would fit, beside those of the calls in flight.

    The commit of a write's intent then holds its room. A read holds none, since it can be dropped.
    """
    leases, results = round.worker.leases, len(round.run.ledger.in_flight) + 1
    if leases.memory is not None and not leases.memory.limit:
        return
    run_size, result_size = round.journal.size, round.run.limits.max_payload_bytes

    def is_within_share(memory: StoreMemory) -> bool:
        return memory.is_within_share(run_size, result_size, results)

    if leases.memory is None or (results == 1 and not is_within_share(leases.memory)):
        measured = await retry_store(lambda: round.store.fleet.take_room(0, 0, measure=True))
        leases.memory = measured.memory
    if results == 1 and not is_within_share(leases.memory):
        raise Halt(stop=_no_room(round, leases.memory, tool))
    if not (is_within_share(leases.memory) and leases.memory.has_space(result_size * results)):
        raise round.poll_later(delay=Delay(kind="memory"))


async def _is_safe_to_begin(round: Round, call: ValidCall) -> bool:
    """The last checks, once the intents are stored. One that cannot be made counts as failed."""
    if call.tool.rules.effect != "read":
        round.unrecorded = AttemptResult("withdrawn").as_late_result(call.action)
        if not round.lease.holds_room:
            return False
        # A snapshot that lacked the intent would make the write again when it is imported.
        snapshots = round.worker.snapshots
        if snapshots and not await retry_store(partial(snapshots.write, round.run)):
            return False
    return await round.confirm_lease() and not round.lease.interrupt.done()
