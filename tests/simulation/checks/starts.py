"""A job with a `start_at` begins then and no sooner, with all its time, unless it is cancelled."""

from tests.simulation.agents import clerk
from tests.simulation.checks import check


def _timed(after):
    """Each job that was given a start, with its run and that start."""
    for job, run, _ in after.ended():
        if job.start_at_s is not None:
            yield job, run, after.people.start_ms(job)


@check
def no_run_starts_early(after):
    for job, _, start_ms in _timed(after):
        if (early_ms := start_ms - after.provider.first_asked_ms.get(job.name, start_ms)) > 0:
            yield f"the model was asked about {job.name} {early_ms} ms before its start"


@check
def the_first_sweep_after_its_start_sends_a_run_on(after):
    for name in sorted(after.overslept):
        yield f"{name} still waited for its start after a sweep that came later"


@check
def the_time_before_its_start_is_not_the_runs(after):
    for job, run, start_ms in _timed(after):
        soonest_ms = start_ms + 1000 * job.limits.get("max_seconds", clerk.limits.max_seconds)
        commits = (
            c
            for c in after.commands
            if (c.name, c.args.get("id")) == ("runs/commit", run.header.id)
        )
        if any((c.args["state"]["deadline"] or soonest_ms) < soonest_ms for c in commits):
            yield f"{job.name} had a deadline less than max_seconds after its start"


@check
def a_cancel_before_the_start_wins(after):
    for job, run, start_ms in _timed(after):
        in_time = any(
            (c.name, c.args.get("id"), c.answer) == ("runs/cancel", run.header.id, "asked")
            and c.at_ms < start_ms
            for c in after.commands
        )
        if in_time and not job.messages:  # a message reopens a cancelled run
            reasons = [packet.reason for packet in run.packets]
            if (asked := after.provider.requests[job.name]) or reasons[-1] != "user_cancel":
                yield f"{job.name} was cancelled in time, and had {asked} model calls and {reasons}"
