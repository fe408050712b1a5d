"""Batches under chaos: each has too little money at first, and is given more when it stops."""

from collections import Counter
from dataclasses import dataclass
from itertools import groupby, pairwise

from roundsman import StoreUnavailable
from roundsman.core.log.states import BATCH_LIMITS
from roundsman.store.batches import run_id_in
from tests.chaos.jobs import TOOL_USD

TENANT = "globex"
MOST_JOBS = 30
FIRST_SHARE = 0.5
"""Of what its jobs need."""
MORE = 1.5
HALF_A_MICRO = 5e-7


@dataclass
class Batch:
    jobs: list
    id: str | None = None

    @property
    def first_cap_usd(self):
        return round(FIRST_SHARE * sum(job.enough_usd for job in self.jobs), 6)

    def submit(self, client, given_up):
        """Each of its jobs sends it again under the same key, as a nervous backend might."""
        first = self.jobs[0]
        jobs = [{"prompt": job.prompt, "limits": job.limits} for job in self.jobs]
        terms = {"max_cost_usd": self.first_cap_usd, "tenant": TENANT, "idempotency_key": first.key}
        while not given_up.is_set():
            try:
                self.id = client.submit_batch(first.agent, jobs, **terms).id
            except StoreUnavailable:
                given_up.wait(0.1)
            else:
                for index, job in enumerate(self.jobs):
                    job.run_id = run_id_in(self.id, index)
                return


def gather_batches(jobs):
    """Put one tenant's jobs into batches, by agent."""
    chosen = sorted((job for job in jobs if job.tenant == TENANT), key=lambda job: job.agent)
    alike = [list(same) for _, same in groupby(chosen, lambda job: job.agent)]
    batches = [Batch(a[n : n + MOST_JOBS]) for a in alike for n in range(0, len(a), MOST_JOBS)]
    for batch in batches:
        for job in batch.jobs:
            job.batch = batch
    return batches


def give_more(client, packet, outside):
    """The decision on a batch's handoff. It is noted first, since its answer may be lost."""
    batch = client.batch(packet.batch_id).progress()
    cap_usd = round(max(MORE * batch.max_cost_usd, batch.max_cost_usd + packet.needs), 6)
    outside.record("raised", packet.batch_id, usd=cap_usd)
    return {"resolution": "resume", "limits": {"max_cost_usd": cap_usd}}


def overruns(batch, outside):
    """At no moment had the world billed more than the cap that had been given by then."""
    doers = [doer.key for job in batch.jobs for doer in job.children or [job]]
    bills = [(call["at"], TOOL_USD) for key in doers for call in outside.seen("began", key)]
    bills += [(bill["at"], bill["usd"]) for key in doers for bill in outside.seen("billed", key)]
    raises, billed_usd = outside.seen("raised", batch.id), 0
    for at, usd in sorted(bills):
        cap_usd = max([batch.first_cap_usd, *(each["usd"] for each in raises if each["at"] <= at)])
        if (billed_usd := billed_usd + usd) > cap_usd + HALF_A_MICRO:
            yield f"{batch.id} was billed {billed_usd:.6f} under a cap of {cap_usd}"


def miscounts(batch, client, histories):
    progress, packets = client.batch(batch.id).progress(), client.batch(batch.id).packets()
    told = progress.state, progress.total, progress.by_reason, round(progress.spend_usd, 6)
    spent_usd = round(sum(packet.spend.usd for packet in packets), 6)
    truth = "finished", len(batch.jobs), dict(Counter(p.reason for p in packets)), spent_usd
    if told != truth:
        yield f"{batch.id} says {told}, and its packets say {truth}"

    stops = sorted(
        (entry["at_ms"], next((e["at_ms"] for e in log[at:] if e["kind"] == "resolved"), 0))
        for log in histories.values()
        if log[0].get("batch_id") == batch.id
        for at, entry in enumerate(log)
        if entry["kind"] == "ended" and entry.get("limit_hit") in BATCH_LIMITS
    )
    for (_, resolved_ms), (next_ms, _) in pairwise(stops):
        if next_ms < resolved_ms:
            yield f"{batch.id} had two handoffs at once"
