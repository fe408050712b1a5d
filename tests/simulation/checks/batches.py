"""The promises of a batch: one cap, one handoff, true counts, and no start before it is whole."""

from collections import Counter

from roundsman.core.log.states import BATCH_LIMITS
from tests.simulation.checks import check
from tests.simulation.checks.evidence import micros


def _runs(after):
    return [run for run in after.stored.runs if run.header.batch_id]


def _commits(after):
    """The first of each, since one may be sent twice."""
    ids, made = {run.header.id for run in _runs(after)}, {}
    for command in after.commands:
        is_made = command.name == "runs/commit" and command.answer in ("ok", "sent")
        if is_made and command.args["id"] in ids:
            made.setdefault((command.args["id"], command.args["version"]), command)
    return made.values()


@check
def a_batch_never_spends_or_holds_more_than_its_cap_of_the_time(after):
    used = Counter()
    for commit in _commits(after):
        used[commit.args["id"]] = commit.args["state"]["spent"] + commit.args["state"]["held"]
        cap_usd = max(cap for at_ms, cap in after.people.batch_caps if at_ms <= commit.at_ms)
        if used.total() > micros(cap_usd):
            yield f"{used.total()} micro-dollars were spent or held under USD {cap_usd}"


@check
def a_batch_has_one_handoff_at_a_time(after):
    stopped = set()
    for commit in _commits(after):
        if not commit.args["state"]["handoff"]:
            stopped.discard(commit.args["id"])
        if any(e["kind"] == "ended" and e.get("limit_hit") in BATCH_LIMITS for e in commit.entries):
            stopped.add(commit.args["id"])
        if len(stopped) > 1:
            yield f"{sorted(stopped)} each have a handoff for the batch"


@check
def a_run_that_waits_for_its_batchs_money_uses_no_time(after):
    refused = set()
    for command in after.commands:
        id, token = command.args.get("id"), command.args.get("token")
        if command.name == "tenants/reserve":
            (refused.add if command.answer == "held" else refused.discard)((id, token))
        elif command.name == "runs/commit" and (id, token) in refused:
            waits = command.args["place"] == "waiting" and command.args["state"]["deadline"]
            if waits and id in {run.header.id for run in _runs(after)}:
                yield f"{id} waits for money, and its clock runs"


@check
def a_batchs_progress_is_the_sum_of_its_runs(after):
    runs, rows = _runs(after), [job for job in after.jobs if job.in_batch]
    expected = [
        {
            "total": len(rows),
            "live": 0,
            "waiting": 0,
            "by_reason": Counter(run.header.state for run in runs if not run.header.parent_id),
            "spend_usd": sum(run.header.spent_micros for run in runs) / 1e6,
            "open_handoffs": sum(run.header.handoff for run in runs),
            "state": "finished",
            "at_rest": True,
        }
    ]
    told = [batch.model_dump(include=set(expected[0])) for batch in after.stored.batches]
    if told != expected[: len(rows)]:
        yield f"the store says {told}, and the runs say {expected}"
    below = [run for run in after.stored.runs if run.replayed.job.prompt.startswith("row")]
    if below != runs:
        yield f"{len(below)} runs are the batch's, and {len(runs)} are counted as such"
    for gauge in ("batch_jobs_live", "batches_stopped"):
        if left := after.stored.counted(gauge):
            yield f"{gauge} is left at {left}"


@check
def no_job_starts_before_its_whole_batch_is_stored(after):
    ids, stored = {run.header.id for run in _runs(after)}, 0
    for command in after.commands:
        if command.name == "batches/add" and command.args["first"] == stored:
            stored += len(command.args["runs"])
        is_early = stored < sum(job.in_batch for job in after.jobs)
        if is_early and command.grants and command.args["id"] in ids:
            yield f"{command.args['id']} was leased with {stored} jobs stored"
