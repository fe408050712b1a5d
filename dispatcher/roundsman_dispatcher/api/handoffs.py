"""The routes that list, claim and resolve handoffs. Each change is recorded in the token's name."""

from typing import Literal

from fastapi import APIRouter

from roundsman import Packet
from roundsman.client.handoffs import BulkResult
from roundsman.core.log.states import Reason, Resolution
from roundsman.core.values import Json
from roundsman.core.views.summary import HandoffSummary
from roundsman_dispatcher.api.auth import Caller, GuardedRoute, VisiblePacket, needs
from roundsman_dispatcher.api.schemas import DEFAULT_LIMIT, BodyWithBy, Cursor, Limit, Name, Page

router = APIRouter(
    prefix="/handoffs", tags=["handoffs"], dependencies=needs("handoffs"), route_class=GuardedRoute
)


class Claim(BodyWithBy):
    take_over: bool = False
    """Take it even if someone else has claimed it."""


class _Details(BodyWithBy):
    note: str | None = None
    """For the record."""
    message: str | None = None
    """resume, approve, reject: for the model."""
    limits: dict[str, int | float | None] | None = None
    """resume: new totals."""
    retry: bool | None = None
    """resume, after `tool_exhausted`: false goes on without making the failed call again."""


class Decision(_Details):
    resolution: Resolution
    """One of the packet's `options`."""
    allow: str | None = None
    """resume: the id of a denied action to run."""
    action_id: str | None = None
    """approve, reject, settle: which action, if several wait."""
    arguments: dict[str, Json] | None = None
    """approve: the arguments to use instead."""
    happened: bool | None = None
    """settle, which needs it: whether the call took effect."""
    result: Json = None
    """settle: what the call returned."""


class BulkDecision(_Details):
    resolution: Literal["resume", "close"]
    reason: Reason | None = None
    agent: Name | None = None
    tenant: Name | None = None
    group: Name | None = None
    ids: list[str] | None = None
    """Only these packets, such as those that a dry run listed."""
    dry_run: bool = False
    """Say what would be resolved, and change nothing."""
    lower_limits: bool = False
    """Apply `limits` even to a run whose own are higher."""


@router.get("")
async def list_handoffs(
    caller: Caller,
    reason: Reason | None = None,
    agent: Name | None = None,
    tenant: Name | None = None,
    group: Name | None = None,
    cursor: Cursor = None,
    limit: Limit = DEFAULT_LIMIT,
) -> Page[HandoffSummary]:
    """List the open handoffs, oldest first."""
    tenant = caller.tenant(tenant)
    page = await caller.store.lists.handoffs(
        tenant=tenant, agent=agent, reason=reason, group=group, cursor=cursor, limit=limit
    )
    return Page(items=page.items, next_cursor=page.next_cursor)


@router.post("/resolve")
async def resolve_handoffs(decision: BulkDecision, caller: Caller) -> BulkResult:
    """Resume or close every open handoff that matches the filters."""
    tenant = caller.tenant(decision.tenant)
    asked: dict[str, Json] = dict(decision, by=caller.token.name, tenant=tenant)
    return await caller.client.resolve_all(**asked)


@router.get("/{id}")
async def get_handoff(packet: VisiblePacket) -> Packet:
    """The whole packet, open or not."""
    return packet


@router.post("/{id}/claim")
async def claim_handoff(
    packet: VisiblePacket, caller: Caller, claim: Claim | None = None
) -> Packet:
    """Claim a handoff, so that nobody else can resolve it until it is released or taken over."""
    take_over = claim is not None and claim.take_over
    return await caller.client.claim(packet.id, by=caller.token.name, take_over=take_over)


@router.post("/{id}/release")
async def release_handoff(packet: VisiblePacket, caller: Caller) -> Packet:
    return await caller.client.release(packet.id, by=caller.token.name)


@router.post("/{id}/resolve")
async def resolve_handoff(packet: VisiblePacket, decision: Decision, caller: Caller) -> Packet:
    """Take one of the packet's options. The answer is the packet as it now stands."""
    asked = dict(decision, by=caller.token.name)
    return await caller.client.resolve(packet.id, **asked)
