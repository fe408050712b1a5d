"""What a person can do about a handoff: claim it, resolve it, or reopen its run by a message."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, StrictBool, TypeAdapter, ValidationError

from roundsman.core.errors import Rejected, in_one_line
from roundsman.core.log import (
    REJECTED,
    CallApproved,
    Entry,
    HandoffClaimed,
    HandoffResolved,
    InstructionAdded,
    MessageReceived,
    Resumed,
)
from roundsman.core.log.states import RESOLUTIONS, Status
from roundsman.core.manifest import Manifest
from roundsman.core.rules import resuming
from roundsman.core.rules.endings import drop_open_actions
from roundsman.core.state.ledger import ActionState
from roundsman.core.state.run import Run
from roundsman.core.values import Data, Json, as_text, digest, one_line, size_bytes, storable
from roundsman.core.views.packet import Packet, options
from roundsman.core.views.public import VISITOR
from roundsman.core.views.run_view import Action

MAX_NAME_CHARS = 200
_IN_WORDS = {
    "awaiting_review": "wait for approval",
    "unknown": "wait to be settled",
    "denied": "were denied in the last turn",
}


class _Decision(Data):
    model_config = ConfigDict(extra="forbid")

    by: Annotated[str, Field(min_length=1, max_length=200)]
    note: str | None = None


class Close(_Decision):
    resolution: Literal["close"]


class Resume(_Decision):
    resolution: Literal["resume"]
    limits: dict[str, Json] = Field(default_factory=dict)
    message: str | None = None
    allow: str | None = None
    retry: StrictBool = True


class Approve(_Decision):
    resolution: Literal["approve"]
    action_id: str | None = None
    arguments: dict[str, Json] | None = None
    message: str | None = None


class Reject(_Decision):
    resolution: Literal["reject"]
    action_id: str | None = None
    message: str | None = None


class Settle(_Decision):
    resolution: Literal["settle"]
    action_id: str | None = None
    happened: StrictBool
    result: Json = None


Decision = Close | Resume | Approve | Reject | Settle
_DECISION: TypeAdapter[Decision] = TypeAdapter(
    Annotated[Decision, Field(discriminator="resolution")]
)


def read_decision(resolution: str, by: str, details: dict[str, Json]) -> Decision:
    if resolution not in RESOLUTIONS:
        known = ", ".join(RESOLUTIONS)
        raise Rejected("not_an_option", f"{resolution!r} is none of the resolutions: {known}.")
    given = {name: value for name, value in details.items() if value is not None}
    try:
        return _DECISION.validate_python(storable({**given, "resolution": resolution, "by": by}))
    except ValueError as error:
        why = in_one_line(error) if isinstance(error, ValidationError) else error
        raise Rejected("invalid_resolution", f"Cannot {resolution}: {why}.") from None


def digest_of(decision: Decision) -> str:
    return digest(decision.model_dump())


def resolve(run: Run, packet_id: str, decision: Decision, now_ms: int) -> Iterator[Entry]:
    _check(run, packet_id, decision, now_ms)
    match decision:
        case Close():
            yield from drop_open_actions(run)
            yield _resolved(decision, closes_handoff=True)
        case Resume():
            yield from _resume(run, decision)
        case Approve():
            action = _chosen_action(run, decision.action_id, "awaiting_review")
            shown = action.arguments
            yield CallApproved(action_id=action.id, arguments=decision.arguments)
            if action.arguments != shown:
                edit = f"A reviewer changed the arguments of {action.tool} to "
                yield InstructionAdded(text=edit + as_text(action.arguments), by="code")
            yield from _message_of(decision)
            yield from _decided(run, decision, action)
        case Reject():
            action = _chosen_action(run, decision.action_id, "awaiting_review")
            why = f"{REJECTED} {decision.message or ''}".strip()
            yield action.finished("denied", error=why, rejected=True)
            yield from _decided(run, decision, action)
        case Settle():
            action = _chosen_action(run, decision.action_id, "unknown")
            if decision.happened:
                default = "A person confirmed that this call took effect."
                result = default if decision.result is None else decision.result
                yield action.finished("succeeded", result=result)
            else:
                yield action.finished("failed", error="A person confirmed that this had no effect.")
            yield from _decided(run, decision, action)


def check_stopped(packet: Packet, decision: Decision) -> None:
    """Refuse to settle a call as having had no effect if it is still running, or has returned."""
    if not isinstance(decision, Settle) or decision.happened:
        return
    returned = {late.action_id for late in packet.late_results if late.error is None}
    for action in packet.actions:
        is_meant = action.status == "unknown" and decision.action_id in (None, action.id)
        if is_meant and action.may_still_act:
            raise refusal_while_running(action)
        if is_meant and action.id in returned:
            message = f"The call to {action.tool} has since returned: read its late result."
            raise Rejected("not_an_option", f"{message} Settle it as happened, with that result.")


def check_tool_exists(action: ActionState, manifest: Manifest | None) -> None:
    """Refuse to allow a call to a tool that did not exist, unless a deploy has since added it."""
    if action.no_such_tool and not (manifest and action.tool in manifest.tool_schemas):
        raise Rejected(
            "not_an_option",
            f"The agent has no tool named {one_line(action.tool, MAX_NAME_CHARS)!r}, so that call "
            "cannot be allowed. Resume with a message that says what to use instead.",
        )


def refusal_while_running(action: Action) -> Rejected:
    return Rejected(
        "still_running",
        f"The call to {action.tool} is still running on {action.running_on}, and may yet take "
        "effect. Wait for it to end, or stop that worker.",
    )


def expire(run: Run) -> Iterator[Entry]:
    yield from drop_open_actions(run)
    yield HandoffResolved(resolution="expire", by="roundsman", closes_handoff=True)


def has_expired(run: Run, now_ms: int) -> bool:
    expires_at_ms = run.ending.expires_at_ms if run.ending else None
    return expires_at_ms is not None and expires_at_ms <= now_ms


def _chosen_action(run: Run, action_id: str | None, status: Status) -> ActionState:
    """The action that a decision is about. With only one to decide, it need not be named."""
    candidates = {action.id: action for action in run.ledger.latest if action.status == status}
    if action_id is None and len(candidates) == 1:
        return next(iter(candidates.values()))
    if action_id not in candidates:
        ids, that = ", ".join(candidates), _IN_WORDS[status]
        why = f"Say which call you mean. Those that {that}: {ids}." if ids else f"No calls {that}."
        raise Rejected("no_such_action", why)
    return candidates[action_id]


def _check(run: Run, packet_id: str, decision: Decision, now_ms: int) -> None:
    check_open(run, packet_id, decision.by)
    if has_expired(run, now_ms):
        raise Rejected("handoff_closed", f"The review of packet {packet_id} has expired.")
    if decision.resolution not in options(run):
        offered = ", ".join(options(run))
        raise Rejected("not_an_option", f"Cannot {decision.resolution}: the options are {offered}.")
    if size_bytes(dict(decision)) > run.limits.max_payload_bytes:
        limit = run.limits.max_payload_bytes
        raise Rejected("too_large", f"The resolution is over the limit of {limit} bytes.")


def _resume(run: Run, decision: Resume) -> Iterator[Entry]:
    ending, before = run.ending, run.limits
    assert ending is not None
    limits = before.changed(decision.limits)
    if decision.allow is not None and _chosen_action(run, decision.allow, "denied").rejected:
        raise Rejected("no_such_action", f"A reviewer rejected {decision.allow}, and that stands.")
    retry = resuming.calls_to_retry(run) if decision.retry else ()
    yield _resolved(decision, closes_handoff=True)
    yield from _message_of(decision)
    yield Resumed(limits=limits, allow=decision.allow, retry=retry)
    resuming.check_can_go_on(run, ending, before)
    yield run.changed_to("ready", "resumed")


def _message_of(decision: Approve | Resume) -> Iterator[Entry]:
    if decision.message and not decision.message.isspace():
        yield MessageReceived(text=decision.message, by=decision.by, from_inbox=False)


def _decided(run: Run, decision: Decision, action: ActionState) -> Iterator[Entry]:
    last = not any(a.status in ("awaiting_review", "unknown") for a in run.ledger.latest)
    yield _resolved(decision, closes_handoff=last, action_id=action.id)
    if last and run.state != "user_cancel":
        yield Resumed()
        yield run.changed_to("ready", "every action is decided")


def _resolved(
    decision: Decision, closes_handoff: bool, action_id: str | None = None
) -> HandoffResolved:
    return HandoffResolved(
        resolution=decision.resolution,
        by=decision.by,
        note=decision.note,
        action_id=action_id,
        closes_handoff=closes_handoff,
    )


def claim(run: Run, packet_id: str, by: str, take_over: bool) -> Iterator[HandoffClaimed]:
    check_open(run, packet_id, None if take_over else by)
    if run.claimed_by != by:
        yield HandoffClaimed(by=checked_name(by))


def release(run: Run, packet_id: str, by: str) -> Iterator[HandoffClaimed]:
    check_open(run, packet_id, by)
    if run.claimed_by is not None:
        yield HandoffClaimed(by=by, released=True)


def check_open(run: Run, packet_id: str, to: str | None) -> None:
    """Raise unless the handoff is open, and nobody other than `to` has claimed it."""
    if run.ending is None or run.ending.packet_id != packet_id or not run.handoff_open:
        raise Rejected("handoff_closed", f"Packet {packet_id} has no open handoff.")
    if to is not None and run.claimed_by not in (None, to):
        raise Rejected("claimed", f"{run.claimed_by} has claimed packet {packet_id}.")


def checked_name(by: object) -> str:
    if isinstance(by, str) and by.isprintable() and 0 < len(by) <= MAX_NAME_CHARS:
        return by
    raise Rejected("invalid_name", f"`by` must be 1 to {MAX_NAME_CHARS} printable characters.")


def blocks_messages(run: Run) -> bool:
    """Whether a message must wait: it cannot decide a call, nor take a handoff that is claimed."""
    return run.handoff_open and ("resume" not in options(run) or run.claimed_by is not None)


def reopen(run: Run, messages: Sequence[MessageReceived]) -> Iterator[Entry]:
    """Restart a run that has ended, with fresh rounds and time, and the money that it had left."""
    if run.handoff_open:
        if not (senders := [message.by for message in messages if message.by != VISITOR]):
            yield from messages  # a visitor may not close a handoff, so these wait for a resume
            return
        yield from drop_open_actions(run)
        yield HandoffResolved(resolution="message", by=senders[0], closes_handoff=True)
    yield Resumed(afresh=True)
    yield from messages
    yield run.changed_to("ready", "a message came")
