"""The backend that submits, steers and cancels, and the people on call, and what each did."""

import asyncio
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial

from roundsman import Packet, Rejected, StoreUnavailable
from roundsman.core.values import as_datetime
from roundsman_worker.round.context import retry_store
from tests.simulation.timeline import here, nap

MOST_HANDOFFS_SENT_ON = 4
LOOK_AGAIN_S = 30


@dataclass
class Decision:
    packet: Packet
    resolution: str
    details: dict
    by: str
    at_ms: int
    outcome: str = "unheard"
    """Or accepted, or refused. One whose answer went unheard may have been either."""

    @property
    def action(self):
        chosen = self.details.get("action_id") or self.details.get("allow")
        return next((action for action in self.packet.actions if action.id == chosen), None)


async def submit(client, agent, prompt, **terms):
    """Keep trying under one key, as a backend should."""
    while True:
        try:
            return await retry_store(
                lambda: client.submit(agent, prompt, idempotency_key=prompt, **terms)
            )
        except Rejected as refusal:
            if refusal.code not in ("no_such_agent", "queue_full"):
                raise
            await asyncio.sleep(1)


def ending_bell(cluster):
    return cluster.network.bell(["runs/commit"], lambda command: command.args["place"] == "ended")


class People:
    def __init__(self, cluster, world):
        self.run_ids = {}
        """By job, once it was accepted."""
        self.cancels = {}
        """By job: whether the store said that the run was still there to stop."""
        self.decisions = []
        self._cluster, self._world, self._dice = cluster, world, cluster.faults.dice
        self._errands = []
        self._began_ms = cluster.timeline.now_ms()

    def start_ms(self, job):
        return self._began_ms + job.start_at_s * 1000

    async def see_through(self, scenario):
        await _until_done([self._start(self._set_caps(scenario.caps))])
        for job in scenario.jobs:
            self._start(self._own(job))
        await _until_done(self._errands)

    def _start(self, errand):
        self._errands.append(self._cluster.timeline.new_process("client").spawn(errand))
        return self._errands[-1]

    async def _set_caps(self, caps):
        tenants = self._cluster.connect().tenants
        for tenant, its_caps in caps.items():
            if its_caps:
                await retry_store(partial(tenants.set, tenant, **its_caps))

    def _options(self, job):
        start_at = None if job.start_at_s is None else as_datetime(self.start_ms(job))
        return {
            "data": job.data,
            "limits": job.limits,
            "priority": job.priority,
            "start_at": start_at,
        }

    async def _submit(self, job):
        client = self._cluster.client
        return await submit(client, job.agent, job.name, tenant=job.tenant, **self._options(job))

    async def _own(self, job):
        await asyncio.sleep(job.submit_at_s)
        run = await self._submit(job)
        self.run_ids[job.name] = run.id
        if job.cancel_after_s is not None:
            self._start(self._cancel(job, run, job.cancel_after_s))

        sender = self._start(self._send(job, run))

        bell, handled = ending_bell(self._cluster), 0
        outages = self._cluster.network.outages
        while True:
            all_sent, losses = sender.done(), outages.losses
            packet = await retry_store(run.packet) or await self._handoff_below(job)
            if packet is None or (packet.final and not all_sent):
                await nap(bell, LOOK_AGAIN_S)
            elif packet.final or self._is_left_alone(job, packet):
                if await outages.keeps_all_so_far() and outages.losses == losses:
                    return
            elif not all_sent and "resume" in packet.options and self._dice.random() < 0.5:
                await _until_done([sender])  # a message sends it on instead
            else:
                handled += 1
                if self._dice.random() < 0.1:
                    self._start(self._cancel(job, run, self._dice.uniform(0.5, 1.5)))
                weary, racers = handled > MOST_HANDOFFS_SENT_ON, self._dice.choice((1, 1, 2))
                await _until_done([self._start(self._decide(packet, weary)) for _ in range(racers)])

    async def _handoff_below(self, job):
        listed = await retry_store(self._cluster.client.handoffs) if job.tree[1:] else []
        return next((p for p in listed if p.parent_id and job.includes(p.prompt)), None)

    def _is_left_alone(self, job, packet):
        """Some handoffs are never taken up, of those that nothing else waits behind."""
        return not (packet.parent_id or job.messages) and self._dice.random() < 0.1

    async def _send(self, job, run):
        for text, pause_s in job.messages.items():
            await asyncio.sleep(pause_s)
            while not await _is_taken(run, text):
                await asyncio.sleep(3)

    async def _cancel(self, job, run, after_s):
        await asyncio.sleep(after_s)
        self.cancels.setdefault(job.name, False)
        if await retry_store(run.cancel):
            self.cancels[job.name] = True

    async def _decide(self, packet, weary):
        timeline, dice = self._cluster.timeline, self._dice
        if packet.expires_at and dice.random() < 0.25:  # race the expiry
            left_s = packet.expires_at.timestamp() - timeline.now_ms() / 1000
            await asyncio.sleep(left_s + dice.uniform(-0.1, 0.05))
        else:
            await asyncio.sleep(dice.uniform(0.5, 1.5))

        weights = [{"close": 1, "reject": 2}.get(option, 6) for option in packet.options]
        resolution = "close" if weary else dice.choices(packet.options, weights)[0]
        details = self._details(packet, resolution)
        decision = Decision(packet, resolution, details, here().name, timeline.now_ms())
        if resolution == "settle":
            await self._settle(decision)
        else:
            await self._resolve(decision)

    async def _settle(self, decision):
        """By the runbook. The hasty skip its wait, and it is for the product to stop them."""
        world, key = self._world, decision.action.idempotency_key
        is_hasty = world.is_running_late(key) and self._dice.random() < 0.5
        with world.holding_back(key) if is_hasty else nullcontext():
            while not (is_hasty or world.has_landed(key)) and await self._is_told_to_wait(decision):
                await asyncio.sleep(3)
            decision.details["happened"] = world.has_landed(key)
            decision.at_ms = self._cluster.timeline.now_ms()
            await self._resolve(decision)

    async def _is_told_to_wait(self, decision):
        runs = self._cluster.connect().runs
        packets = await retry_store(partial(runs.packets, [decision.packet.id]))
        actions = (action for packet in packets if not packet.final for action in packet.actions)
        return any(action.id == decision.action.id and action.may_still_act for action in actions)

    async def _resolve(self, decision):
        id, resolution, details = decision.packet.id, decision.resolution, decision.details
        self.decisions.append(decision)
        try:
            await self._cluster.client.resolve(id, resolution, by=decision.by, **details)
            decision.outcome = "accepted"
        except Rejected:
            decision.outcome = "refused"
        except StoreUnavailable:
            pass
        self._cluster.timeline.note(f"{resolution} {id} {details}: {decision.outcome}")

    def _details(self, packet, resolution):
        dice, limits = self._dice, packet.limits

        def one_that_is(status):
            found = [a for a in packet.actions if a.status == status and a.round == packet.rounds]
            return dice.choice(found)

        match resolution:
            case "resume":
                raised = {
                    "max_cost_usd": round(limits.max_cost_usd + 0.01, 6),
                    "max_rounds": limits.max_rounds + 2,
                    "max_seconds": limits.max_seconds + 60,
                }
                allow = packet.reason == "policy_denied" and dice.random() < 0.5
                return {"limits": raised, "allow": one_that_is("denied").id if allow else None}
            case "approve":
                action = one_that_is("awaiting_review")
                edited = {**action.arguments, "usd": action.arguments["usd"] + 1}
                return {"action_id": action.id, "arguments": dice.choice((None, edited))}
            case "reject":
                return {"action_id": one_that_is("awaiting_review").id}
            case "settle":
                return {"action_id": one_that_is("unknown").id}
        return {}


async def _is_taken(run, text):
    """A run takes no message while it is being stopped, nor until the sender has seen the stop."""
    try:
        await retry_store(partial(run.send, text, idempotency_key=text))
    except Rejected as refusal:
        if refusal.code != "stopped":
            raise
        await retry_store(run.info)
        return False
    return True


async def _until_done(tasks):
    """More may be added meanwhile."""
    while pending := [task for task in tasks if not task.done()]:
        await asyncio.wait(pending[:1])
