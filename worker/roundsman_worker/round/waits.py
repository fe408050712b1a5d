"""Gives open waits the signals and answers that have come, and ends those whose time is up."""

from roundsman.core.rules import waits
from roundsman.core.values import Json
from roundsman_worker.round.context import Round, retry_store


async def settle_waits(round: Round) -> bool:
    """Return whether any wait has ended."""
    run, signals = round.run, round.store.runs.signals
    if not (open_waits := run.ledger.waits) or round.lease.cancelled_by:
        return False
    kept = await retry_store(lambda: signals.kept_for(run.id, open_waits))

    def misfit(schema: dict[str, Json] | None, value: Json) -> str | None:
        from roundsman.authoring import schemas  # jsonschema is slow to import

        why = schemas.misfit(schema, value)
        return why and round.scrubber.text(why)

    # The sender's client may not know this worker's secrets.
    masked = {
        id: signal.model_copy(update={"payload": round.scrubber.json(signal.payload)})
        for id, signal in kept.signals.items()
    }
    entries, taken = waits.settle(run, masked, kept.now_ms, misfit)
    round.add(*entries)
    round.journal.take_signals(taken, kept.sent)
    return len(run.ledger.waits) < len(open_waits)
