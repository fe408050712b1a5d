"""The backend that submits and cancels a job, and the people on call, with a record of each act."""

import asyncio
from dataclasses import dataclass

from roundsman import Packet, Rejected, StoreUnavailable
from roundsman_worker.workplace import through_outage
from tests.simulation.timeline import here, nap

MOST_HANDOFFS_SENT_ON = 4
LOOK_AGAIN_S = 30


@dataclass
class Decision:
    packet: Packet
    resolution: str
    details: dict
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
            return await through_outage(
                lambda: client.submit(agent, prompt, idempotency_key=prompt, **terms)
            )
        except Rejected as refusal:
            if refusal.code != "no_such_agent":
                raise
            await asyncio.sleep(1)


def ending_bell(cluster, run):
    return cluster.network.bell(
        lambda command: command.args.get("id") == run.id and command.args.get("place") == "ended"
    )


class People:
    def __init__(self, cluster, world):
        self.run_ids = {}
        """By job, once it was accepted."""
        self.cancels = {}
        """By job: whether the store said that the run was still there to stop."""
        self.decisions = []
        self._cluster, self._world, self._dice = cluster, world, cluster.faults.dice
        self._errands = []

    async def see_through(self, jobs):
        for job in jobs:
            self._start(self._own(job))
        await _until_done(self._errands)

    def _start(self, errand):
        self._errands.append(self._cluster.timeline.new_process("client").spawn(errand))
        return self._errands[-1]

    async def _own(self, job):
        await asyncio.sleep(job.submit_at_s)
        client = self._cluster.client
        run = await submit(client, job.agent, job.name, data=job.data, limits=job.limits)
        self.run_ids[job.name] = run.id
        if job.cancel_after_s is not None:
            self._start(self._cancel(job, run, job.cancel_after_s))

        bell, handled = ending_bell(self._cluster, run), 0
        while True:
            packet = await through_outage(run.packet)
            if packet is None:
                await nap(bell, LOOK_AGAIN_S)
            elif packet.final or self._dice.random() < 0.1:  # some handoffs are never taken up
                return
            else:
                handled += 1
                if self._dice.random() < 0.1:
                    self._start(self._cancel(job, run, self._dice.uniform(0.5, 1.5)))
                weary, racers = handled > MOST_HANDOFFS_SENT_ON, self._dice.choice((1, 1, 2))
                await _until_done([self._start(self._decide(packet, weary)) for _ in range(racers)])

    async def _cancel(self, job, run, after_s):
        await asyncio.sleep(after_s)
        self.cancels.setdefault(job.name, False)
        if await through_outage(run.cancel):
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
        details = await self._details(packet, resolution)
        decision = Decision(packet, resolution, details, timeline.now_ms())
        self.decisions.append(decision)
        try:
            await self._cluster.client.resolve(packet.id, resolution, by=here().name, **details)
            decision.outcome = "accepted"
        except Rejected:
            decision.outcome = "refused"
        except StoreUnavailable:
            pass
        timeline.note(f"{resolution} {packet.id} {details}: {decision.outcome}")

    async def _details(self, packet, resolution):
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
                action = one_that_is("unknown")
                while not self._world.is_settled(action.idempotency_key):
                    await asyncio.sleep(1)
                happened = self._world.has_landed(action.idempotency_key)
                return {"action_id": action.id, "happened": happened}
        return {}


async def _until_done(tasks):
    """They belong to other processes, so they cannot be awaited."""
    while not all(task.done() for task in tasks):
        await asyncio.sleep(0.5)
