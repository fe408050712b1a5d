"""Reserve: a run's own cap is judged from its log, and the caps that it shares in the store."""

from dataclasses import dataclass

from roundsman.core import budget, effects, log
from roundsman.store.journal import Fenced
from roundsman_worker.steps.pauses import Wait
from roundsman_worker.workplace import Round, through_outage

MAX_DOUBLINGS = 3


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
    reserve = round.place.store.tenants.reserve
    grant = await through_outage(
        lambda: reserve(lease, committed=committed, least=least, most=most)
    )
    match grant.answer:
        case "fenced":
            raise Fenced(run.id)
        case "spent":
            return budget.out_of_shared_money(call, least, grant.micros, grant.cap_of)
        case "held":
            waits = min(run.streaks.waits + 1, MAX_DOUBLINGS)
            return Wait(round.now_ms + effects.backoff_ms(waits, f"{run.id}/{run.version}"))
        case "ok":
            return Granted(grant.micros, grant.cap_of)
