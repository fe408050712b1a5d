"""Approvals and questions, as AG-UI's interrupts and the `resume` entries that answer them."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple

from ag_ui.core import Interrupt, ResumeEntry
from pydantic import Field, ValidationError

from roundsman import Packet, Rejected
from roundsman.client.signals import open_waits
from roundsman.core.errors import in_one_line
from roundsman.core.log import CallApproved, HandoffResolved, Record
from roundsman.core.values import Json
from roundsman.core.views.run_view import Action
from roundsman.core.views.waits import Wait
from roundsman.store.formats import parse
from roundsman.store.header import RunHeader
from roundsman.store.runs import run_id_of
from roundsman_dispatcher.access import Access
from roundsman_dispatcher.api.agui.transcript import id_in
from roundsman_dispatcher.api.schemas import Body


class Approval(Body):
    """A reviewer's decision on a tool call."""

    approved: bool
    edited_args: dict[str, Json] | None = Field(default=None, alias="editedArgs")
    """The arguments to use instead."""
    message: str | None = None
    """For the model."""


class Standstill(NamedTuple):
    """Why a run cannot go on unaided: what it asks of people, or else an ending."""

    interrupts: list[Interrupt]
    ending: Packet | None


async def standstill(caller: Access, run: RunHeader) -> Standstill | None:
    """None while the run is working, or waits only for a signal or a time."""
    runs = caller.store.runs
    if run.at_rest:
        stopped = [run]
    elif run.state == "waiting" and not run.cancelled_by:
        stopped = [each for each in await runs.headers(await runs.tree(run.id)) if each.handoff]
    else:
        return None
    packets = await runs.packets([each.packet_id for each in stopped if each.packet_id])
    # A sub-agent's handoff may have closed since its header was read.
    packets = [each for each in packets if each.run_id == run.id or not each.final]
    reviews = [each for each in packets if "approve" in each.options]
    if run.at_rest and not reviews:
        return Standstill([], packets[0]) if packets else None

    interrupts = [
        _approval(caller, run, packet, action)
        for packet in reviews
        for action in packet.actions
        if action.status == "awaiting_review"
    ]
    waits = await open_waits(caller.store, run)
    interrupts += [_question(run, wait) for _, wait in waits if wait.kind == "question"]
    if interrupts or packets:
        return Standstill(interrupts, None if interrupts else packets[0])
    return None


def _approval(caller: Access, run: RunHeader, packet: Packet, action: Action) -> Interrupt:
    details = action.model_dump(mode="json", include={"tool", "arguments", "review_reason"})
    may_resolve = caller.token.may("handoffs")
    return Interrupt(
        id=f"approval:{packet.id}:{action.id}",
        reason="tool_call",
        message=f"{action.tool} awaits approval.",
        tool_call_id=id_in(run.id, action.id) if packet.run_id == run.id else None,
        response_schema=Approval.model_json_schema() if may_resolve else None,
        expires_at=packet.expires_at.isoformat() if packet.expires_at else None,
        metadata=None if caller.is_visitor else {"packet_id": packet.id, **details},
    )


def _question(run: RunHeader, wait: Wait) -> Interrupt:
    return Interrupt(
        id=f"question:{wait.run_id}:{wait.action_id}",
        reason="input_required",
        message=wait.question,
        tool_call_id=id_in(run.id, wait.action_id) if wait.run_id == run.id else None,
        response_schema=wait.expects,
        expires_at=wait.until.isoformat(),
    )


async def resume(caller: Access, run: RunHeader, entries: Sequence[ResumeEntry]) -> None:
    """Act on each entry, once all have been checked. One that was acted on before is skipped."""
    tree = await caller.store.runs.tree(run.id)
    for act in [_checked(caller, tree, entry) for entry in entries]:
        if act:
            await act()


def _checked(
    caller: Access, tree: list[str], entry: ResumeEntry
) -> Callable[[], Awaitable[None]] | None:
    """What the entry asks for. Nothing, if it leaves a question or another's decision open."""
    is_cancelled = entry.status == "cancelled"
    match entry.interrupt_id.split(":"):
        case ["question", run_id, action_id] if run_id in tree:
            answer = partial(
                caller.client.run(tree[0]).answer,
                entry.payload,
                action_id=action_id,
                run_id=run_id,
                by=caller.token.name,
                idempotency_key=f"agui:{entry.interrupt_id}",
            )
            return None if is_cancelled else answer
        case ["approval", packet_id, action_id] if run_id_of(packet_id) in tree:
            if caller.token.may("handoffs"):
                approval = None if is_cancelled else _read_approval(entry.payload)
                return partial(_decide, caller, packet_id, action_id, approval)
            if is_cancelled:
                return None
            why = "This token may not decide an approval. To leave it to staff, cancel it."
            raise Rejected("forbidden", why)
    raise Rejected("invalid_request", f"This thread has had no interrupt {entry.interrupt_id!r}.")


def _read_approval(payload: Json) -> Approval:
    try:
        return Approval.model_validate(payload)
    except ValidationError as error:
        why = f'An approval takes {{"approved": true}} or false: {in_one_line(error)}.'
        raise Rejected("invalid_resolution", why) from None


async def _decide(
    caller: Access, packet_id: str, action_id: str, approval: Approval | None
) -> None:
    """With no `approval`, the reviewer has dismissed the call: it is rejected, if still open."""
    decision = approval or Approval(approved=False)
    resolution: Literal["approve", "reject"] = "approve" if decision.approved else "reject"
    edit = decision.edited_args if decision.approved else None
    try:
        await caller.client.resolve(
            packet_id,
            resolution,
            by=caller.token.name,
            action_id=action_id,
            arguments=edit,
            message=decision.message,
        )
    except Rejected as refusal:
        if refusal.code not in ("handoff_closed", "no_such_action"):
            raise
        if approval and await _decided(caller, packet_id, action_id) != (resolution, edit):
            raise


async def _decided(caller: Access, packet_id: str, action_id: str) -> tuple[str | None, Json]:
    """How the call was last decided, and with what edit."""
    resolution, edit = None, None
    async for item in caller.store.runs.records(run_id_of(packet_id), outline=True):
        for _, entry in parse(Record, item.text).entries:
            if isinstance(entry, CallApproved) and entry.action_id == action_id:
                edit = entry.arguments
            elif isinstance(entry, HandoffResolved) and entry.action_id == action_id:
                resolution = entry.resolution
    return resolution, edit
