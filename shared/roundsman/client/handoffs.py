"""The client's methods for handoffs: list, claim and resolve them."""

from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import asynccontextmanager
from datetime import datetime
from functools import partial
from typing import Any

from pydantic import Field
from pydantic.dataclasses import dataclass

from roundsman.client.batch_handoffs import split_decision
from roundsman.client.checks import check_edit, checked_message, scrubbed
from roundsman.client.refusals import Repeated, lost_race, obstacle
from roundsman.core.errors import Rejected
from roundsman.core.log import CallApproved, Entry, HandoffResolved, MessageReceived, Resumed
from roundsman.core.log.states import BATCH_LIMITS
from roundsman.core.manifest import Manifest
from roundsman.core.rules import handoffs
from roundsman.core.rules.handoffs import Decision, Resume
from roundsman.core.rules.resuming import without_lowering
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

    resolved: list[str] = Field(default_factory=list)
    """Packet ids. In a dry run, those that would be resolved."""
    skipped: dict[str, str] = Field(default_factory=dict)
    """Each packet that was left alone, and why."""
    repeated: list[str] = Field(default_factory=list, exclude=True)
    """Those of them that the same person had already resolved in this very way."""


async def summaries(store: Store, **filters: Any) -> list[HandoffSummary]:
    """Every open handoff that matches, oldest first. A summary is far smaller than its packet."""
    return [summary async for summary in every_item(partial(store.lists.handoffs, **filters))]


def raised_only(packet: Packet, totals: dict[str, Json]) -> dict[str, Json]:
    """Those of `totals` that lower no limit of the packet's run. A batch checks its own cap."""
    is_batchs = packet.limit_hit in BATCH_LIMITS and "max_cost_usd" in totals
    cap = {"max_cost_usd": totals["max_cost_usd"]} if is_batchs else {}
    return without_lowering(packet.limits, totals) | cap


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
        async with self._naming_the_winner(packet):
            await self._change(packet, lambda run: handoffs.claim(run, packet_id, by, take_over))
        return await self.packet(packet_id)

    async def release(self, packet_id: str, *, by: str) -> Packet:
        packet = await self.packet(packet_id)
        async with self._naming_the_winner(packet):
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
        lower_limits: bool = False,
        **details: Json,
    ) -> BulkResult:
        """Resume or close every matching handoff that is open now. Admission paces the runs.

        `ids` and `ended_by` limit it to those that a person was shown. A run keeps a limit that is
        higher than the one in `limits`, unless `lower_limits`.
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

        refusals: dict[str, Rejected] = {}

        async def decide(id: str) -> None:
            try:
                if id not in shown:
                    raise await self._why_not_listed(id, tenant, decision)
                if "settle" in shown[id].options:
                    raise Rejected("not_an_option", "An effect is unknown, so settle it by itself.")
                packet = await self.packet(id)
                if resolution == "close" and packet.limit_hit in BATCH_LIMITS:
                    raise Rejected("not_an_option", "That cancels a batch, so close it by itself.")
                await self._decide(packet, manifests[packet.agent], decision, dry_run, lower_limits)
            except Rejected as refusal:
                refusals[id] = refusal

        chosen = list(shown if ids is None else dict.fromkeys(map(encodable, ids)))
        await self._store.each(decide, chosen)
        for id in chosen:
            if (refusal := refusals.get(id)) is None:
                result.resolved.append(id)
            else:
                result.skipped[id] = refusal.message
            if isinstance(refusal, Repeated):
                result.repeated.append(id)
        return result

    async def _why_not_listed(self, id: str, tenant: str | None, decision: Decision) -> Rejected:
        """It says nothing of a packet of another tenant, not even that there is one."""
        for packet in await self._store.runs.packets([id]):
            if packet.final and tenant in (None, packet.tenant):
                masked = self._masked(decision, await self._store.fleet.manifest(packet.agent))
                if refusal := await lost_race(self._store, packet, masked):
                    return refusal
        return Rejected("handoff_closed", "It is no longer open, or does not match.")

    def _masked(self, decision: Decision, manifest: Manifest | None) -> Decision:
        return decision.model_copy(update=scrubbed(dict(decision), self._scrubber, manifest))

    async def _decide(
        self,
        packet: Packet,
        manifest: Manifest | None,
        asked: Decision,
        dry_run: bool = False,
        lower_limits: bool = True,
    ) -> None:
        decision = asked = self._masked(asked, manifest)

        def entries(run: Run) -> Iterator[Entry]:
            for entry in handoffs.resolve(run, packet.id, decision, self._store.clock.now_ms()):
                match entry:
                    case CallApproved(arguments=dict() as edit):
                        action = run.ledger.by_id[entry.action_id]
                        check_edit(action.tool, edit, manifest, action.arguments)
                    case MessageReceived():
                        checked_message(entry.text, entry.by, run.job, manifest, self._scrubber)
                    case Resumed(allow=str() as allowed):
                        handoffs.check_tool_exists(run.ledger.by_id[allowed], manifest)
                    case HandoffResolved():
                        entry = entry.model_copy(update={"digest": handoffs.digest_of(asked)})
                yield entry
            # Only the log says whether the handoff is open: Redis may lose a close that was seen.
            handoffs.check_stopped(packet, decision)

        async with self._naming_the_winner(packet, asked):
            if isinstance(asked, Resume):
                totals = asked.limits if lower_limits else raised_only(packet, asked.limits)
                decision = asked.model_copy(update={"limits": totals})
                if refusal := await obstacle(self._store, packet, packet.limits.changed(totals)):
                    raise refusal
            decision, for_batch = await split_decision(self._store, packet, decision)
            stops = decision.resolution == "close"
            await self._change(packet, entries, dry_run, stops=stops, for_batch=for_batch)

    @asynccontextmanager
    async def _naming_the_winner(
        self, packet: Packet, decision: Decision | None = None
    ) -> AsyncIterator[None]:
        """Replace a refusal with who decided what, if someone was first."""
        try:
            yield
        except Rejected as refusal:
            raise await lost_race(self._store, packet, decision) or refusal from None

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
