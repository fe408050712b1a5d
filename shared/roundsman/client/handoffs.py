"""The client's methods for handoffs: list, claim and resolve them."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any

from roundsman.client.batch_handoffs import split_decision
from roundsman.client.checks import check_edit, checked_message, scrubbed
from roundsman.core.errors import Rejected
from roundsman.core.log import CallApproved, Entry, MessageReceived
from roundsman.core.log.states import BATCH_LIMITS
from roundsman.core.manifest import Manifest
from roundsman.core.rules import handoffs
from roundsman.core.rules.handoffs import Decision
from roundsman.core.state.run import Run
from roundsman.core.values import Json, encodable
from roundsman.core.views.packet import Packet
from roundsman.core.views.summary import HandoffSummary
from roundsman.runtime.scrubbing import Scrubber
from roundsman.store.lists import every_item
from roundsman.store.runs import PAGE
from roundsman.store.runs.journal import MAX_RACES, Fenced, Journal
from roundsman.store.store import Store


@dataclass
class BulkResult:
    """What `resolve_all` did."""

    resolved: list[str] = field(default_factory=list)
    """Packet ids. In a dry run, those that would be resolved."""
    skipped: dict[str, str] = field(default_factory=dict)
    """Each packet that was left alone, and why."""


async def summaries(store: Store, **filters: Any) -> list[HandoffSummary]:
    """Every open handoff that matches, oldest first. A summary is far smaller than its packet."""
    return [summary async for summary in every_item(partial(store.lists.handoffs, **filters))]


class HandoffClient:
    _store: Store
    _scrubber: Scrubber

    async def handoffs(
        self, *, reason: str | None = None, agent: str | None = None, tenant: str | None = None
    ) -> list[Packet]:
        """The packets that wait for a person, oldest first."""
        listed = await summaries(self._store, reason=reason, agent=agent, tenant=tenant)
        ids = [summary.id for summary in listed]
        pages = [
            await self._store.runs.packets(ids[i : i + PAGE]) for i in range(0, len(ids), PAGE)
        ]
        return [packet for page in pages for packet in page if not packet.final]

    async def packet(self, id: str) -> Packet:
        if found := await self._store.runs.packets([id]):
            return found[0]
        raise Rejected("no_such_packet", f"There is no packet {id!r}.")

    async def claim(self, packet_id: str, *, by: str, take_over: bool = False) -> Packet:
        """Claim a handoff, so that nobody else resolves it until it is released or taken over."""
        packet = await self.packet(packet_id)
        await self._change(packet, lambda run: handoffs.claim(run, packet_id, by, take_over))
        return await self.packet(packet_id)

    async def release(self, packet_id: str, *, by: str) -> Packet:
        packet = await self.packet(packet_id)
        await self._change(packet, lambda run: handoffs.release(run, packet_id, by))
        return await self.packet(packet_id)

    async def resolve(
        self, /, packet_id: str, resolution: str, *, by: str, **details: Json
    ) -> Packet:
        """Take one of a packet's options, and return the packet as it now stands.

        close: `note`. resume: `limits`, `message`, `allow`, `retry`. approve: `action_id`,
        `arguments`, `message`. reject: `action_id`, `message`. settle: `action_id`, `happened`,
        `result`.
        """
        decision = handoffs.read_decision(resolution, by, details)
        packet = await self.packet(packet_id)
        await self._decide(packet, await self._store.fleet.manifest(packet.agent), decision)
        return await self.packet(packet_id)

    async def resolve_all(
        self,
        /,
        resolution: str,
        *,
        by: str,
        reason: str | None = None,
        agent: str | None = None,
        tenant: str | None = None,
        group: str | None = None,
        ids: Collection[str] | None = None,
        ended_by: datetime | None = None,
        dry_run: bool = False,
        **details: Json,
    ) -> BulkResult:
        """Resume or close every matching handoff that is open now. Admission paces the runs.

        `ids` and `ended_by` limit it to those that a person was shown.
        """
        if resolution not in ("resume", "close"):
            raise Rejected("not_an_option", "Only resume and close can be done in bulk.")
        if details.get("allow") is not None:
            raise Rejected("invalid_resolution", "A denied call must be allowed one at a time.")
        decision, result = handoffs.read_decision(resolution, by, details), BulkResult()
        # Listed first, so that a run which fails again meanwhile is not resumed twice.
        listed = await summaries(
            self._store, reason=reason, agent=agent, tenant=tenant, group=group
        )
        shown = {each.id: each for each in listed if ended_by is None or each.ended_at <= ended_by}
        agents = list({summary.agent for summary in shown.values()})
        read = await self._store.each(self._store.fleet.manifest, agents)
        manifests = dict(zip(agents, read, strict=True))

        async def refusal_of(id: str) -> str | None:
            try:
                if id not in shown:
                    raise Rejected("handoff_closed", "It is no longer open, or does not match.")
                if "settle" in shown[id].options:
                    raise Rejected("not_an_option", "An effect is unknown, so settle it by itself.")
                packet = await self.packet(id)
                if resolution == "close" and packet.limit_hit in BATCH_LIMITS:
                    raise Rejected("not_an_option", "That cancels a batch, so close it by itself.")
                await self._decide(packet, manifests[packet.agent], decision, dry_run)
            except Rejected as refusal:
                return str(refusal)
            return None

        chosen = list(shown if ids is None else dict.fromkeys(map(encodable, ids)))
        for id, refusal in zip(chosen, await self._store.each(refusal_of, chosen), strict=True):
            if refusal is not None:
                result.skipped[id] = refusal
            else:
                result.resolved.append(id)
        return result

    async def _decide(
        self, packet: Packet, manifest: Manifest | None, decision: Decision, dry_run: bool = False
    ) -> None:
        decision = decision.model_copy(update=scrubbed(dict(decision), self._scrubber, manifest))

        decision, for_batch = await split_decision(self._store, packet, decision)

        def entries(run: Run) -> Iterator[Entry]:
            for entry in handoffs.resolve(run, packet.id, decision, self._store.clock.now_ms()):
                if isinstance(entry, CallApproved) and entry.arguments is not None:
                    action = run.ledger.by_id[entry.action_id]
                    check_edit(action.tool, entry.arguments, manifest, action.arguments)
                elif isinstance(entry, MessageReceived):
                    checked_message(entry.text, entry.by, run.job, manifest, self._scrubber)
                yield entry
            # Only the log says whether the handoff is open: Redis may lose a close that was seen.
            handoffs.check_stopped(packet, decision)

        stops = decision.resolution == "close"
        await self._change(packet, entries, dry_run, stops=stops, for_batch=for_batch)

    async def _change(
        self,
        packet: Packet,
        entries: Callable[[Run], Iterator[Entry]],
        dry_run: bool = False,
        *,
        stops: bool = False,
        for_batch: Json = None,
    ) -> None:
        for _ in range(MAX_RACES):
            journal = await Journal.open(self._store, packet.run_id)
            journal.extend(entries(journal.run))
            read_all = False
            if stops:  # a message that is left unread would reopen the run, and so undo this
                inbox = await journal.read_inbox()
                journal.extend(inbox.messages)
                read_all = inbox.cancelled_by is None
            try:
                if journal.has_uncommitted and not dry_run:
                    await journal.commit(read_all=read_all, for_batch=for_batch)
            except Fenced:
                continue  # someone else was first: see what is left to decide
            return
        raise Rejected("conflict", f"Others keep changing packet {packet.id}: try again.")
