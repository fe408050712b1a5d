"""A wait ends once, in the way that its signal and the clock say."""

from collections import Counter

from tests.simulation.checks import check


def _waits(after):
    """Each wait, with its run and with what was logged of its call afterwards."""
    for run in after.stored.runs:
        for place, wait in enumerate(run.entries):
            if wait.kind == "wait_opened":
                later = run.timed_entries[place + 1 :]
                own = [(at, e) for at, e in later if getattr(e, "action_id", "") == wait.action_id]
                yield run, wait, own


@check
def a_wait_ends_once_and_its_write_is_not_made_again(after):
    for run, wait, later in _waits(after):
        action = run.replayed.ledger.by_id[wait.action_id]
        kinds = Counter(entry.kind for _, entry in later)
        # A person may have a read that timed out tried again.
        if action.is_write and (kinds["attempted"] or kinds["closed"] > 1):
            yield f"{action.idempotency_key} waited, and then had {dict(kinds)}"
        if not (kinds["closed"] or run.replayed.handoff_open):
            yield f"{action.idempotency_key} still waits"


def _leaves_it_over(entry):
    if entry.kind == "ended":
        return entry.reason == "user_cancel" or not entry.handoff
    return entry.kind == "resolved" and entry.resolution in ("close", "expire")


def _is_owed_its_signal(run, wait, callback):
    """A run that is over drops the signals that it keeps, and a message may then reopen it."""
    before = run.timed_entries[: run.entries.index(wait)]
    is_in_time = callback and callback.accepted_ms and callback.accepted_ms < wait.until_ms
    return is_in_time and all(at < callback.asked_ms for at, e in before if _leaves_it_over(e))


@check
def a_signal_counts_once_and_beats_a_later_time_out(after):
    callbacks = {each.item: each for each in after.world.vendor.callbacks}
    taken = Counter()
    for run, wait, later in _waits(after):
        at_ms, end = next(((at, e) for at, e in later if e.kind == "closed"), (0, None))
        if end and end.status == "succeeded":
            taken[wait.name] += 1
            if end.result != f"ready: {wait.name}" or taken[wait.name] > 1:
                yield f"{wait.name} got {end.result!r}, in {taken[wait.name]} waits"
        elif end and end.status == "failed":
            if at_ms < wait.until_ms:
                yield f"{wait.name} timed out early"
            if not taken[wait.name] and _is_owed_its_signal(run, wait, callbacks.get(wait.name)):
                yield f"{wait.name} timed out, though its signal was accepted in time"


@check
def a_run_that_only_waits_has_no_deadline(after):
    for command in after.commands:
        is_parked = any(entry.get("stops_clock") for entry in command.entries)
        if is_parked and (command.args["place"] != "waiting" or command.args["state"]["deadline"]):
            yield f"{command.args['id']} waits with a slot or a deadline"
