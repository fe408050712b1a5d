"""People who also submit some of a seed's jobs as one batch, and look after its cap."""

import asyncio
from functools import partial
from unittest.mock import patch

from roundsman import Rejected, StoreUnavailable
from roundsman.client import batch_submit
from roundsman.core.log.states import BATCH_LIMITS
from roundsman.store.batches import run_id_in
from roundsman_worker.round.context import retry_store
from tests.simulation.people import People

JOBS_AT_ONCE = 2
"""So that a fault can come between two parts of a batch."""
MORE_USD = 0.01


class BatchPeople(People):
    batch_id = None

    async def see_through(self, scenario):
        self._plan, self._submitting = scenario.batch, None
        self._rows = [job for job in scenario.jobs if job.in_batch]
        self.batch_caps = [(0, self._plan.max_cost_usd)] if self._plan else []
        """When each cap was asked for, whether or not the answer was heard."""
        with patch.object(batch_submit, "JOBS_AT_ONCE", JOBS_AT_ONCE):
            await super().see_through(scenario)

    async def _submit(self, job):
        if not job.in_batch:
            return await super()._submit(job)
        self._submitting = self._submitting or self._start(self._submit_batch())
        await asyncio.wait([self._submitting])
        return self._cluster.client.run(run_id_in(self.batch_id, self._rows.index(job)))

    async def _submit_batch(self):
        first, plan = self._rows[0], self._plan
        jobs = [{"prompt": job.name, **self._options(job)} for job in self._rows]
        terms = {"max_cost_usd": plan.max_cost_usd, "tenant": first.tenant, "idempotency_key": "k"}
        submit = partial(self._cluster.client.submit_batch, first.agent, jobs, **terms)
        while self.batch_id is None:
            try:
                self.batch_id = (await retry_store(submit)).id
            except Rejected as refusal:
                if refusal.code != "no_such_agent":
                    raise
                await asyncio.sleep(1)
        if plan.cancel_after_s is not None:
            self._start(self._cancel_batch(plan.cancel_after_s))

    async def _cancel_batch(self, after_s):
        await asyncio.sleep(after_s)
        self._expect_cancels()
        await retry_store(self._cluster.client.batch(self.batch_id).cancel)

    def _expect_cancels(self):
        for job in self._rows:
            self.cancels.setdefault(job.name, False)

    def _is_left_alone(self, job, packet):
        return packet.limit_hit not in BATCH_LIMITS and super()._is_left_alone(job, packet)

    async def _decide(self, packet, weary):
        if packet.limit_hit not in BATCH_LIMITS or "resume" not in packet.options:
            if packet.limit_hit in BATCH_LIMITS:
                self._expect_cancels()  # it may be closed
            return await super()._decide(packet, weary)
        client = self._cluster.client
        await asyncio.sleep(self._dice.uniform(0.5, self._dice.choice((1.5, 60))))
        try:
            if weary or self._dice.random() < 0.1:
                self._expect_cancels()
                await client.resolve(packet.id, "close", by="on-call")
            else:
                cap_usd = round(self.batch_caps[-1][1] + MORE_USD, 6)
                self.batch_caps.append((self._cluster.timeline.now_ms(), cap_usd))
                await client.batch(self.batch_id).resume(max_cost_usd=cap_usd)
        except (Rejected, StoreUnavailable) as error:
            self._cluster.timeline.note(f"the batch's handoff {packet.id}: {error}")
        return None
